"""What a decoded cache gives the pipeline, and the one for plain graphs, which is in memory."""

import abc
import contextlib
import pathlib
import uuid
from typing import Any

import psutil
import tensorflow as tf

from official_inputs.ops.checks import rarely
from official_inputs.ops.rows import map_rows
from official_inputs.parsing.decoder import Decoder

# The model and the batches need the rest.
_MOST_OF_MEMORY = 0.8
# A container's limit, in each version of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class DecodedCache(abc.ABC):
    """Stands in for `decoder`."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    @abc.abstractmethod
    def columns(self, records: tf.Tensor, numbers: tf.Tensor) -> list[Any]:
        """A tensor or an `Uneven` for each of the decoder's results. It decodes only the records it lacks."""

    def checked(self, numbers: tf.Tensor) -> tf.Tensor:
        """`numbers`, or the cache's own error if it has failed, for which no record must be blamed."""
        return numbers


class CacheInMemory(DecodedCache):
    """A table of TensorFlow's. One that `is_sent` to a service stays empty, and each worker fills a copy."""

    def __init__(self, decoder: Decoder, *, is_sent: bool = False) -> None:
        super().__init__(decoder)
        types = {"key_dtype": tf.int64, "value_dtype": tf.variant}
        if is_sent:
            self._table = tf.raw_ops.MutableHashTableV2(**types, shared_name=uuid.uuid4().hex)
        else:
            self._table = tf.raw_ops.AnonymousMutableHashTable(**types)

    def columns(self, records: tf.Tensor, numbers: tf.Tensor) -> list[Any]:
        return map_rows(self._row, records, numbers)

    def _row(self, record: tf.Tensor, number: tf.Tensor) -> list[tf.Tensor]:
        # An optional shares its tensors' memory, where a string would be copied at each step of its way.
        table, specs = self._table, self.decoder.specs
        held = tf.raw_ops.LookupTableFindV2(
            table_handle=table, keys=number, default_value=tf.raw_ops.OptionalNone()
        )

        def decode() -> list[tf.Tensor]:
            parts = self.decoder.function(record, number)
            optional = tf.raw_ops.OptionalFromValue(components=parts)
            with tf.control_dependencies(
                [tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=number, values=optional)]
            ):
                return tf.identity_n(parts)

        def kept() -> list[tf.Tensor]:
            types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
            return tf.raw_ops.OptionalGetValue(optional=held, output_types=types, output_shapes=shapes)

        parts = tf.cond(tf.raw_ops.OptionalHasValue(optional=held), kept, rarely(decode))
        for part, spec in zip(parts, specs, strict=True):
            part.set_shape(spec.shape)
        return parts


def check_fits_in_memory(decoder: Decoder, count: int) -> None:
    """Each host comes to hold all `count` records."""
    if (needed := count * decoder.record_bytes) > _MOST_OF_MEMORY * (memory := memory_bytes()):
        raise ValueError(
            f"With native=False a decoded cache is in memory. It would take about {needed / 1e9:,.1f} GB for "
            f"{count:,} records, and may take {_MOST_OF_MEMORY:.0%} of this machine's {memory / 1e9:,.1f} "
            "GB. Leave native out, so that it is on disk, or shrink images with oi.Decoded(short_side=N)."
        )


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or the word "max".
            limits.append(int(pathlib.Path(path).read_text()))
    return min(limits)
