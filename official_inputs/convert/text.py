"""Lines of text as records of token ids, singly or packed."""

import dataclasses
import io
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import sentencepiece

from official_inputs.convert.packing import packed
from official_inputs.convert.shards import Output
from official_inputs.files.examples import record_of, strings, wholes
from official_inputs.parsers.text import text_records
from official_inputs.parsers.text.vocabulary import Vocabulary
from official_inputs.progress import progress_bar

_KEYS = ("inputs", "targets")
# SentencePiece needs some 30 bytes of memory for each, and more text hardly changes the pieces.
_TRAINING_CHARACTERS = 20_000_000
# It passes over a sentence of more than 4,192 bytes, and a character takes up to four.
_SENTENCE_CHARACTERS = 1000
_LINES_AT_ONCE = 2048


class Corpus(Protocol):
    """Texts, or pairs of them, that can be gone through again. `lines.Corpus` describes the attributes."""

    count: int
    characters: int
    blank: int
    first_blank: str

    def __iter__(self) -> Iterator[tuple[str, ...]]: ...


def train_vocabulary(corpus: Corpus, size: int) -> Vocabulary:
    """Trains one SentencePiece model for all sides, of at most `size` pieces.

    It learns from lines that are spread evenly over the corpus.
    """
    sentences = (
        line[start : start + _SENTENCE_CHARACTERS]
        for lines in itertools.islice(corpus, 0, None, math.ceil(corpus.characters / _TRAINING_CHARACTERS))
        for line in lines
        for start in range(0, len(line), _SENTENCE_CHARACTERS)
    )
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.Train(
            sentence_iterator=sentences,
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,  # So no character is ever unknown.
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ValueError(
                f"--vocab_size={size} is too small: this text's characters and the 256 bytes take "
                f"{needed[1]} pieces. Use more than that."
            ) from None
        raise ValueError(f"SentencePiece can't learn --vocab_size={size} from this text: {error}") from None
    return Vocabulary(model.getvalue())


class _Example(NamedTuple):
    texts: Sequence[str]
    ids: Sequence[list[int]]


@dataclasses.dataclass
class Written:
    """What the records hold. `too_long` counts the examples that no packed row had room for."""

    records: int = 0
    tokens: int = 0
    longest: int = 0
    too_long: int = 0


def write_text_records(
    corpus: Corpus, vocabulary: Vocabulary, output: Output, *, pack: int | None, num_shards: int | None
) -> Written:
    stamp = text_records.Stamp(text_records.VERSION, vocabulary.checksum, int(bool(pack)))

    def rows(written: Written, title: str) -> Iterator[list[_Example]]:
        examples = _tokenized(corpus, vocabulary, title)
        if not pack:
            return ([example] for example in examples)
        fitting = (part for example in examples for part in _fitted(example, pack, written))
        return packed(fitting, lambda example: [len(ids) for ids in example.ids], pack)

    def records(written: Written) -> Iterator[bytes]:
        for row in rows(written, "Converting"):
            lengths = [len(ids) for example in row for ids in example.ids]
            written.records += 1
            written.tokens += sum(lengths)
            written.longest = max(written.longest, *lengths)
            yield _record(row, stamp)

    written = Written()
    count = sum(1 for _ in rows(Written(), "Counting rows")) if pack and num_shards else corpus.count
    companions = {text_records.MODEL_SUFFIX: vocabulary.model}
    output.write(records(written), lambda: companions, num_shards=num_shards, count=count)
    return written


def _tokenized(corpus: Corpus, vocabulary: Vocabulary, title: str) -> Iterator[_Example]:
    remaining = iter(progress_bar(title, iterable=corpus, total=corpus.count, unit="line", delay=2))
    while chunk := list(itertools.islice(remaining, _LINES_AT_ONCE)):
        sides = [vocabulary.processor.Encode(list(side), add_eos=True) for side in zip(*chunk, strict=True)]
        yield from map(_Example, chunk, zip(*sides, strict=True))


def _fitted(example: _Example, limit: int, written: Written) -> list[_Example]:
    """`example` in parts of at most `limit` tokens.

    A long line is split. A pair can't be, so it is cut, and keeps its end token.
    """
    if max(map(len, example.ids)) <= limit:
        return [example]
    written.too_long += 1
    if len(example.ids) > 1:
        return [_Example(example.texts, [ids[:-1][: limit - 1] + ids[-1:] for ids in example.ids])]
    (ids,) = example.ids
    return [
        _Example([""] if start else example.texts, [ids[start : start + limit]])
        for start in range(0, len(ids), limit)
    ]


def _record(row: list[_Example], stamp: text_records.Stamp) -> bytes:
    features: dict[str, Any] = {text_records.STAMP_KEY: wholes(stamp)}
    for side, key in enumerate(_KEYS[: len(row[0].ids)]):
        parts = [example.ids[side] for example in row]
        features[key] = wholes([token for ids in parts for token in ids] if parts[1:] else parts[0])
        features[key + text_records.TEXT] = strings([example.texts[side] for example in row])
        if stamp.packed:
            positions = [position for ids in parts for position in range(len(ids))]
            segments = [number for number, ids in enumerate(parts, 1) for _ in ids]
            features[key + text_records.POSITION] = wholes(positions)
            features[key + text_records.SEGMENTATION] = wholes(segments)
    return record_of(features)
