"""Reads a tokenizer's file, whose kind its content tells, or trains a SentencePiece model."""

import codecs
import io
import json
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes, status_if_there
from official_inputs.files.folders import Folders
from official_inputs.files.storage import absolute
from official_inputs.files.text import HEAD_BYTES, not_text, refuse_other_format
from official_inputs.packages import needed_by
from official_inputs.problems import Refusal, option
from official_inputs.tokens.templates import bert_templates
from official_inputs.tokens.tokenizer import HuggingFace, SentencePiece, Tokenizer, post_processor

Path = str | os.PathLike[str]

# A model begins with its first piece: a tag and a length, and within that another tag.
_PIECE_TAG = 0x0A
_NEEDED = ("[UNK]", "[CLS]", "[SEP]")
_BRACKETED = re.compile(r"\[.+\]|<.+>")

# SentencePiece needs some 30 bytes of memory for each, and more text hardly changes the pieces.
_TRAINING_CHARACTERS = 20_000_000
# It passes over a sentence of more than 4,192 bytes, and a character takes up to four.
_SENTENCE_CHARACTERS = 1000
# A longer text is sampled in stretches, or one line could hold far more than is needed.
_STRETCH_CHARACTERS = 1_000_000


def read_tokenizer(path: Path, end_token: str | None = None) -> Tokenizer:
    """A `tokenizer.json`, a WordPiece `vocab.txt` or a SentencePiece model."""
    path, content = _read(path, "tokenizer")
    content = content.removeprefix(codecs.BOM_UTF8)
    tokenizer: Tokenizer
    if content.lstrip().startswith(b"{"):  # First, since a model's tag is also a line feed.
        tokenizer = described = _hugging_face(path, content)
        end_token = end_token or (described.named_end if described.end_id is None else None)
    elif content[:3:2] == bytes([_PIECE_TAG] * 2):
        tokenizer = _sentence_piece(path, content)
    else:
        refuse_other_format(path, content[:HEAD_BYTES])
        try:
            tokenizer = _word_piece(path, content.decode())
        except UnicodeDecodeError:
            raise not_text(path, None) from None
    if end_token:
        tokenizer.end_with(end_token)
    return tokenizer


def read_sentence_piece(path: Path) -> SentencePiece:
    """A SentencePiece model for which id 0 is padding."""
    path, content = _read(path, "SentencePiece model")
    tokenizer = _sentence_piece(path, content)
    tokenizer.pad_with_zero(path)
    return tokenizer


def _read(given: Path, noun: str) -> tuple[str, bytes]:
    path = os.path.expanduser(given)
    if Folders().is_folder(absolute(path)):
        raise DataError(f"The {noun} {path} is not a file, but a folder. Name the file in it.")
    if not status_if_there(absolute(path)):
        raise DataError(f"The {noun} {path} is not a file. Check the path, or download it first.")
    return path, read_bytes(absolute(path))


def _sentence_piece(path: str, content: bytes) -> SentencePiece:
    try:
        return SentencePiece(content)
    except (RuntimeError, ValueError):
        raise DataError(
            f"{path} is not a SentencePiece model, or is damaged. Give the .model file, not a .vocab. A "
            "tokenizer.json or vocab.txt goes to the option tokenizer."
        ) from None


def _hugging_face(path: str, content: bytes) -> HuggingFace:
    try:
        return HuggingFace(content)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{path} is not a tokenizer.json that the tokenizers library can read ({str(error)[:200]}). Give "
            "the model's file of that name, not its vocab.json or tokenizer_config.json. If it is that file, "
            "copy it again, or upgrade the library."
        ) from None


def _word_piece(path: str, text: str) -> HuggingFace:
    """BERT's `vocab.txt`, as a `tokenizer.json`. It lower-cases text if no token has a capital."""
    lines = text.rstrip("\r\n").split("\n" if "\n" in text else "\r")
    ids = {line.rstrip(): number for number, line in enumerate(lines)}
    if missing := [token for token in _NEEDED if token not in ids]:
        raise DataError(
            f"{path} is no tokenizer.json and no SentencePiece model. Nor is it a WordPiece vocab.txt, with "
            f"a token on each line, since it lacks {missing[0]}. Give the model's tokenizer.json, or its "
            ".model file."
        )
    lowers = all(token == token.lower() or _BRACKETED.fullmatch(token) for token in ids)
    special = {ids[token]: token for token in ("[PAD]", *_NEEDED, "[MASK]") if token in ids}
    as_typed = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": special[n], "special": True} | as_typed for n in sorted(special)
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowers,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": post_processor(bert_templates(ids["[CLS]"], ids["[SEP]"]), special, "1.0"),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }
    tokenizer = HuggingFace(json.dumps(document, ensure_ascii=False).encode())
    if lowers:
        tokenizer.remarks = [f"{path} has no capitals, so text is lower-cased and loses its accents."]
    return tokenizer


def train_tokenizer(read: Callable[[str], Iterable[Sequence[pa.Array]]], size: int) -> SentencePiece | None:
    """One model for all sides, learned from texts that are spread evenly. None if there is no text.

    Args:
        read: Starts a pass with a title. It gives some examples at a time, as an array for each side.
        size: The most pieces.
    """
    with needed_by("Training a tokenizer"):
        import sentencepiece

    characters = sum(
        pc.sum(pc.utf8_length(side)).as_py() or 0 for sides in read("Counting") for side in sides
    )
    if not characters:
        return None
    examples = (
        texts for sides in read("Sampling") for texts in zip(*(s.to_pylist() for s in sides), strict=True)
    )
    step = math.ceil(characters / _TRAINING_CHARACTERS)
    sentences = (
        text[start : start + _SENTENCE_CHARACTERS]
        for number, texts in enumerate(examples)
        for text in texts
        for start in range(0, len(text), _SENTENCE_CHARACTERS)
        if (number + start // _STRETCH_CHARACTERS) % step == 0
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
            cause = f"is too small: this text's characters and the 256 bytes take {needed[1]} pieces"
            raise Refusal("", f"{option('vocab_size', size)} {cause}", "Use more than that.") from None
        cause = f"SentencePiece can't learn {option('vocab_size', size)} from this text: {error}"
        raise Refusal("", cause) from None
    return SentencePiece(model.getvalue())
