"""`Reader`: a source, opened for one run. `BlockReader` is the one for indexed sources."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, StorageError
from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import refuse_changed
from official_inputs.files.record_set import Location, Records, RecordSet
from official_inputs.order.shuffles import Order, ceil_div
from official_inputs.order.steps import Host, Run, Schedule, Share, StridedShare
from official_inputs.reading.replacement import Witnesses, unless_replaced
from official_inputs.reading.segments import LOST, Segments

# The position of a row that only fills a batch.
PADDING = -1
NUM_SPARES = 32
# With no schedule, nobody knows where a pass ends. So pass `n` begins at `n` times this position.
PASS_POSITIONS = 2**40
_SPARE_BYTES = 8 * 2**20
# How far to look for spares if all the usual ones are damaged.
_SPARE_SEARCH_RECORDS = 1024
_CACHED_STRETCH_BYTES = 8 * 2**20
_CACHED_STRETCH_RECORDS = 2**16
_NUMBERS_IN_STRETCH = 2**14


class Rows(NamedTuple):
    """Records on their way into a batch. Each field has one value for each row."""

    positions: tf.Tensor
    numbers: tf.Tensor  # Of the records, in their source.
    records: Any  # Serialized, but for a `Stream` whatever its `dataset_fn` gives.
    origins: Any = ()  # From a `Stream`, which has no index to look a record's file up in.
    lengths: Any = ()  # What a `Bucket` pads the row to.
    partners: Any = ()  # For a mosaic, pairs of other records and their numbers.

    def at(self, slots: tf.Tensor) -> "Rows":
        return tf.nest.map_structure(lambda column: tf.gather(column, slots), self)

    def size(self) -> tf.Tensor:
        return tf.size(self.positions, tf.int64)


# From a first position and the one after the last, to a host's `Rows` between them, in chunks of any size.
ReadRows = Callable[[tf.Tensor, tf.Tensor], tf.data.Dataset]
ReadShare = Callable[[Share], tf.data.Dataset]


class Reader(abc.ABC):
    """Reads a source for one run. What a source can't answer raises a `ValueError` with the reason.

    Attributes:
        schedule: The run's steps, or None if the records can't be counted ahead.
        knows_numbers: Whether rows carry the numbers of their records.
        has_several_records: Whether a position is a packed row, which has any number of them.
    """

    schedule: Schedule | None = None
    knows_numbers, has_several_records = True, False

    def __init__(self, run: Run) -> None:
        self.run = run
        self._caches: dict[Hashable, Any] = {}

    def open(self, host: Host) -> ReadRows:
        """Does the part of reading that has to happen outside a dataset function.

        Args:
            host: The one whose share is read.

        Returns:
            A function from a first position and the one after the last to a dataset of the host's `Rows`
            between them. It may be called inside a dataset function.
        """
        read = self.open_shares()
        return lambda start, stop: read(self.share(host, start, stop))

    def open_shares(self) -> ReadShare:
        """`open`, for any share of the positions. Only a reader with a schedule has it."""
        raise NotImplementedError

    def numbers_in(self, share: Share) -> tf.data.Dataset:
        """The share's `Rows` with no records, for which nothing is read. It needs `record_sets`."""
        raise NotImplementedError

    def record_sets(self) -> list[Records]:
        """The indexed records that it gives. Rows' numbers run on from one set to the next."""
        return []

    def of_sources(self) -> list[Any]:
        """The reader of each single source that it reads."""
        return [self]

    def own_facts(self) -> dict[str, Any]:
        """Those of a single source's `facts` that decide its order."""
        return {name: value for name, value in self.facts().items() if name != "steps in each pass"}

    def left_out_from(self, numbers: tf.Tensor) -> tf.Tensor | None:
        """For each record, the first step that is to be without it. None if no record is left out."""
        return None

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        return self.run.share(host, start, stop)

    @abc.abstractmethod
    def indexes(self) -> list[FileIndex]:
        """The indexes of the files that are read by their offsets."""

    @abc.abstractmethod
    def spares(self) -> Rows:
        """A few records, the same on every host, to stand in for bad ones and to show how many are bad."""

    @abc.abstractmethod
    def names(self, rows: Rows) -> tf.Tensor:
        """The file and the ordinal of each row's record, as text."""

    @abc.abstractmethod
    def locate(self, positions: range) -> list[tuple[str, int]]:
        """The file and the ordinal of the record at each position, without reading any."""

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]:
        """What decides, beside the seed and the batch size, which records a step stands for."""

    def counted(self, purpose: str, way_out: str = "") -> Schedule:
        """The schedule. A reader that has none raises, and says that `purpose` needs one."""
        assert self.schedule
        return self.schedule

    def check_has_epochs(self) -> None:  # noqa: B027
        """Raises if its records have no epoch in common."""

    def steps_per_epoch(self) -> int:
        self.check_has_epochs()
        schedule = self.counted(
            "steps_per_epoch", "Give Keras a number of your own, or hand it the dataset fn(). "
        )
        if not schedule.steps_per_epoch:
            raise ValueError(
                f"remainder='drop' leaves no step in an epoch of {schedule.num_examples} examples. "
                "Use a smaller batch, or remainder='partial'."
            )
        return schedule.steps_per_epoch

    @functools.cached_property
    def filler(self) -> Rows:
        """A row of padding that repeats the run's last record. Only a finite schedule needs it."""
        raise NotImplementedError

    def cached(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Gives each pipeline on a device the same cache, so that a later one finds it filled."""
        if not tf.executing_eagerly():  # What is made in a graph belongs to that graph.
            return make()
        key = key, tf.identity(0).device
        if key not in self._caches:
            self._caches[key] = make()
        return self._caches[key]


class BlockReader(Reader):
    """Reads `records` in `order`, epoch after epoch. Position `p` is place `p % N` of epoch `p // N`.

    Attributes:
        graph_inputs: The attributes that building a graph may use. Where many readers share a graph, their
            integers and arrays are tensors, so Python may branch only on a bool or on None.
        reads_ahead: Whether a thread of its own reads the next stretch.
    """

    schedule: Schedule
    order: Order
    graph_inputs: tuple[str, ...] = ("run", "order", "reads_ahead", "_cache_plan")
    reads_ahead = True

    def __init__(self, records: Records, run: Run) -> None:
        super().__init__(run)
        self.records, self.schedule = records, run.schedule(len(records))

    @property
    def _size(self) -> int:
        return self.order.lanes.size

    def _ahead(self, stretches: tf.data.Dataset) -> tf.data.Dataset:
        return stretches.prefetch(1) if self.reads_ahead else stretches

    @abc.abstractmethod
    def read(self, share: Share) -> tf.data.Dataset:
        """The `Rows` at the share's positions, from the files. Damage raises, or if skipped gives `LOST`."""

    @abc.abstractmethod
    def _reopened(self, run: Run) -> "BlockReader":
        """A reader of the same records for `run`, which doesn't shuffle."""

    def _places_of(self, numbers: tf.Tensor) -> tf.Tensor:
        """The numbers that rows carry: those that users know the records by."""
        return numbers

    def open_shares(self) -> ReadShare:
        """`read`, or if the run caches, a function that gives the same rows from memory."""
        if not self.run.caches:
            refuse_changed(self.indexes())
            return self.read

        def load() -> tf.data.Dataset:
            refuse_changed(self.indexes())
            return kept(self.all_records(), 1)

        whole = self.cached(None, load)
        return lambda share: self._ahead(whole.flat_map(functools.partial(self.read_from_memory, share)))

    @functools.cached_property
    def _cache_plan(self) -> "_CachePlan | None":
        if not self.run.caches:
            return None
        extent = self.records.extent
        return _CachePlan(
            self._reopened(dataclasses.replace(self.run, seed=None, caches=False)),
            extent.total_bytes < 256 * extent.records,
            min(extent.records_in(_CACHED_STRETCH_BYTES), _CACHED_STRETCH_RECORDS),
        )

    def all_records(self) -> tf.data.Dataset:
        """A dataset of one vector, which holds every record in file order."""
        plan = self._cache_plan
        assert plan
        start, stop = (tf.convert_to_tensor(each, tf.int64) for each in (0, self._size))
        chunks = plan.reader.read(StridedShare(Host(0, 1, 1), start, stop)).map(lambda rows: rows.records)
        # `rebatch` holds each record twice for a moment, and `batch` has 100 bytes of overhead for each.
        join = chunks.rebatch if plan.has_small_records else chunks.unbatch().batch
        # After an error `tf.data` pulls on, and what is left must not be kept as if it were all.
        return join(self._size, drop_remainder=True)

    def read_from_memory(self, share: Share, records: tf.Tensor) -> tf.data.Dataset:
        """What `read` gives, from the vector of `all_records`."""
        return self._picked(share, self._stretch_in_memory, functools.partial(tf.gather, records))

    @property
    def _stretch_in_memory(self) -> int:
        assert self._cache_plan
        return self._cache_plan.stretch_records

    def numbers_in(self, share: Share) -> tf.data.Dataset:
        return self._picked(share, _NUMBERS_IN_STRETCH, lambda _: ())

    def _picked(self, share: Share, count: int, records_at: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
        def pick(_: tf.Tensor, positions: tf.Tensor) -> Rows:
            numbers = self._numbers_in_stretch(positions)
            return Rows(positions, self._places_of(numbers), records_at(numbers))

        length = count * share.host.count
        return self._stretches(share, length, ceil_div(self._size, length)).map(pick)

    def record_sets(self) -> list[Records]:
        return [self.records]

    def _stretches(self, share: Share, length: int, per_epoch: int) -> tf.data.Dataset:
        """The share's positions in vectors, none empty, that cut each epoch into `per_epoch` stretches.

        A stretch has `length` positions before the share is taken. The last of an epoch has what is left.
        Each vector comes after the stretch's first position.
        """
        size = self._size

        def stretch_of(position: tf.Tensor) -> tf.Tensor:
            return position // size * per_epoch + tf.minimum(position % size // length, per_epoch - 1)

        def start_of(stretch: tf.Tensor) -> tf.Tensor:
            return stretch // per_epoch * size + stretch % per_epoch * length

        def positions_in(stretch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            low = tf.maximum(start := start_of(stretch), share.start)
            return start, share.between(low, tf.maximum(low, tf.minimum(start_of(stretch + 1), share.stop)))

        numbers = tf.data.Dataset.range(stretch_of(share.start), stretch_of(share.stop - 1) + 1)
        return numbers.map(positions_in).filter(lambda _, positions: tf.size(positions) > 0)

    def _numbers_in_stretch(self, positions: tf.Tensor) -> tf.Tensor:
        return self.order.numbers(positions[0] // self._size, positions % self._size)

    def numbers_at(self, positions: range) -> np.ndarray:
        epochs, places = np.divmod(np.array(positions, np.int64), len(self.records))
        with tf.init_scope():
            numbers = [
                self.order.numbers(tf.constant(epoch), tf.constant(places[epochs == epoch]))
                for epoch in np.unique(epochs)
            ]
        return np.concatenate([np.zeros(0, np.int64), *numbers])

    def locate(self, positions: range) -> list[tuple[str, int]]:
        return self.records.locate(self.numbers_at(positions))

    def facts(self) -> dict[str, Any]:
        return {
            "records": self.records.digest,
            "num_examples": len(self.records),
            "block_bytes": None if self.run.seed is None else self.records.block_bytes,
            "steps in each pass": None if self.run.training else self.schedule.steps_per_pass,
        } | self.order_facts()

    def order_facts(self) -> dict[str, Any]:
        return self.order.facts()

    def records_at(self, numbers: tf.Tensor, host: Host) -> tf.Tensor:
        """Any records, from the files. Only a reader that takes each by itself has it."""
        raise NotImplementedError

    def without(self, locations: Sequence[Location]) -> "BlockReader":
        """If its rows have several records, one that leaves these out of them."""
        return self

    @functools.cached_property
    def filler(self) -> Rows:
        end = self.schedule.rows_per_pass
        numbers = self.numbers_at(range(end - 1, end))
        try:
            record = self.records.record(numbers[0])
        except DataError as error:
            if not self.run.skips or isinstance(error, StorageError):
                raise
            record = LOST
        with tf.init_scope():
            places = self._places_of(tf.constant(numbers))
            return Rows(tf.constant([PADDING], tf.int64), places, tf.constant([record]))

    def spares(self, count: int = NUM_SPARES) -> Rows:
        """Taken from all over the records where seeks are cheap, and otherwise from their start."""
        records, count, found, size = self.records, min(count, len(self.records)), {}, 0
        is_dear = records.compressed_paths or records.extent.has_long_blocks
        numbers = np.arange(count) if is_dear else np.arange(count) * len(records) // count
        for slot, record in records.take(numbers).undamaged():
            found[int(numbers[slot])] = record
            if (size := size + len(record)) > _SPARE_BYTES:
                break
        found = found or dict(itertools.islice(records.head(_SPARE_SEARCH_RECORDS).undamaged(), 1))
        if not found:
            ((path, _),) = records.locate(np.zeros(1, np.int64))
            raise DataError(f"No record can be read from {path}. Copy the data again.")
        kept = tf.constant(list(found), tf.int64)
        return Rows(kept, self._places_of(kept), tf.constant(list(found.values())))


class _CachePlan(NamedTuple):
    reader: BlockReader  # The one that fills the cache.
    has_small_records: bool
    stretch_records: int  # For each host.


def kept(elements: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """`elements`, of which there are `count`, in a cache."""
    # With a known length the cache is complete at once. Otherwise it waits for an end that never comes.
    return elements.apply(tf.data.experimental.assert_cardinality(count)).cache()


class RecordFileReader(BlockReader):
    """A `BlockReader` of TFRecord files."""

    records: RecordSet
    segments: Segments
    graph_inputs = (*BlockReader.graph_inputs, "segments", "_witnesses")

    def names(self, rows: Rows) -> tf.Tensor:
        return self.segments.names(rows.numbers)

    def indexes(self) -> list[FileIndex]:
        return [part.file for part in self.records.parts]

    @functools.cached_property
    def _witnesses(self) -> Witnesses | None:
        return None if self.run.caches else Witnesses.cheap(self.indexes())

    def _checked(self, value: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """`value`. But if an epoch begins at `position`, a file that was replaced raises."""
        if (witnesses := self._witnesses) is None:
            return value
        # An endless run is made once, and has only just looked. Any other may be gone through again later.
        is_due = (position % self._size == 0) & ((position > 0) | (self.run.epochs is not None))
        return unless_replaced(value, witnesses, is_due)
