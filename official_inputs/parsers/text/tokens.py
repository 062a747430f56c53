"""What the `translation` and `language_model` parsers share: from records to padded token ids."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, check_bool
from official_inputs.modes import Mode
from official_inputs.ops import sequences
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.text_records import POSITION, SEGMENTATION, STAMP_KEY, stamp_of
from official_inputs.parsers.text.vocabulary import Vocabulary
from official_inputs.parsing.parser import Lengths, Parser
from official_inputs.terminal import quoted

Batch = dict[str, tf.Tensor]

_USUAL_EOS_ID = 1
_IDS = tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenOptions:
    """The options of both text parsers, named as in Model Garden's `WMTDataConfig`. See docs/text.md."""

    sentencepiece_model_path: Any = None
    max_seq_length: int | None = None
    static_batch: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.sentencepiece_model_path, str | os.PathLike | None):
            raise ValueError(f"sentencepiece_model_path={self.sentencepiece_model_path!r} must be a path.")
        check_bool("static_batch", self.static_batch)
        if self.max_seq_length is not None:
            object.__setattr__(self, "max_seq_length", as_int("max_seq_length", self.max_seq_length, 2))
        elif self.static_batch:
            raise ValueError("static_batch=True needs max_seq_length, the length that it pads to.")


def find_key(keys: SampleKeys, option: str, given: Any, usual: tuple[str, ...]) -> str:
    """The key of a sequence, which is stored as text or as token ids."""
    if not isinstance(given, str | None):
        hint = " In YAML, put no in quotes." * (given is False)
        raise ValueError(f"{option}={given!r} must be the name of a feature.{hint}")
    candidates = (given,) if given else usual
    kinds = next((keys.kinds[key] for key in candidates if key in keys.kinds), set())
    return keys.find(option, given or None, usual, "bytes_list" if "bytes_list" in kinds else "int64_list")


