"""What the `translation` and `language_model` parsers share: from records to padded token ids."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import check_bool
from official_inputs.ops import sequences, token_lists
from official_inputs.ops.checks import assert_all, rarely
from official_inputs.ops.examples import example_with
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.batch_parser import Batch
from official_inputs.parsers.text.token_ids import RAGGED_IDS, TextOptions, TokenIds, check_path
from official_inputs.tokens.text_records import (
    LABELS,
    LENGTHS,
    LOSS_MASK,
    NO_ID,
    NO_LABEL,
    POSITION,
    ROW_LENGTH,
    SEGMENTATION,
    SPANS,
    default_of,
    is_packed,
    raw_type_in,
)
from official_inputs.tokens.tokenizer import SentencePiece, Tokenizer
from official_inputs.tokens.tokenizer_files import read_sentence_piece

MASK = "_mask"
_SEQUENCES = ("inputs", "targets")
_IDS = "/official_inputs/ids"
_FIRST_CHARACTER = 0xE000  # Past the surrogates, which can't be encoded.


@dataclasses.dataclass(frozen=True, kw_only=True)
class SequenceOptions(TextOptions):
    """The options that `translation` and `language_model` share.

    Args:
        sentencepiece_model_path: Model Garden's name for a SentencePiece `tokenizer`. With it, id 0 is
            padding whatever the model says. That model needs an end token, and its id 0 must not stand for
            text.
        end_id: The end token, which a cut keeps. -1 stands for none.
        with_mask: Adds the masks. Use them for attention and for the loss. By default they are added where
            nothing else tells padding from text: if there is no padding token, or if it is also the end
            token or the unknown one, and the records are not packed.
        reserve_zero: Adds 1 to every id and pads with 0, for a model that takes 0 for padding, as with
            Keras's `mask_zero`. That model then needs one more embedding.
    """

    sentencepiece_model_path: Any = None
    end_id: int | None = None
    with_mask: bool | None = None
    reserve_zero: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_path("sentencepiece_model_path", self.sentencepiece_model_path)
        if self.with_mask is not None:
            check_bool("with_mask", self.with_mask)
        check_bool("reserve_zero", self.reserve_zero)
        self._check_id("end_id", NO_ID)
        if self.tokenizer and self.sentencepiece_model_path:
            raise ValueError("tokenizer and sentencepiece_model_path each name a tokenizer. Keep the first.")
        if self.reserve_zero and self.pad_id is not None:
            raise ValueError(
                f"reserve_zero=True pads with 0, so pad_id={self.pad_id} has no use. Leave one out."
            )

    def read_tokenizer(self) -> tuple[Tokenizer | None, Any]:
        path = self.sentencepiece_model_path
        return (read_sentence_piece(path), path) if path else super().read_tokenizer()


def find_key(keys: SampleKeys, option: str, given: Any, usual: tuple[str, ...]) -> str:
    """The key of a sequence, which is stored as text or as token ids."""
    if not isinstance(given, str | None):
        hint = " In YAML, put no in quotes." if given is False else ""
        raise ValueError(f"{option}={given!r} must be the name of a feature.{hint}")
    if not given and SPANS in keys.kinds:
        raise ValueError("The records were converted with --label. Their parser is text_classification.")
    candidates = (given,) if given else usual
    raw = {name.rpartition(":")[0] for name in keys.kinds if raw_type_in(name)}
    if (first := next((key for key in candidates if key in raw or key in keys.kinds), None)) in raw:
        return first
    kinds = keys.kinds.get(first or "", set())
    return keys.find(option, given or None, usual, "bytes_list" if "bytes_list" in kinds else "int64_list")


def _as_text(ids: tf.RaggedTensor) -> tf.Tensor:
    """Each row as a string with a character for each id. No other op makes strings of numbers as quickly."""
    return tf.strings.unicode_encode(ids.with_values(ids.values + _FIRST_CHARACTER), "UTF-8", "strict")


def _from_text(texts: tf.Tensor) -> tf.RaggedTensor:
    characters = tf.strings.unicode_decode(texts, "UTF-8")
    return characters.with_values(characters.values - _FIRST_CHARACTER)


def _segments(parsed: Mapping[str, Any], key: str, ids: tf.RaggedTensor) -> list[tf.RaggedTensor]:
    """Packed rows' positions and segments: from their examples' lengths, or as older records store them."""
    examples, lengths = token_lists.rows_of(parsed, key + LENGTHS, [tf.int32]), ids.row_lengths()
    sizes = tf.cast(examples.values, tf.int64)
    ends = tf.gather(tf.pad(tf.cumsum(sizes), [[1, 0]]), examples.row_splits)
    stored = [parsed[key + suffix] for suffix in (POSITION, SEGMENTATION)]
    listed = lengths - (ends[1:] - ends[:-1])
    for suffix, rows in zip((POSITION, SEGMENTATION), stored, strict=True):
        assert_all(
            tf.equal(rows.row_lengths(), listed),
            f"The feature {key}{suffix} is missing, or not as long as {key}.",
        )
    numbers = tf.ragged.range(1, tf.cast(examples.row_lengths(), tf.int32) + 1).values
    # Each example's number at its first token, and a running sum: `tf.repeat` takes ten times as long.
    steps = numbers - tf.pad(numbers, [[1, 0]])[:-1]
    found = [
        tf.ragged.range(examples.values).values,
        tf.cumsum(tf.math.unsorted_segment_sum(steps, tf.cumsum(sizes, exclusive=True), ends[-1] + 1))[:-1],
    ]

    def merged() -> list[tf.Tensor]:
        own = (tf.RaggedTensor.from_row_splits(each, ends, validate=False) for each in found)
        return [
            tf.concat([new, tf.cast(old, tf.int32)], 1).values for new, old in zip(own, stored, strict=True)
        ]

    both = tf.cond(tf.size(stored[0].values) < 1, lambda: found, rarely(merged))
    return [ids.with_values(tf.ensure_shape(each, [None])) for each in both]


class SequenceReader:
    """Parses a batch of records in one op.

    Args:
        stored: For each sequence of the result, its key in the records.
        with_others: Whether to give the features that run alongside the one sequence, such as a loss mask.

    Attributes:
        pad_id: What the batches are padded with.
        fills: That, for each sequence.
        with_mask: Whether the batches have masks.
        tokenized: If it tokenizes, a function that adds the ids to records, so that it needn't again.
    """

    def __init__(
        self,
        options: SequenceOptions,
        keys: SampleKeys,
        stored: Mapping[str, str],
        *,
        with_others: bool = False,
    ) -> None:
        self.options, self._stored = options, stored
        pad_id = 0 if options.sentencepiece_model_path and options.pad_id is None else options.pad_id
        self._ids = ids = TokenIds(options, keys, pad_id, options.end_id)
        self._offset = int(options.reserve_zero)
        self._end_id = None if ids.end_id in (None, NO_ID) else ids.end_id + self._offset
        self.pad_id = 0 if options.reserve_zero else ids.pad_id or 0
        self.fills = dict.fromkeys(_SEQUENCES, self.pad_id)
        self._features: dict[str, Any] = dict(ids.features)
        raw = {
            name.rpartition(":")[0]: tf.as_dtype(kind) for name in keys.kinds if (kind := raw_type_in(name))
        }
        self._is_packed = is_packed(keys.kinds)
        for key in stored.values():
            self._features |= self._features_of(key, keys, key in raw)
        own = {key + end for key in (*stored.values(), *_SEQUENCES) for end in ("", LENGTHS)}
        if LOSS_MASK in keys.kinds:
            raw.setdefault(LOSS_MASK, tf.uint8)
        self._others = {name: dtype for name, dtype in raw.items() if with_others and name not in own}
        for name, dtype in self._others.items():
            self._features |= token_lists.features_of(name, [dtype])
        self.fills[LABELS] = NO_LABEL if LABELS in self._others else 0
        self._row_length = next((values[0] for values in keys.values(ROW_LENGTH)), None)
        if self._row_length and (options.max_seq_length or self._row_length) < self._row_length:
            raise ValueError(
                f"max_seq_length={options.max_seq_length} is less than Pack's length. Leave it out."
            )
        self._texts = [key for key in stored.values() if self._features[key].dtype == tf.string]
        self._features |= {key + _IDS: tf.io.FixedLenFeature([], tf.string, "") for key in self._texts}
        self.tokenized = self._with_ids if self._texts else None
        needs_mask = ids.is_padding_ambiguous and not options.reserve_zero and not self._is_packed
        self.with_mask = needs_mask if options.with_mask is None else options.with_mask

    def _features_of(self, key: str, keys: SampleKeys, is_raw: bool) -> dict[str, Any]:
        in_graph = isinstance(self._ids.tokenizer, SentencePiece)
        if is_raw or "bytes_list" not in keys.kinds.get(key, ["bytes_list"] if in_graph else []):
            features = token_lists.features_of(key, token_lists.ID_TYPES)
            if self._is_packed:
                features |= token_lists.features_of(key + LENGTHS, [tf.int32])
                features |= dict.fromkeys([key + POSITION, key + SEGMENTATION], RAGGED_IDS)
            return features
        if not in_graph:
            raise ValueError(
                f"The feature {key!r} holds text. Set sentencepiece_model_path to tokenize it. Other "
                "tokenizers run only while converting, as in `official-inputs convert records "
                f"--tokenize={key} --tokenizer=FILE`."
            )
        return {key: tf.io.FixedLenFeature([], tf.string)}

    def _checked(self, records: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        parsed, batch = tf.io.parse_example(records, self._features), {}
        self._ids.check_stamp(parsed)
        limit = self.options.max_seq_length
        for name, key in self._stored.items():
            ids = self._ids_in(parsed, key)
            batch[name] = ids
            if key + POSITION in parsed:
                if limit:  # A cut would lose whole examples, and not the same ones on both sides.
                    assert_all(
                        ids.row_lengths() <= limit,
                        f"The packed row of {key} is longer than max_seq_length={limit}. Raise that, or "
                        f"convert with --pack={limit} or --join={limit}.",
                    )
                batch[name + POSITION], batch[name + SEGMENTATION] = _segments(parsed, key, ids)
        for name, dtype in self._others.items():
            rows = token_lists.rows_of(parsed, name, [dtype])
            batch[name] = ids.with_values(
                token_lists.alongside(rows, ids.row_lengths(), default_of(name), name)
            )
        return batch

    def _with_ids(self, records: tf.Tensor) -> tf.Tensor:
        parsed = tf.io.parse_example(records, {key: self._features[key] for key in self._texts})
        texts = {key + _IDS: _as_text(self._tokenizer.in_graph(texts)) for key, texts in parsed.items()}
        return tf.strings.join([records, *(example_with(key, each) for key, each in texts.items())])

    @property
    def _tokenizer(self) -> SentencePiece:
        assert isinstance(self._ids.tokenizer, SentencePiece)
        return self._ids.tokenizer

    def _ids_in(self, parsed: Mapping[str, Any], key: str) -> tf.RaggedTensor:
        if key in self._texts:
            known = parsed[key + _IDS]
            ids = tf.cond(
                tf.reduce_all(known != ""),
                lambda: _from_text(known),
                lambda: self._tokenizer.in_graph(parsed[key]),
            )
        else:
            rows = token_lists.rows_of(parsed, key, token_lists.ID_TYPES)
            ids = self._ids.checked(rows, key, self._offset, may_be_empty=bool(self._row_length))
        return ids.with_values(ids.values + 1) if self._offset else ids

    def __call__(self, records: tf.Tensor, *, masks: bool = False) -> Batch:
        """With `masks`, it gives them whatever the options say."""
        limit, static = self.options.max_seq_length, self.options.static_batch
        length = self._row_length or (limit if static else None)
        checked, batch = self._checked(records), {}
        for name, rows in checked.items():
            if name not in self._stored:
                batch[name] = sequences.padded(rows, length, self.fills.get(name, 0))
                if limit and not length:
                    batch[name] = batch[name][:, :limit]
            elif limit and not {name + POSITION, name + SEGMENTATION} & checked.keys():
                batch[name] = sequences.truncated(rows, limit, self._end_id, self.pad_id, name, fill=static)
            else:
                batch[name] = sequences.padded(rows, length, self.pad_id)
            if name in self._stored and (masks or self.with_mask):
                batch[name + MASK] = sequences.mask_of(batch[name], rows.row_lengths())
        for dense in batch.values():
            dense.set_shape([records.shape[0], length])
        return batch

    def lengths(self, records: tf.Tensor) -> tf.Tensor:
        """Each record's length, for a `Bucket`: that of its longest sequence, after any cut."""
        rows = self._checked(records).values()
        longest = tf.cast(tf.reduce_max([each.row_lengths() for each in rows], axis=0), tf.int32)
        limit = self.options.max_seq_length
        return tf.minimum(longest, limit) if limit else longest

    def texts(self, example: Any) -> dict[str, str]:
        """The text that an example's ids stand for, if there is a tokenizer. A packed one has several."""
        if not self._ids.tokenizer or not isinstance(example, Mapping):
            return {}

        keys = [key for key in _SEQUENCES if key in example]

        def text(key: str) -> str:
            before_padding = np.logical_or.accumulate(example[key][::-1] != self.pad_id)[::-1]
            segments = example.get(key + SEGMENTATION, example.get(key + MASK, before_padding))
            return self._ids.text_of(
                example[key] - self._offset, segments, example.get(LOSS_MASK) if key == keys[-1] else None
            )

        return {key: text(key) for key in keys}
