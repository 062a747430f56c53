"""The decoded cache on disk: its key, its room, and the way from tensors to rows of bytes and back."""

import dataclasses
import hashlib
import json
import math
import os
import pathlib
import shutil
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import StorageError
from official_inputs.files.access import write_atomically
from official_inputs.files.index_folder import local_cache_folder
from official_inputs.files.record_set import Records
from official_inputs.files.rights import OWNER
from official_inputs.files.row_file import row_file
from official_inputs.files.storage import absolute
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.checks import rarely
from official_inputs.ops.mapped import Mapped
from official_inputs.ops.rows import Serialized, Shaped, map_rows
from official_inputs.parsing.decoded_cache import DecodedCache
from official_inputs.parsing.decoder import Decoder

_VERSION = 1
# About so much is decoded before it is written, however large the batch.
_CHUNK_BYTES = 2**23
_MOST_OF_FREE_ROOM = 0.9


@dataclasses.dataclass(frozen=True)
class _Field:
    """How one of a record's tensors is kept. A row is its fields' heads, and then their tails.

    | Tensor | Head | Tails |
    | --- | --- | --- |
    | Numbers of a fixed shape | The values | |
    | An image of any size | Its shape | Its pixels, which are read in place |
    | Strings of a fixed shape | Their lengths | Each string |
    | Any other | The tail's length | The serialized tensor |
    """

    spec: tf.TensorSpec

    @property
    def is_fixed(self) -> bool:
        return self.spec.shape.is_fully_defined()

    @property
    def is_image(self) -> bool:
        shape = self.spec.shape
        return not self.is_fixed and self.spec.dtype == tf.uint8 and shape.rank == 3 and bool(shape[2])

    @property
    def has_strings(self) -> bool:
        return self.spec.dtype == tf.string or not (self.is_fixed or self.is_image)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the head."""
        if self.is_fixed:
            return tuple(self.spec.shape)
        return (3,) if self.is_image else ()

    @property
    def head_type(self) -> Any:
        return np.int32 if self.is_image or self.has_strings else self.spec.dtype.as_numpy_dtype

    def read_specs(self) -> list[tf.TensorSpec]:
        """What is read for a batch: the values or strings, or else the images' shapes and offsets."""
        first = tf.TensorSpec([None, *self.shape], tf.string if self.has_strings else self.head_type)
        return [first, tf.TensorSpec([None], tf.int64)] if self.is_image else [first]


