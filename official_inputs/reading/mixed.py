"""Reading a mixture: a reader for each source, and their rows merged."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import refuse_changed
from official_inputs.files.record_set import Records, first_numbers
from official_inputs.order.mixing import Mixing, shares_of
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host, RotatingShare, Run, Share
from official_inputs.reading.alike import AlikeReaders, grouped
from official_inputs.reading.reader import NUM_SPARES, BlockReader, Reader, ReadShare, Rows, kept

_CHUNK_POSITIONS = 4096
_RECORD_SPEC = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.string)
# To read ahead takes a thread, and memory for a stretch. In a larger mixture no source does.
_MOST_READING_AHEAD = 8


@dataclasses.dataclass(frozen=True)
class _SourceShare(Share):
    """A share of the mixture, in the positions of one of its sources."""

    mixed: Share
    mixing: Mixing
    source: tf.Tensor
    offset: tf.Tensor  # The source's position at the mixture's start.

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return self.mixed.takes(self.mixing.mixed_position(self.source, positions - self.offset))


# From a source's reader, its share, and all its records if it caches, to its rows.
_Read = Callable[[BlockReader, Share, Any], tf.data.Dataset]


def _records_in(reader: BlockReader, share: Share, cached: tf.Tensor | None) -> tf.data.Dataset:
    return reader.read(share) if cached is None else reader.read_from_memory(share, cached)


def _numbers_in(reader: BlockReader, share: Share, _: None) -> tf.data.Dataset:
    return reader.numbers_in(share).map(
        lambda rows: rows._replace(records=tf.zeros_like(rows.numbers, tf.string))
    )


class MixedReader(Reader):
    """Merges the rows of a reader for each source of a weight above 0. Those of one kind share a graph."""

    def __init__(
        self, run: Run, readers: list[BlockReader], weights: Sequence[float], record_sets: Sequence[Records]
    ) -> None:
        super().__init__(run)
        self._readers, self._weights, self._record_sets = readers, weights, record_sets
        self._shares = shares_of([weight for weight in weights if weight])
        self._mixing, self._offsets = Mixing(self._shares), np.zeros(len(readers), np.int64)
        self._first_numbers = np.array(first_numbers(record_sets), np.int64)[np.flatnonzero(weights)]
        for reader in readers:
            reader.reads_ahead = len(readers) <= _MOST_READING_AHEAD
        self.schedule = run.schedule(sum(reader.schedule.num_examples for reader in readers))
        self.has_several_records = readers[0].has_several_records

    def with_readers(self, readers: list[BlockReader]) -> "MixedReader":
        return MixedReader(self.run, readers, self._weights, self._record_sets)

    def placed(self, mixing: Mixing, offsets: np.ndarray | tf.Tensor) -> "MixedReader":
        """The same sources by another `mixing`, each from its position in `offsets` on."""
        other = copy.copy(self)
        other._mixing, other._offsets = mixing, offsets
        return other

    def of_sources(self) -> list[BlockReader]:
        return self._readers

    @functools.cached_property
    def _groups(self) -> list[AlikeReaders]:
        return grouped(self._readers)

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        return RotatingShare(host, start, stop, self.run.batch_size)

    def open_shares(self) -> ReadShare:
        """The result also takes a `placed` copy, and then reads as that does."""
        refuse_changed(index for each in self._readers if not each.run.caches for index in each.indexes())
        slots = [self._slots(group) for group in self._groups]
        return lambda share, placed=self: placed._merged(share, slots, _records_in)  # type: ignore[misc]

    def numbers_in(self, share: Share) -> tf.data.Dataset:
        return self._merged(share, [group.slots() for group in self._groups], _numbers_in).map(
            lambda rows: rows._replace(records=())
        )

    def record_sets(self) -> list[Records]:
        return list(self._record_sets)

    def _merged(self, share: Share, slots: list[tf.data.Dataset], read: _Read) -> tf.data.Dataset:
        size = ceil_div(self.run.batch_size, share.host.replicas)
        chunk_starts = tf.data.Dataset.range(share.start, share.stop, _CHUNK_POSITIONS)
        positions = chunk_starts.map(lambda low: share.between(low, low + _CHUNK_POSITIONS))

        def merged(*datasets: tf.Tensor) -> tf.data.Dataset:
            sources: dict[int, tf.Tensor] = {}
            for group, own in zip(self._groups, datasets, strict=True):
                sources.update(zip(group.numbers, tf.unstack(own), strict=True))
            return tf.data.Dataset.choose_from_datasets(
                [tf.data.experimental.from_variant(sources[n], _RECORD_SPEC) for n in sorted(sources)],
                positions.map(self._mixing.source_at).unbatch(),
            )

        # Datasets that one op has made share their functions, which an iterator then sets up once.
        datasets = [
            own.map(functools.partial(self._records_of, read, group, share)).batch(len(group.numbers), True)
            for group, own in zip(self._groups, slots, strict=True)
        ]
        records = tf.data.Dataset.zip(tuple(datasets)).flat_map(merged)
        columns = positions.rebatch(size, drop_remainder=True), records.batch(size, drop_remainder=True)
        return tf.data.Dataset.zip(columns).map(lambda positions, rest: Rows(positions, *rest))

    def _slots(self, group: AlikeReaders) -> tf.data.Dataset:
        """The group's slots. If its readers cache, each comes with all its reader's records."""

        def load() -> tf.data.Dataset:
            refuse_changed(index for number in group.numbers for index in self._readers[number].indexes())
            records = group.slots().flat_map(lambda slot: group.at(slot)[1].all_records())
            return kept(records, len(group.numbers))

        return self.cached(group, load).enumerate() if group.first.run.caches else group.slots()

    def _records_of(
        self, read: _Read, group: AlikeReaders, share: Share, slot: tf.Tensor, cached: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The variant of a dataset that has one source's numbers and records in `share`."""
        (source, reader), mixing = group.at(slot), self._mixing
        offset, first = tf.gather(self._offsets, source), self._first(source)
        start, stop = tf.unstack(offset + mixing.own_position(source, tf.stack([share.start, share.stop])))
        own = _SourceShare(share.host, start, stop, share, mixing, source, offset)
        records = read(reader, own, cached).map(lambda rows: (rows.numbers + first, rows.records)).unbatch()
        return tf.data.experimental.to_variant(records)

    def _first(self, source: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._first_numbers, source)

    def indexes(self) -> list[FileIndex]:
        return [index for reader in self._readers for index in reader.indexes()]

    def spares(self) -> Rows:
        found = [reader.spares(ceil_div(NUM_SPARES, len(self._readers))) for reader in self._readers]
        numbers = tf.concat([rows.numbers + n for rows, n in zip(found, self._first_numbers, strict=True)], 0)
        return Rows(numbers, numbers, tf.concat([rows.records for rows in found], 0))

    def names(self, rows: Rows) -> tf.Tensor:
        sources = tf.searchsorted(self._first_numbers, rows.numbers, side="right", out_type=tf.int64) - 1

        def named(group: AlikeReaders, slot: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            source, reader = group.at(slot)
            places = tf.where(sources == source)
            numbers = tf.gather_nd(rows.numbers, places) - self._first(source)
            return places, reader.names(Rows(numbers, numbers, ()))

        found = [group.slots().map(functools.partial(named, group)).unbatch() for group in self._groups]
        joined = functools.reduce(tf.data.Dataset.concatenate, found).batch(rows.size())
        return tf.tensor_scatter_nd_update(
            tf.zeros_like(rows.numbers, tf.string), *joined.get_single_element()
        )

    def locate(self, positions: range) -> list[tuple[str, int]]:
        ends = tf.constant([positions.start, positions.stop], tf.int64)
        located = [
            iter(
                reader.locate(range(*self._mixing.own_position(source, ends).numpy() + self._offsets[source]))
            )
            for source, reader in enumerate(self._readers)
        ]
        if self.has_several_records:
            return list(itertools.chain(*located))
        return [next(located[source]) for source in self._mixing.source_at(tf.range(*ends)).numpy()]

    def facts(self) -> dict[str, Any]:
        own = [{"block_bytes": each.records.block_bytes} | each.order_facts() for each in self._readers]
        return {
            "records": [reader.records.digest for reader in self._readers],
            "num_examples": [len(reader.records) for reader in self._readers],
            **{name: [each.get(name) for each in own] for facts in own for name in facts},
            "weights": self._shares,
        }

    def check_has_epochs(self) -> None:
        raise ValueError(
            "A Mix has no steps_per_epoch, since each source has epochs of its own. Choose a number of "
            "steps, such as fn.num_examples // fn.global_batch_size."
        )
