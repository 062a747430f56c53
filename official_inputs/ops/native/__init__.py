"""Our compiled ops, which `pip install` builds from the C files here. Nothing else loads them."""

import functools
import importlib.util
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_LIBRARY = f"{__name__}._ops"
# What a batch that is filled in place may hold.
BATCH_TYPES = tuple(
    map(tf.as_dtype, "float32 bfloat16 float16 float64 uint8 int8 uint16 int16 int32 int64 bool".split())  # noqa: SIM905
)
MAX_BATCH_RANK = 8


@functools.cache
def library() -> Any:
    """The ops' Python functions. Raises `FileNotFoundError`, or TensorFlow's error if it can't load them."""
    found = importlib.util.find_spec(_LIBRARY)
    if found is None:
        raise FileNotFoundError("it was not built. Install a C compiler, and then this package again")
    return tf.load_op_library(found.origin)


def new_batch(shape: Sequence[int | tf.Tensor], dtype: tf.DType) -> tf.Tensor:
    """A tensor whose values are not set, in memory that earlier batches have used."""
    return library().official_inputs_new_batch(
        tf.stack([tf.cast(side, tf.int64) for side in shape]), dtype=dtype
    )


def put_row(batch: tf.Tensor, slot: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
    """Writes `row` into a `new_batch`, in place. Gives `slot` once that is done."""
    done = library().official_inputs_put_row(batch, slot, row)
    done.set_shape([])
    return done


def reads_records() -> bool:
    """The op needs a processor that computes the checksums."""
    return hasattr(library(), "official_inputs_read_records")


def read_records(
    path: tf.Tensor, offset: tf.Tensor, count: tf.Tensor, buffer_bytes: tf.Tensor, width: tf.Tensor
) -> tf.Tensor:
    """`count` records of a local, uncompressed file, and empty strings up to `width`."""
    records = library().official_inputs_read_records(path, offset, count, buffer_bytes, width)
    records.set_shape([None])
    return records