class CacheOnDisk(DecodedCache):
    """Keeps the results for `record_sets`, whose numbers run on from one to the next."""

    def __init__(self, decoder: Decoder, record_sets: Sequence[Records], source: str) -> None:
        super().__init__(decoder)
        self._fields = [_Field(spec) for spec in decoder.specs]
        self._head = np.dtype([("", field.head_type, field.shape) for field in self._fields])
        self._failure: str | None = None
        options, count = decoder.options, sum(map(len, record_sets))
        size = sum(len(each) if each.places is None else int(each.places.max()) + 1 for each in record_sets)
        contents = [each.content_digest for each in record_sets]
        facts = [_VERSION, contents, decoder.digest, options.short_side, tf.__version__, os.getuid()]
        self._root = pathlib.Path(absolute(options.folder) if options.folder else local_cache_folder())
        folder = self._root / "decoded" / hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
        about = {"version": _VERSION, "source": source, "short_side": options.short_side}
        try:
            folder.mkdir(OWNER.folder_mode, parents=True, exist_ok=True)
            write_atomically(str(folder / "about.json"), json.dumps(about).encode(), OWNER)
            self._file = row_file(folder, size, count)
        except (OSError, tf.errors.OpError) as error:
            raise StorageError(self._cant_write(error)) from None
        self._chunk = self._checked_chunk() if self._file.missing else 1

    def _cant_write(self, error: Exception) -> str:
        return (
            f"The decoded cache in {self._root} cannot be written: {getattr(error, 'strerror', error)}. Make "
            "room with `official-inputs cache --clear=decoded`, or give oi.Decoded another folder."
        )

    def _checked_chunk(self) -> int:
        """How many records to decode at a time. Raises unless the disk has room for all that are missing."""
        record_bytes, count = self.decoder.record_bytes, self._file.missing
        needed, free = count * record_bytes, shutil.disk_usage(self._root).free
        if needed > _MOST_OF_FREE_ROOM * free:
            raise ValueError(
                f"The decoded cache would take about {needed / 1e9:,.1f} GB for {count:,} records, and "
                f"{self._root} has {free / 1e9:,.1f} GB free. Give oi.Decoded another folder, or images a "
                "smaller short_side. `official-inputs cache` shows what is kept there."
            )
        return max(int(_CHUNK_BYTES / max(record_bytes, 1)), os.cpu_count() or 1)

    def is_full(self) -> tf.Tensor:
        def decoded_cache() -> list[np.ndarray]:
            return [np.array(not self._file.missing)]

        return in_python(decoded_cache, [], [tf.TensorSpec([], tf.bool)])[0]

    def checked(self, numbers: tf.Tensor) -> tf.Tensor:
        def decoded_cache() -> list[np.ndarray]:
            return [np.array(self._failure or "", object)]

        (failure,) = in_python(decoded_cache, [], [tf.TensorSpec([], tf.string)])
        with tf.control_dependencies([tf.raw_ops.Assert(condition=failure == "", data=[failure])]):
            return tf.identity(numbers)

    def columns(self, records: tf.Tensor, numbers: tf.Tensor) -> list[Any]:
        missing, *found = self._look_up(numbers)

        def after_filling() -> list[tf.Tensor]:
            def fill(done: tf.Tensor) -> list[tf.Tensor]:
                slots = missing[done : done + self._chunk]
                return [done + self._fill(tf.gather(records, slots), tf.gather(numbers, slots))]

            (done,) = tf.while_loop(lambda done: done < tf.size(missing), fill, [0], parallel_iterations=1)
            with tf.control_dependencies([done]):
                return self._look_up(tf.identity(numbers))[1:]

        parts = tf.cond(tf.size(missing) > 0, rarely(after_filling), lambda: found)
        for part, first in zip(parts, found, strict=True):
            part.set_shape([numbers.shape[0], *first.shape[1:]])
        each = iter(parts)

        def column(field: _Field) -> Any:
            if field.is_image:
                return Mapped(field.spec, next(each), self._file.content, next(each))
            return next(each) if field.is_fixed else Serialized(field.spec, next(each))

        return list(map(column, self._fields))

    def _look_up(self, numbers: tf.Tensor) -> list[tf.Tensor]:
        """The slots of the records that are missing, and if none is, all fields' `read_specs`."""
        specs = [spec for field in self._fields for spec in field.read_specs()]
        nothing = [np.zeros([0, *spec.shape[1:]], spec.dtype.as_numpy_dtype) for spec in specs]

        def decoded_cache(numbers: np.ndarray) -> list[np.ndarray]:
            if self._failure:
                raise StorageError(self._failure)
            if (offsets := self._file.offsets(numbers)).all():
                return [numbers[:0], *self._read(offsets)]
            slots = np.flatnonzero(offsets == 0)
            return [slots[np.unique(numbers[slots], return_index=True)[1]], *nothing]

        return in_python(decoded_cache, [numbers], [tf.TensorSpec([None], tf.int64), *specs])

    def _read(self, offsets: np.ndarray) -> list[np.ndarray]:
        content, width, found = self._file.content(), self._head.itemsize, []
        at_each_byte = np.ndarray([len(content) - width + 1], f"V{width}", content, strides=[1])
        heads, tails = at_each_byte[offsets].view(self._head), offsets + width
        for name, field in zip(self._head.names or (), self._fields, strict=True):
            head = np.ascontiguousarray(heads[name])
            if field.is_image:
                found += [head, tails]
                tails = tails + head.prod(1, np.int64)
            elif field.has_strings:
                lengths = head.reshape(len(head), -1)
                ends, mapped = tails[:, None] + lengths.cumsum(1, np.int64), content.data
                spans = zip((ends - lengths).ravel().tolist(), ends.ravel().tolist(), strict=True)
                found.append(np.array([bytes(mapped[a:b]) for a, b in spans], object).reshape(head.shape))
                tails = tails + lengths.sum(1, np.int64)
            else:
                found.append(head)
        return found

    def _fill(self, records: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """Decodes and stores the records, and returns their count."""
        decode: Callable[..., list[tf.Tensor]] = self.decoder.function

        def storable(record: tf.Tensor, number: tf.Tensor) -> list[tf.Tensor]:
            pairs = zip(self._fields, decode(record, number), strict=True)
            return [
                x if field.is_fixed or field.is_image else tf.io.serialize_tensor(x) for field, x in pairs
            ]

        def decoded_cache(numbers: np.ndarray, *parts: np.ndarray) -> list[np.ndarray]:
            try:
                self._write(numbers, parts)
            except OSError as error:
                self._failure = self._cant_write(error)
                raise
            return [np.array(len(numbers), np.int32)]

        columns = (
            decode(records, numbers) if self.decoder.is_batched else map_rows(storable, records, numbers)
        )
        parts = [(x.shapes, x.packed().values) if isinstance(x, Shaped) else x for x in columns]
        return in_python(decoded_cache, [numbers, *tf.nest.flatten(parts)], [tf.TensorSpec([], tf.int32)])[0]

    def _write(self, numbers: np.ndarray, parts: Sequence[np.ndarray]) -> None:
        heads, tails, each = np.empty(len(numbers), self._head), [], iter(parts)
        for name, field in zip(self._head.names or (), self._fields, strict=True):
            head = next(each)
            if field.is_image:
                tails.append(np.split(next(each), head.prod(1, np.int64).cumsum()[:-1]))
            elif field.has_strings:
                tails += list(head.reshape(len(head), math.prod(field.shape)).T)
                head = np.reshape(list(map(len, head.flat)), head.shape)
            heads[name] = head
        self._file.add(numbers, heads.view(np.uint8).reshape(len(heads), -1), tails)
