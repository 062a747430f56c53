"""Readers for a run that has changed: of a source that has grown, and of one stage's positions."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.index import FileIndex
from official_inputs.order.steps import ENDLESS, Count, Host, RotatingShare, Schedule, Share, ShiftedShare
from official_inputs.reading.around import ReaderAround
from official_inputs.reading.reader import BlockReader, Reader, ReadShare, Rows


class Renumbering(NamedTuple):
    """From the numbers of some records to those that they have among more. Each of `starts` begins a run."""

    starts: np.ndarray
    shifts: np.ndarray

    @classmethod
    def of(cls, runs: list[np.ndarray | range]) -> "Renumbering":
        """`runs` has the new numbers, in the order of the old."""
        starts, shifts, done = [], [], 0
        for numbers in runs:
            gaps: Any = [] if isinstance(numbers, range) else np.flatnonzero(np.diff(numbers) != 1) + 1
            slots = np.array([0, *gaps], np.int64)
            starts.append(done + slots)
            shifts.append((numbers[0] if isinstance(numbers, range) else numbers[slots]) - starts[-1])
            done += len(numbers)
        return cls(np.concatenate(starts), np.concatenate(shifts))

    def new_numbers(self, numbers: tf.Tensor) -> tf.Tensor:
        return numbers + tf.gather(self.shifts, tf.searchsorted(self.starts, numbers, side="right") - 1)


class GrownReader(BlockReader):
    """Gives the epochs of `old` up to its position `end`, and then those of `new`, which has its records too.

    Positions and numbers are those of `new`. With no `end`, it gives only `old`.
    """

    graph_inputs = ("run", "_old", "_new", "_renumbering", "_has_places", "_cut", "_shift")

    def __init__(self, old: BlockReader, new: BlockReader, renumbering: Renumbering, end: int | None) -> None:
        super().__init__(new.records, new.run)
        self._old, self._new, self._renumbering, self._caches = old, new, renumbering, new._caches
        self.schedule, self.has_several_records = new.schedule, new.has_several_records
        self._has_places = new.records.places is not None  # A part of such records keeps their numbers.
        self._cut = (
            ENDLESS + 2**61 if end is None else end // old.schedule.num_examples * new.schedule.num_examples
        )
        self._shift = 0 if end is None else end - self._cut

    def _both(self, share: Share, read: Callable[[BlockReader, Share], tf.data.Dataset]) -> tf.data.Dataset:
        def part(reader: BlockReader, start: tf.Tensor, stop: tf.Tensor, shift: Count) -> tf.data.Dataset:
            rows = read(reader, ShiftedShare(share.host, start + shift, stop + shift, share, shift))
            return rows.take(-tf.cast(start < stop, tf.int64))

        def renumbered(rows: Rows) -> Rows:
            numbers = rows.numbers if self._has_places else self._renumbering.new_numbers(rows.numbers)
            return rows._replace(positions=rows.positions - self._shift, numbers=numbers)

        cut = self._cut
        old = part(self._old, tf.minimum(share.start, cut), tf.minimum(share.stop, cut), self._shift)
        new = part(self._new, tf.maximum(share.start, cut), tf.maximum(share.stop, cut), 0)
        return old.map(renumbered).concatenate(new)

    def read(self, share: Share) -> tf.data.Dataset:
        return self._both(share, lambda reader, share: reader.read(share))

    @property
    def _stretch_in_memory(self) -> int:
        return self._new._stretch_in_memory

    def _picked(self, share: Share, count: int, records_at: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
        def picked(reader: BlockReader, share: Share) -> tf.data.Dataset:
            if reader is self._new:
                return reader._picked(share, count, records_at)
            return reader._picked(share, count, lambda old: records_at(self._renumbering.new_numbers(old)))

        return self._both(share, picked)

    def all_records(self) -> tf.data.Dataset:
        return self._new.all_records()

    def _reopened(self, run: Any) -> BlockReader:
        return self._new._reopened(run)

    def _places_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return self._new._places_of(numbers)

    def names(self, rows: Rows) -> tf.Tensor:
        return self._new.names(rows)

    def indexes(self) -> list[FileIndex]:
        return self._new.indexes()

    @property
    def filler(self) -> Rows:
        return self._new.filler

    def locate(self, positions: range) -> list[tuple[str, int]]:
        cut = min(max(positions.start, self._cut), positions.stop)
        old = range(positions.start + self._shift, cut + self._shift)
        return self._old.locate(old) + self._new.locate(range(cut, positions.stop))


class ShiftedReader(ReaderAround):
    """Position `p` has the record of `inner`'s position `p + shift`.

    `read` is what `inner.open_shares` has given. So this can be made inside a dataset function.
    """

    def __init__(self, inner: Reader, read: ReadShare, shift: Count) -> None:
        super().__init__(inner)
        self._read, self._shift = read, shift

    def _shifted(self, read: ReadShare, share: Share) -> tf.data.Dataset:
        rows = read(ShiftedShare.of(share, self._shift))
        return rows.map(lambda rows: rows._replace(positions=rows.positions - self._shift))

    def open_shares(self) -> ReadShare:
        return lambda share: self._shifted(self._read, share)

    def numbers_in(self, share: Share) -> tf.data.Dataset:
        return self._shifted(self._inner.numbers_in, share)

    def locate(self, positions: range) -> list[tuple[str, int]]:
        return self._inner.locate(range(positions.start + self._shift, positions.stop + self._shift))


class StageReader(ReaderAround):
    """A stage as a run of its own, which begins at `inner`'s position `first`. Rows keep `inner`'s positions.

    `batch_size` is the schedule's, or a tensor that takes its place where stages share a graph.
    """

    def __init__(self, inner: Reader, schedule: Schedule, first: Count, batch_size: Count) -> None:
        super().__init__(inner)
        self.run = self.schedule = schedule
        self._first, self._batch_size = first, batch_size

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        share = self._inner.share(host, start, stop)
        is_by_steps = isinstance(share, RotatingShare)
        return dataclasses.replace(share, batch_size=self._batch_size) if is_by_steps else share  # type: ignore[call-arg]

    def open_shares(self) -> ReadShare:
        read = self._inner.open_shares()
        return lambda share: read(ShiftedShare.of(share, self._first))

    def locate(self, positions: range) -> list[tuple[str, int]]:
        return self._inner.locate(range(positions.start + self._first, positions.stop + self._first))