class TokenReader:
    """Parses a batch of records in one op.

    Args:
        stored: For each sequence of the result, its key in the records.
    """

    def __init__(self, options: TokenOptions, keys: SampleKeys, stored: Mapping[str, str]) -> None:
        self.options, self._stored, self._stamp = options, stored, stamp_of(keys)
        path = options.sentencepiece_model_path
        self._vocabulary = Vocabulary.read(path) if path else None
        self.eos_id = self._vocabulary.eos_id if self._vocabulary else _USUAL_EOS_ID
        if self._stamp and self._vocabulary and self._stamp.vocabulary != self._vocabulary.checksum:
            raise ValueError(
                f"The records hold the ids of another SentencePiece model than {path}. Give the one beside "
                f"them, or convert the text again with --sentencepiece_model={quoted(str(path))}"
            )
        self._features: dict[str, Any] = {}
        for key in stored.values():
            if "bytes_list" in keys.kinds.get(key, ["bytes_list"] if path else []):
                if not path:
                    raise ValueError(
                        f"The feature {key!r} holds text. Set sentencepiece_model_path to tokenize it."
                    )
                self._features[key] = tf.io.FixedLenFeature([], tf.string)
            else:
                packing = [key + suffix for suffix in (POSITION, SEGMENTATION) if key + suffix in keys.kinds]
                self._features |= dict.fromkeys([key, *packing], _IDS)
        if self._stamp:  # Records from elsewhere may be mixed in.
            self._features[STAMP_KEY] = tf.io.FixedLenFeature([3], tf.int64, list(self._stamp))

    def _checked(self, records: tf.Tensor) -> dict[str, tf.RaggedTensor]:
        parsed, batch = tf.io.parse_example(records, self._features), {}
        if self._stamp:
            _check(
                parsed[STAMP_KEY] == list(self._stamp),
                "It was converted with another SentencePiece model than the first records, or only one of "
                "them with --pack. Convert all files alike, or leave some out.",
            )
        limit = self.options.max_seq_length
        for name, key in self._stored.items():
            ids = self._ids(parsed[key], key)
            packing = {end: parsed[key + end] for end in (POSITION, SEGMENTATION) if key + end in parsed}
            if limit and packing:  # A cut would lose whole examples, and not the same ones on both sides.
                _check(
                    ids.row_lengths() <= limit,
                    f"The packed row of {key} is longer than max_seq_length={limit}. Raise that, or convert "
                    f"with --pack={limit}.",
                )
            batch[name] = ids
            for suffix, rows in packing.items():
                _check(
                    rows.row_splits == ids.row_splits,
                    f"The feature {key}{suffix} is missing, or not as long as {key}.",
                )
                batch[name + suffix] = tf.cast(rows, tf.int32)
        return batch

    def __call__(self, records: tf.Tensor) -> Batch:
        limit, static = self.options.max_seq_length, self.options.static_batch
        length, checked, batch = limit if static else None, self._checked(records), {}
        for name, rows in checked.items():
            if limit and name in self._stored and not {name + POSITION, name + SEGMENTATION} & checked.keys():
                batch[name] = sequences.truncated(rows, limit, self.eos_id, name, fill=static)
            else:
                batch[name] = sequences.padded(rows, length)
            batch[name].set_shape([records.shape[0], length])
        return batch

    def lengths(self, records: tf.Tensor) -> tf.Tensor:
        """Each record's length, for a `Bucket`: that of its longest sequence, after any cut."""
        rows = self._checked(records).values()
        longest = tf.cast(tf.reduce_max([each.row_lengths() for each in rows], axis=0), tf.int32)
        limit = self.options.max_seq_length
        return tf.minimum(longest, limit) if limit else longest

    def texts(self, example: Any) -> dict[str, str]:
        """The text that an example's ids stand for, if there is a vocabulary. A packed one has several."""
        if not (vocabulary := self._vocabulary) or not isinstance(example, Mapping):
            return {}

        def text(ids: Any) -> str:
            groups = itertools.groupby(filter(None, ids.tolist()), lambda token: token == self.eos_id)
            return " | ".join(vocabulary.processor.decode(list(ids)) for is_end, ids in groups if not is_end)

        return {key: text(example[key]) for key in ("inputs", "targets") if key in example}

    def _ids(self, rows: Any, key: str) -> tf.RaggedTensor:
        if self._vocabulary and rows.dtype == tf.string:
            return self._vocabulary.tokenize(rows)
        end = self._vocabulary.size if self._vocabulary else 2**31
        _check(rows.row_splits[1:] > rows.row_splits[:-1], f"The feature {key} is missing or empty.")
        _check(
            (rows.values >= 0) & (rows.values < end), f"The feature {key} holds an id outside 0 to {end - 1}."
        )
        return tf.cast(rows, tf.int32)


def _check(conditions: tf.Tensor, message: str) -> None:
    """Asserts that all `conditions` hold.

    With a fixed message it needs no branch, unlike `require`. Branches add seconds to a pipeline's start.
    """
    tf.raw_ops.Assert(condition=tf.reduce_all(conditions), data=[message])


def parser_for(read: Callable[[tf.Tensor], Batch], reader: TokenReader, mode: Mode) -> Parser:
    """The `Parser` whose `batch` function is `read`.

    Outside training it adds `unique_id`, the record number, since a `Bucket` changes the rows' order.
    """

    @tf.autograph.experimental.do_not_convert
    def plain(records: tf.Tensor) -> Batch:
        return read(records)

    @tf.autograph.experimental.do_not_convert
    def numbered(records: tf.Tensor, record_id: tf.Tensor) -> Batch:
        return read(records) | {"unique_id": tf.cast(record_id, tf.int32)}

    return Parser(
        batch=plain if mode is Mode.TRAIN else numbered,
        _lengths=Lengths(reader.lengths, {"max_seq_length": reader.options.max_seq_length}),
        _preview=Preview(texts=reader.texts),
    )
