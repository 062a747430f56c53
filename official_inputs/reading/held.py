"""Examples that the program itself holds, as arrays or a data set, in the role of records."""

import abc
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.index import FileIndex
from official_inputs.files.record_set import Location, Records
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.checks import asserted
from official_inputs.order.hashing import example_seeds
from official_inputs.order.shuffles import Extent, Lanes, ShortBlockOrder, ceil_div
from official_inputs.order.steps import Host, Run, Share
from official_inputs.python.shipping import Shipped
from official_inputs.python.worker import Failure
from official_inputs.reading.reader import NUM_SPARES, PADDING, BlockReader, Rows
from official_inputs.reading.segments import LOST

_SERIALIZED_AT_ONCE, _SAMPLED = 256, 32


def as_seeds(pairs: np.ndarray) -> list[int]:
    """A number of 128 bits for each stateless seed."""
    return [high << 64 | low for high, low in pairs.astype(np.uint64).tolist()]


class Holder(abc.ABC):
    """Examples by their index.

    Attributes:
        name: Stands for a path in messages and in `records_at`. It stays when examples are appended.
        example_bytes: About how large one is.
    """

    name: str
    example_bytes = 2**16

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def serialized(self, indices: np.ndarray, seeds: Sequence[int]) -> Sequence[bytes | Failure]:
        """The examples as `tf.train.Example`s."""

    @abc.abstractmethod
    def column(self, key: str | int, indices: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def digest_parts(self, indices: np.ndarray) -> Iterator[Any]:
        """Bytes that change when those examples do, as far as that can be seen."""

    @abc.abstractmethod
    def hashes(self, indices: np.ndarray) -> np.ndarray:
        """What a plain split goes by. Equal ones stay together, unless they are negative."""

    @functools.cached_property
    @abc.abstractmethod
    def shipped(self) -> Shipped:
        """What gives the workers an example for an index."""


class HeldRecords(Records):
    """The examples of `holder` at the ascending `indices`."""

    block_bytes = 1  # Each is taken by itself.

    def __init__(self, holder: Holder, indices: np.ndarray) -> None:
        self.holder, self.indices = holder, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[bytes]:
        for start in range(0, len(self), _SERIALIZED_AT_ONCE):
            indices = self.indices[start : start + _SERIALIZED_AT_ONCE]
            for index, record in zip(indices, self.holder.serialized(indices, indices.tolist()), strict=True):
                if isinstance(record, Failure):
                    raise DataError(f"{self.holder.name}, index {index}: {record.text}")
                yield record

    @functools.cached_property
    def sample(self) -> tuple[bytes, ...]:
        indices = self.indices[:_SAMPLED]
        return tuple(
            each for each in self.holder.serialized(indices, indices.tolist()) if isinstance(each, bytes)
        )

    def head(self, count: int) -> "HeldRecords":
        return HeldRecords(self.holder, self.indices[:count])

    def take(self, numbers: np.ndarray) -> "HeldRecords":
        return HeldRecords(self.holder, self.indices[numbers])

    def locate(self, numbers: np.ndarray) -> list[Location]:
        return [(self.holder.name, index) for index in self.indices[numbers].tolist()]

    def numbers_of(self, locations: Sequence[Location]) -> list[int | None]:
        numbers = np.searchsorted(self.indices, [index for _, index in locations]).clip(max=len(self) - 1)
        found = zip(numbers.tolist(), self.locate(numbers), locations, strict=True)
        return [number if own == location else None for number, own, location in found]

    def name_of(self, number: int) -> str:
        return f"{self.holder.name}, index {self.indices[number]}"

    @property
    def extent(self) -> Extent:
        return Extent(len(self), len(self) * self.holder.example_bytes, self.block_bytes)

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.indices.astype("<i8").tobytes())
        for part in self.holder.digest_parts(self.indices):
            digest.update(part)
        return digest.hexdigest()[:16]


class HeldReader(BlockReader):
    """A perfect shuffle. If the run `takes_numbers`, its records are empty, and parsing fetches them."""

    records: HeldRecords
    graph_inputs = (*BlockReader.graph_inputs, "_name", "_indices", "_serialize")

    def __init__(self, records: HeldRecords, run: Run) -> None:
        super().__init__(records, run)
        self.order = ShortBlockOrder(Lanes.even(len(records), 1, 1), run.seed, 1)
        self._name, self._serialize = records.holder.name, None if run.takes_numbers else self._serialized
        with tf.init_scope():
            self._indices = tf.constant(records.indices, tf.int64)

    def _serialized(self, positions: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        def examples(numbers: np.ndarray, seeds: np.ndarray) -> list[np.ndarray]:
            found = self.records.holder.serialized(self.records.indices[numbers], as_seeds(seeds))
            failed = [slot for slot, each in enumerate(found) if isinstance(each, Failure)][:1]
            causes = [f"{self.records.name_of(numbers[slot])}: {found[slot].text}" for slot in failed]  # type: ignore[union-attr]
            records = [LOST if isinstance(each, Failure) else each for each in found]
            return [np.array(records, object), np.array("".join(causes).encode(), object)]

        specs = [tf.TensorSpec([None], tf.string), tf.TensorSpec([], tf.string)]
        records, cause = in_python(examples, [numbers, example_seeds(self.run.seed or 0, positions)], specs)
        return records if self.run.skips else asserted(records, cause == "", [cause])

    def read(self, share: Share) -> tf.data.Dataset:
        if (serialize := self._serialize) is None:
            rows = self.numbers_in(share)
            return rows.map(lambda rows: rows._replace(records=tf.zeros_like(rows.numbers, tf.string)))
        length = _SERIALIZED_AT_ONCE * share.host.count

        def read_stretch(_: tf.Tensor, positions: tf.Tensor) -> Rows:
            numbers = self._numbers_in_stretch(positions)
            return Rows(positions, numbers, serialize(positions, numbers))

        return self._ahead(self._stretches(share, length, ceil_div(self._size, length)).map(read_stretch))

    def records_at(self, numbers: tf.Tensor, host: Host) -> tf.Tensor:
        assert self._serialize
        return self._serialize(numbers, numbers)

    def _reopened(self, run: Run) -> BlockReader:
        return HeldReader(self.records, run)

    def spares(self, count: int = NUM_SPARES) -> Rows:
        if self._serialize:
            return super().spares(count)
        numbers = tf.constant(np.unique(np.arange(count) * len(self.records) // count))
        return Rows(numbers, numbers, tf.zeros_like(numbers, tf.string))

    @functools.cached_property
    def filler(self) -> Rows:
        end = self.schedule.rows_per_pass
        numbers = self.numbers_at(range(end - 1, end))
        with tf.init_scope():
            rows = Rows(tf.constant([PADDING], tf.int64), tf.constant(numbers), tf.constant([b""]))
            return rows._replace(records=self._serialize(*rows[:2])) if self._serialize else rows

    def names(self, rows: Rows) -> tf.Tensor:
        return tf.strings.join([self._name, ", index ", tf.as_string(tf.gather(self._indices, rows.numbers))])

    def indexes(self) -> list[FileIndex]:
        return []
