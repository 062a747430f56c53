"""Makes a `Parser` of what a text parser does to a batch."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import tensorflow as tf

from official_inputs.modes import Mode
from official_inputs.ops import padding
from official_inputs.parsers.previews import Preview
from official_inputs.parsing.parser import Lengths, Parser

Batch = dict[str, tf.Tensor]


class Reader(Protocol):
    """`SequenceReader` describes it."""

    options: Any

    def lengths(self, records: tf.Tensor) -> tf.Tensor: ...

    def texts(self, example: Any) -> dict[str, str]: ...


def parser_for(
    read: Callable[[tf.Tensor], Batch], reader: Reader, mode: Mode, fills: Mapping[str, int]
) -> Parser:
    """The `Parser` whose `batch` function is `read`. A `Bucket` pads with `fills`, and other keys with 0.

    Outside training it adds `unique_id`, the record number, since a `Bucket` changes the rows' order.
    """
    pads = any(fills.values())

    @tf.autograph.experimental.do_not_convert
    def plain(records: tf.Tensor, oi_length: tf.Tensor | None = None) -> Batch:
        batch = read(records)
        if oi_length is None or not pads:
            return batch
        return padding.padded(batch, oi_length, 1, {key: fills.get(key, 0) for key in batch})

    @tf.autograph.experimental.do_not_convert
    def numbered(records: tf.Tensor, record_id: tf.Tensor, oi_length: tf.Tensor | None = None) -> Batch:
        return plain(records, oi_length) | {"unique_id": tf.cast(record_id, tf.int32)}

    return Parser(
        batch=plain if mode is Mode.TRAIN else numbered,
        _lengths=Lengths(reader.lengths, {"max_seq_length": reader.options.max_seq_length}, pads),
        _preview=Preview(texts=reader.texts),
    )
