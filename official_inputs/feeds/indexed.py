"""One indexed source, with every promise."""

import functools
from collections.abc import Sequence
from typing import Any

from official_inputs.batching.steps import Cutter
from official_inputs.errors import DataError
from official_inputs.feeds.feed import Batches, Feed
from official_inputs.order.hosts import Host
from official_inputs.reading.caching import CachedReader, Caches
from official_inputs.reading.choose import reader_for
from official_inputs.reading.reader import Reader
from official_inputs.settings import Settings
from official_inputs.sources.indexed import IndexedSource, decoder_of, records_of
from official_inputs.sources.record_set import RecordSet


def nonempty_records(source: IndexedSource) -> RecordSet:
    if not len(source):
        raise DataError(f"{source!r} is empty, so there is nothing to give. Check the files.")
    return records_of(source)


def opened(reader: Reader, caches: Caches | None) -> Reader:
    """`reader`, or with `caches`, the one that keeps its records in memory."""
    return caches.get(reader, lambda: CachedReader(reader)) if caches else reader


class IndexedFeed(Feed):
    def __init__(self, source: IndexedSource, settings: Settings) -> None:
        self._whole = records = nonempty_records(source)
        if (count := settings.num_examples) is not None:
            if count > len(records):
                raise ValueError(
                    f"num_examples={count} is more than the source's {len(records)} records. "
                    "Lower it, or leave it out to use them all."
                )
            records = records.head(count)
        self._schedule = settings.schedule(len(records))
        self._reader = reader_for(records, settings.order_seed)
        self._caches = Caches() if settings.cache else None
        self.decoder, self.num_steps = decoder_of(source), self._schedule.num_steps
        self.is_endless = self.num_steps is None

    def open(self, host: Host) -> Batches:
        reader = opened(self._reader, self._caches)
        return Cutter(reader, self._schedule, host, lambda: self._last_row).batches

    @functools.cached_property
    def _last_row(self) -> tuple[int, bytes]:
        end = self._schedule.rows_per_pass
        (number,) = self._reader.numbers_at(range(end - 1, end))
        return number, self._reader.records.record(number)

    def sample(self) -> Sequence[bytes]:
        return self._whole.sample

    def num_examples(self) -> int:
        return self._schedule.num_examples

    def steps_per_epoch(self) -> int:
        if not self._schedule.steps_per_epoch:
            raise ValueError(
                f"remainder='drop' leaves no step in an epoch of {self.num_examples()} examples. "
                "Use a smaller batch, or remainder='partial'."
            )
        return self._schedule.steps_per_epoch

    def records_at(self, step: int) -> list[tuple[str, int]]:
        return self._reader.records.locate(self._reader.numbers_at(self._schedule.positions(step)))

    def facts(self) -> dict[str, Any]:
        records, schedule = self._reader.records, self._schedule
        return {
            "records": records.digest,
            "num_examples": len(records),
            "block_bytes": None if self._reader.order.seed is None else records.block_bytes,
            "steps in each pass": None if schedule.training else schedule.steps_per_pass,
        }
