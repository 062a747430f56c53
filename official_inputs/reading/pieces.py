"""Reading some neighbouring records after one seek, and saving what can be saved if that fails."""

from typing import NamedTuple

import tensorflow as tf

from official_inputs.ops.datasets import ending_empty

# What stands for a record that can't be read.
LOST = b"\x00official_inputs: a lost record\x00"
# TensorFlow's own default for reading a file from front to back.
MAX_BUFFER_BYTES = 2**18
# After a damaged header, nothing more of a piece can be found.
_MAX_LOST_IN_A_ROW = 16


class Piece(NamedTuple):
    """The path and the offset are vectors of one, as the op takes them."""

    path: tf.Tensor
    offset: tf.Tensor
    num_records: tf.Tensor
    buffer_bytes: tf.Tensor

    def open(self, compression: tf.Tensor | str = "") -> tf.data.Dataset:
        """The records from the offset on. Only the raw op can seek, and only in a dataset function."""
        records = tf.raw_ops.TFRecordDatasetV2(
            filenames=self.path,
            compression_type=compression,
            buffer_size=self.buffer_bytes,
            byte_offsets=self.offset,
        )
        # The op declares a wrong type. Unless another stands in between, TensorFlow logs "an invalid graph".
        return tf.data.experimental.from_variant(tf.ensure_shape(records, []), tf.TensorSpec([], tf.string))

    def filled(self, records: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.PadV2(
            input=records, paddings=(width - self.num_records) * [[0, 1]], constant_values=""
        )


def until_failure(elements: tf.data.Dataset, limit: tf.Tensor) -> tf.data.Dataset:
    """Up to `limit` elements of one file, each after its index. A failure ends them.

    The index also bounds the tries: `ignore_errors` alone would spin on a file that can't be opened.
    """
    return tf.data.Dataset.zip(tf.data.Dataset.range(limit), elements).ignore_errors()


_STACKED = Piece(
    tf.TensorSpec([None, 1], tf.string),
    tf.TensorSpec([None, 1], tf.int64),
    *[tf.TensorSpec([None], tf.int64)] * 2,
)


# With a signature it is traced once, and not for each pipeline.
@tf.function(
    input_signature=[_STACKED, tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)], autograph=False
)
def salvage(pieces: Piece, compression: tf.Tensor, skipped: tf.Tensor) -> tf.Tensor:
    """The records that follow the first `skipped` of each piece, with `LOST` for the damaged.

    They come in one vector, with each piece filled up to the length of the longest.
    """
    width = tf.reduce_max(pieces.num_records)

    def read_on(
        slot: tf.Tensor, done: tf.Tensor, failures: tf.Tensor, found: tf.TensorArray
    ) -> tuple[object, ...]:
        piece = Piece(*(tf.gather(column, slot) for column in pieces))
        left = piece.num_records - done
        # Applied straight to a file's dataset, `skip` doesn't check payloads, and so gets past a damaged one.
        tries = until_failure(piece.open(compression).skip(skipped + done), left).batch(left)
        indexes, more = ending_empty(tries).take(1).get_single_element()
        good = tf.reduce_sum(tf.cast(indexes == tf.range(tf.size(indexes, tf.int64)), tf.int64))
        failures = tf.where(good > 0, 1, failures + 1)
        goes_on = (good + 1 < left) & (failures < _MAX_LOST_IN_A_ROW)
        lost = tf.fill([tf.where(goes_on, good + 1, width - done) - good], LOST)
        found = found.write(found.size(), tf.concat([more[:good], lost], 0))
        stays = tf.cast(goes_on, tf.int64)
        return slot + 1 - stays, (done + good + 1) * stays, tf.where(goes_on, failures, 0), found

    zero, count = tf.constant(0, tf.int64), tf.size(pieces.num_records, tf.int64)
    empty = tf.TensorArray(tf.string, 0, dynamic_size=True, infer_shape=False, element_shape=[None])
    return tf.while_loop(lambda slot, *_: slot < count, read_on, (zero, zero, 0, empty))[3].concat()
