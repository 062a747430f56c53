"""The `text_classification` parser: a text or a pair and its label, as Model Garden's BERT takes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int
from official_inputs.modes import Mode
from official_inputs.ops import sequences
from official_inputs.ops.checks import assert_all
from official_inputs.parsers.options import options_from
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.batch_parser import Batch, parser_for
from official_inputs.parsers.text.token_ids import RAGGED_IDS, TextOptions, TokenIds
from official_inputs.parsing.parser import Parser
from official_inputs.tokens.text_records import LABEL, SPANS, TYPE_IDS, WORD_IDS

_IDS, _MASK, _TYPES, _LABELS = "input_word_ids", "input_mask", "input_type_ids", "label_ids"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextClassificationOptions(TextOptions):
    """The options of `text_classification`.

    Args:
        max_seq_length: Cuts a longer row, which keeps its special tokens. None cuts nothing.
        seq_length: Model Garden's name for `max_seq_length` together with `static_batch=True`.
        label: The feature with the label. By default `label`, or else `label_field`.
        label_field: The label's key in the batch.
        num_classes: A label outside the classes makes a bad record. With 1, labels are float32, for
            regression.
    """

    max_seq_length: int | None = 128
    seq_length: int | None = None
    label: str | None = None
    label_field: str = _LABELS
    num_classes: int | None = None

    def __post_init__(self) -> None:
        if self.seq_length is not None:
            object.__setattr__(self, "max_seq_length", as_int("seq_length", self.seq_length, 2))
            object.__setattr__(self, "static_batch", True)
        super().__post_init__()
        if not isinstance(self.label, str | None):
            raise ValueError(f"label={self.label!r} must be the name of a feature.")
        taken = "", _IDS, _MASK, _TYPES, "unique_id"
        if not isinstance(self.label_field, str) or self.label_field in taken:
            raise ValueError(
                f"label_field={self.label_field!r} must be a name that the batch has no other use for."
            )
        if self.num_classes is not None:
            object.__setattr__(self, "num_classes", as_int("num_classes", self.num_classes, 1))


class _LabelledTextReader:
    """Reads the converter's records, and Model Garden's, which are padded and have a mask."""

    tokenized = None

    def __init__(self, options: TextClassificationOptions, keys: SampleKeys, mode: Mode) -> None:
        if keys.kinds and "int64_list" not in keys.kinds.get(WORD_IDS, ()):
            raise ValueError(
                f"The records have no token ids under {WORD_IDS!r}. They have {sorted(keys.kinds)}. "
                "Convert them with --tokenize=COLUMN --label=COLUMN."
            )
        self.options, self._ids = options, TokenIds(options, keys, options.pad_id)
        self.pad_id = self._ids.pad_id or 0
        stored = [WORD_IDS, *keys.kinds.keys() & {TYPE_IDS, SPANS, _MASK}]
        self._features = dict.fromkeys(sorted(stored), RAGGED_IDS) | self._ids.features
        self._label = None if mode is Mode.PREDICT else self._find_label(keys)

    def _find_label(self, keys: SampleKeys) -> str:
        given, usual = self.options.label, (LABEL, self.options.label_field)
        kinds = next((keys.kinds[key] for key in ([given] if given else usual) if key in keys.kinds), set())
        kind = "float_list" if "float_list" in kinds else "int64_list"
        key = keys.find("label", given, usual, kind, ", or read them in PREDICT")
        if kind == "float_list" and self.options.num_classes not in (None, 1):
            raise ValueError(
                f"The feature {key!r} holds fractions, which are for regression. Set num_classes=1."
            )
        self._features[key] = tf.io.FixedLenFeature([], tf.float32 if kind == "float_list" else tf.int64)
        return key

    def _checked(self, records: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        """The features, and each record's length before any cut."""
        parsed = tf.io.parse_example(records, self._features)
        self._ids.check_stamp(parsed)
        ids = parsed[WORD_IDS] = self._ids.checked(parsed[WORD_IDS], WORD_IDS)
        for key in sorted(parsed.keys() & {TYPE_IDS, _MASK}):
            problem = f"The feature {key} is missing, or not as long as {WORD_IDS}."
            assert_all(parsed[key].row_splits == ids.row_splits, problem)
        lengths = ids.row_lengths()
        if _MASK in parsed:
            lengths, mask = tf.reduce_sum(parsed[_MASK], axis=1), sequences.padded(parsed[_MASK])
            problem = f"The feature {_MASK} is not ones and then zeros."
            assert_all(tf.cast(sequences.mask_of(mask, lengths), tf.int64) == mask, problem)
        lengths = tf.cast(lengths, tf.int32)
        if SPANS in parsed:
            parsed[SPANS] = tf.cast(sequences.padded(parsed[SPANS], 4), tf.int32)
        else:  # All but the first and the last token count as text.
            parsed[SPANS] = tf.pad(tf.stack([tf.ones_like(lengths), lengths - 1], axis=1), [[0, 0], [0, 2]])
        if limit := self.options.max_seq_length:
            special = lengths - tf.reduce_sum(parsed[SPANS] * [-1, 1, -1, 1], axis=1)
            assert_all(
                (lengths <= limit) | (special < limit),
                f"A length of {limit} leaves no room for text. Raise it.",
            )
        if self._label:
            parsed[self._label] = self._checked_labels(parsed[self._label])
        return parsed, lengths

    def _checked_labels(self, labels: tf.Tensor) -> tf.Tensor:
        count = self.options.num_classes
        if labels.dtype == tf.float32 or count == 1:
            return tf.cast(labels, tf.float32)
        end = count or 2**31
        assert_all(
            (labels >= 0) & (labels < end), f"The label is outside 0 to {end - 1}. Check it, and num_classes."
        )
        return tf.cast(labels, tf.int32)

    def __call__(self, records: tf.Tensor) -> Batch:
        (parsed, lengths), limit = self._checked(records), self.options.max_seq_length
        ids = sequences.padded(parsed[WORD_IDS])
        if TYPE_IDS in parsed:
            types = tf.cast(sequences.padded(parsed[TYPE_IDS]), tf.int32)
        else:
            types = tf.zeros_like(ids)
        both = tf.stack([ids, types], axis=2)[:, : tf.reduce_max(lengths)]
        if limit:
            both = sequences.shortened_texts(both, lengths, parsed[SPANS], limit)
        length = limit if self.options.static_batch else None
        if length:
            both = tf.pad(both, [[0, 0], [0, length - tf.shape(both)[1]], [0, 0]])
        mask = sequences.mask_of(both, lengths)
        batch = {
            _IDS: tf.where(mask > 0, both[..., 0], self.pad_id),
            _MASK: mask,
            _TYPES: both[..., 1] * mask,
        }
        for dense in batch.values():
            dense.set_shape([records.shape[0], length])
        return batch | ({self.options.label_field: parsed[self._label]} if self._label else {})

    def lengths(self, records: tf.Tensor) -> tf.Tensor:
        (_, lengths), limit = self._checked(records), self.options.max_seq_length
        return tf.minimum(lengths, limit) if limit else lengths

    def texts(self, example: Any) -> dict[str, str]:
        has_ids = isinstance(example, Mapping) and {_IDS, _MASK, _TYPES} <= example.keys()
        if not has_ids or not self._ids.tokenizer:
            return {}
        return {_IDS: self._ids.text_of(example[_IDS], example[_MASK] * (example[_TYPES] + 1))}


