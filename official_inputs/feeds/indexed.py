"""One indexed source, with every promise."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.batching.steps import Cutter
from official_inputs.errors import DataError, counted
from official_inputs.feeds.feed import NUM_SPARES, Batches, Feed
from official_inputs.order.hosts import Host
from official_inputs.order.steps import Schedule
from official_inputs.reading.caching import CachedReader, Caches
from official_inputs.reading.choose import reader_for
from official_inputs.reading.pieces import LOST
from official_inputs.reading.reader import Reader, Rows
from official_inputs.settings import Settings
from official_inputs.sources.file_index import FileIndex
from official_inputs.sources.indexed import IndexedSource, decoder_of, records_of
from official_inputs.sources.record_set import RecordSet

_SPARE_BYTES = 8 * 2**20


def nonempty_records(source: IndexedSource) -> RecordSet:
    if not len(source):
        raise DataError(f"{source!r} is empty, so there is nothing to give. Check the files.")
    return records_of(source)


def opened(reader: Reader, caches: Caches | None) -> Reader:
    """`reader`, or with `caches`, the one that keeps its records in memory."""
    return caches.get(reader, lambda: CachedReader(reader)) if caches else reader


def spare_records(records: RecordSet, count: int) -> dict[int, bytes]:
    """Readable records by their numbers: from all over the set where seeks are cheap, or else its first."""
    count, found = min(count, len(records)), {}
    is_dear = records.compressed_paths or records.extent.has_long_blocks
    for number in range(count) if is_dear else (np.arange(count) * len(records) // count).tolist():
        with contextlib.suppress(DataError):
            found[number] = records.record(number)
        if sum(map(len, found.values())) > _SPARE_BYTES:
            break
    if not found:
        raise DataError(
            f"None of {count} records can be read, from {records.parts[0].file.path} on. Copy the data again."
        )
    return found


def as_rows(records: dict[int, bytes]) -> Rows:
    numbers = tf.constant(list(records), tf.int64)
    return Rows(numbers, numbers, tf.constant(list(records.values())))


class IndexedFeed(Feed):
    schedule: Schedule

    def __init__(self, source: IndexedSource, settings: Settings) -> None:
        self._whole = records = nonempty_records(source)
        if (count := settings.num_examples) is not None:
            if count > len(records):
                rows = records.rows_per_record
                size = counted(len(records) * rows, "row" if rows > 1 else "record")
                raise ValueError(
                    f"num_examples={count * rows} is more than the source's {size}. "
                    "Lower it, or leave it out to use them all."
                )
            records = records.head(count)
        self.schedule = settings.schedule(len(records))
        self._reader = reader_for(records, settings.order_seed, tolerant=settings.skips)
        self._caches = Caches() if settings.cache else None
        self.decoder, self.num_steps = decoder_of(source), self.schedule.num_steps
        self.is_endless = self.num_steps is None

    def open(self, host: Host) -> Batches:
        reader = opened(self._reader, self._caches)
        return Cutter(reader, self.schedule, host, lambda: self._last_row).batches

    @functools.cached_property
    def _last_row(self) -> tuple[int, bytes]:
        end = self.schedule.rows_per_pass
        (number,) = self._reader.numbers_at(range(end - 1, end))
        try:
            return number, self._reader.records.record(number)
        except DataError:
            if not self._reader.tolerant:
                raise
            return number, LOST

    @functools.cached_property
    def _spares(self) -> dict[int, bytes]:
        return spare_records(self._reader.records, NUM_SPARES)

    def spares(self) -> Rows:
        return as_rows(self._spares)

    def names(self, rows: Rows) -> tf.Tensor:
        return self._reader.runs.tables.names(rows.numbers)

    def indexes(self) -> list[FileIndex]:
        return [part.file for part in self._reader.records.parts]

    def sample(self) -> Sequence[bytes]:
        return self._whole.sample

    def num_examples(self) -> int:
        return self.schedule.num_examples

    def steps_per_epoch(self) -> int:
        if not self.schedule.steps_per_epoch:
            raise ValueError(
                f"remainder='drop' leaves no step in an epoch of {self.num_examples()} examples. "
                "Use a smaller batch, or remainder='partial'."
            )
        return self.schedule.steps_per_epoch

    def records_at(self, step: int) -> list[tuple[str, int]]:
        return self._reader.records.locate(self._reader.numbers_at(self.schedule.positions(step)))

    def facts(self) -> dict[str, Any]:
        records, schedule = self._reader.records, self.schedule
        return {
            "records": records.digest,
            "num_examples": len(records),
            "block_bytes": None if self._reader.order.seed is None else records.block_bytes,
            "steps in each pass": None if schedule.training else schedule.steps_per_pass,
        }
