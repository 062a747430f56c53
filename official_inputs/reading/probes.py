"""Questions to a file from inside a graph, which sees only that a read has failed, never why.

Each takes a condition, and unless that holds touches nothing. A `tf.cond` would delay the first batch.
"""

from typing import Any

import tensorflow as tf

from official_inputs.ops.datasets import ending_empty, guarded
from official_inputs.reading.segments import LOST, MAX_BUFFER_BYTES, Block


def size_check(block: Block) -> tf.data.Dataset:
    """One string, which fails unless the file has the size that it was indexed with."""
    # No op gives a file's size. This one reads nothing, and fails unless the file is all footer.
    nothing = _fixed_records(block, header=0, record=2**62, footer=block.file_bytes, buffer=1)
    return nothing.concatenate(tf.data.Dataset.from_tensors(""))


def arrival_check(block: Block, stop: tf.Tensor) -> tf.data.Dataset:
    """Strings, whose first fails unless the file's bytes before `stop` arrive, whatever they hold."""
    return _fixed_records(
        block, header=stop - 1, record=1, footer=0, buffer=tf.minimum(stop, MAX_BUFFER_BYTES)
    )


def _fixed_records(block: Block, *, header: Any, record: Any, footer: Any, buffer: Any) -> tf.data.Dataset:
    variant = tf.raw_ops.FixedLengthRecordDataset(
        filenames=block.path,
        header_bytes=header,
        record_bytes=record,
        footer_bytes=footer,
        buffer_size=buffer,
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


def passes(check: tf.data.Dataset, is_wanted: tf.Tensor, *, raises: bool = False) -> tf.Tensor:
    """Whether `check` gives its first string. Only one that `raises` can show the storage's own message."""
    count = tf.cast(is_wanted, tf.int64)
    found = check.take(count) if raises else guarded(check, count)
    return found.concatenate(tf.data.Dataset.from_tensors(LOST)).take(1).get_single_element() != LOST


def try_record(block: Block, index: tf.Tensor, is_wanted: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The record at `index` or else `LOST`, and whether there are records before it and all were passed."""
    slot = tf.minimum(index, 1)
    turns = _with_marks(block, tf.maximum(index, 1), 1).skip(index)
    found = _leading(turns, (slot + 1) * tf.cast(is_wanted, tf.int64))
    return tf.gather(tf.concat([found, [LOST] * 2], 0), slot), (index > 0) & (tf.size(found) > 0)


def count_headers(block: Block, limit: tf.Tensor) -> tf.Tensor:
    """How many of the block's first `limit` records are passed, which takes only sound headers."""
    return tf.size(_leading(_with_marks(block, 1, limit).shard(2, 1), limit), tf.int64)


def _with_marks(block: Block, records: tf.Tensor | int, marks: tf.Tensor | int) -> tf.data.Dataset:
    """The block, with an empty string after so many `records`. To skip a record checks only its header."""
    turns = tf.data.Dataset.from_tensor_slices([block.open(), tf.data.Dataset.from_tensors("").repeat(marks)])
    # A skip from past the file's end may never return here, so the file's size has to be checked first.
    return turns.interleave(lambda each: each, 2, block_length=records)


def _leading(strings: tf.data.Dataset, limit: tf.Tensor) -> tf.Tensor:
    """Up to `limit` of `strings`, until one fails."""
    tries = guarded(tf.data.Dataset.zip(tf.data.Dataset.range(limit), strings), limit)
    indexes, found = ending_empty(tries.batch(limit + 1)).take(1).get_single_element()
    return found[: tf.reduce_sum(tf.cast(indexes == tf.range(tf.size(indexes, tf.int64)), tf.int64))]
