"""Makes a `Parser` of what a text parser does to a batch."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import tensorflow as tf

from official_inputs.modes import Mode
from official_inputs.ops import padding
from official_inputs.parsers.previews import Preview
from official_inputs.parsing.built_in import BuiltIn, Context, Inputs, Lengths
from official_inputs.parsing.parser import Parser
from official_inputs.tokens.text_records import LABELS

Batch = dict[str, tf.Tensor]


class TextReader(Protocol):
    """`SequenceReader` describes it."""

    options: Any

    @property
    def tokenized(self) -> Callable[[tf.Tensor], tf.Tensor] | None: ...

    def lengths(self, records: tf.Tensor) -> tf.Tensor: ...

    def texts(self, example: Any) -> dict[str, str]: ...


def parser_for(
    read: Callable[[tf.Tensor], Batch], reader: TextReader, mode: Mode, fills: Mapping[str, int]
) -> Parser:
    """The `Parser` whose `batch` function is `read`. A `Bucket` pads with `fills`, and other keys with 0.

    Outside training it adds `unique_id`, the record number, since a `Bucket` changes the rows' order.
    """
    pads = any(fills.values())

    def parse(inputs: Inputs, context: Context) -> Batch:
        batch = read(inputs.records)
        if context.length is not None and pads:
            batch = padding.padded(batch, context.length, 1, {key: fills.get(key, 0) for key in batch})
        if fills.get(LABELS) and context.is_real is not None:
            batch[LABELS] = tf.where(context.is_real[:, None], batch[LABELS], fills[LABELS])
        return batch if mode is Mode.TRAIN else batch | {"unique_id": tf.cast(inputs.numbers, tf.int32)}

    function = BuiltIn(
        parse=parse,
        takes=() if mode is Mode.TRAIN else ("record_id",),
        lengths=Lengths(
            reader.lengths, {"max_seq_length": reader.options.max_seq_length}, pads, reader.tokenized
        ),
        preview=Preview(texts=reader.texts),
    )
    return Parser(batch=function)