def text_classification(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """A text or a pair of texts and its label, as Model Garden's BERT takes them.

    It reads what the converters write with `--tokenize` and `--label`, and also Model Garden's own records,
    which are padded and have an `input_mask`. It gives one dict:

    | Key | Type and shape | Holds |
    | --- | --- | --- |
    | `input_word_ids` | int32 `[batch, length]` | Padded to the longest row, or to the step's bucket |
    | `input_mask` | int32 `[batch, length]` | 1 on tokens, and 0 on padding |
    | `input_type_ids` | int32 `[batch, length]` | For BERT, 1 on the second text, and otherwise 0 |
    | `label_ids` | int32 `[batch]`, or float32 for regression | The label. Not in `PREDICT` |
    | `unique_id` | int32 `[batch]` | Outside training: the record's number in the source |
    | `sample_weight` | float32 `[batch]` | With `remainder="pad"`: 0 on added rows. Not in `PREDICT` |

    Of a pair that is too long, the longer text loses its end first, as with `longest_first` in the
    `tokenizers` library. Model Garden's own records don't say where their texts lie, so they are cut before
    their last token. A pipeline reports its first cut on standard error.
    """
    options = options_from(TextClassificationOptions, params, "text_classification")
    if options.seq_length and (params.get("max_seq_length") or params.get("static_batch") is False):
        raise ValueError(
            "seq_length stands for max_seq_length with static_batch=True. Give one or the other."
        )
    reader = _LabelledTextReader(options, SampleKeys(sample), mode)
    return parser_for(reader, reader, mode, {_IDS: reader.pad_id})
