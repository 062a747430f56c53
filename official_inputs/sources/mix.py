"""Several sources in fixed proportions."""

import dataclasses
import functools
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.files.finding import Files
from official_inputs.files.index import FileIndex, refuse_changed
from official_inputs.files.record_set import Records
from official_inputs.info.data_info import DataInfo, difference, merged, with_classes
from official_inputs.order.hashing import Purpose, derive, root_key
from official_inputs.order.mixing import Mixing
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host, RotatingShare, Run, Share
from official_inputs.reading.alike import AlikeReaders, grouped
from official_inputs.reading.reader import NUM_SPARES, BlockReader, Reader, ReadShare, Rows, kept
from official_inputs.sources import Source
from official_inputs.sources.balanced import Balanced
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords

_CHUNK_POSITIONS = 4096
# For the parser, in all and of each source. It looks at each, which in a large mixture would delay the start.
_SAMPLED_RECORDS, _FEWEST_SAMPLED = 1600, 16
_RECORD_SPEC = tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.string)
# To read ahead takes a thread, and memory for a stretch. In a larger mixture no source does.
_MOST_READING_AHEAD = 8


class Mix(Source):
    """Indexed sources in fixed proportions, for endless training.

    The weights hold over every step, not only on average. With two sources, any range of positions is within
    one example of the weights; with up to 4 sources within two, and with up to 8 within three.

    A mixture has no epochs of the whole, and so no `steps_per_epoch`. Each source gives every example once in
    each of its own epochs, on any topology and after a resume. `num_examples` is the sum over the sources,
    and `record_id` runs on from one source to the next.

    Each source holds the records that it is shuffling, which take up to 128 MiB. So a mixture suits hundreds
    of small sources, or tens of large ones. For classes use `source.balanced`, which can also be a source of
    a mixture.

    A label has one meaning in the whole mixture. `Images` and `Converted` sources that number their classes
    differently are mapped by name, unless you gave them their classes, and `info.class_names` has the result.
    Any other difference between the sources' `info` is an error.

    Args:
        sources: Pairs of a source, or anything that `TFRecords` takes, and its weight. Only the weights'
            ratios matter.
    """

    def __init__(self, sources: Iterable[tuple[IndexedSource | Balanced | Files, float]]) -> None:
        pairs = list(sources) if isinstance(sources, Iterable) else []
        if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError(
                f"Mix takes a list of pairs, such as [(first, 3), (second, 1)], not {sources!r}."
            )
        for source, weight in pairs:
            if not isinstance(weight, numbers.Real) or not 0 < weight < math.inf:
                raise ValueError(f"The weight of {source!r} is {weight!r}, but must be a number above 0.")
            if not isinstance(source, IndexedSource | Balanced | os.PathLike | Iterable):
                raise ValueError(
                    f"Mix takes indexed sources, such as TFRecords or Tfds, and {source!r} is none."
                )
        self.sources, self._info = _with_common_ids(
            [each if isinstance(each, IndexedSource | Balanced) else TFRecords(each) for each, _ in pairs]
        )
        self.weights = tuple(float(weight) for _, weight in pairs)
        self._record_sets = [records for each in self.sources for records in each._record_sets]
        self._originals = {copy: path for each in self.sources for copy, path in each._originals.items()}
        self._is_split_by_content = any(each._is_split_by_content for each in self.sources)
        # Record numbers run on from one source to the next.
        self._first_numbers = list(itertools.accumulate(map(len, self.sources[:-1]), initial=0))
        if any(each._decoder for each in self.sources):
            self._decoder = self._decode

    @property
    def info(self) -> DataInfo:
        """What its sources have in common, with the classes of all."""
        return self._info

    def _sample(self) -> list[bytes]:
        count = max(_SAMPLED_RECORDS // len(self.sources), _FEWEST_SAMPLED)
        return [record for records in self._record_sets for record in records.sample[:count]]

    def _like(self, info: DataInfo) -> "Mix":
        sources = [each._like(info) if difference(info, each.info) else each for each in self.sources]
        return Mix(zip(sources, self.weights, strict=True))

    def _open(self, run: Run) -> Reader:
        if not run.training or run.epochs or run.limit:
            raise ValueError(
                "A Mix has no epochs of the whole, so it is for endless training: use Mode.TRAIN, and leave "
                "epochs and num_examples unset. Evaluate each source by itself."
            )
        return _MixReader(self, run)

    @tf.autograph.experimental.do_not_convert
    def _decode(self, record: tf.Tensor, record_id: tf.Tensor) -> Any:
        branches = [functools.partial(each._decoder or tf.identity, record) for each in self.sources]
        firsts = tf.constant(self._first_numbers, tf.int64)
        try:
            return tf.switch_case(tf.searchsorted(firsts, record_id[None], side="right")[0] - 1, branches)
        except (AssertionError, TypeError, ValueError) as error:
            raise ValueError(
                "The sources of this Mix decode to different structures or types, so no one function can "
                "take them all. Use as_supervised=True on each, or an oi.Parser for serialized records."
            ) from error

    def __repr__(self) -> str:
        return f"Mix({list(zip(self.sources, self.weights, strict=True))})"


def _with_common_ids(
    sources: list[IndexedSource | Balanced],
) -> tuple[tuple[IndexedSource | Balanced, ...], DataInfo]:
    """The sources with one meaning for each id, and their info. Those whose ids are fixed set the others'."""
    seen: list[tuple[str, DataInfo]] = [(repr(each), each.info) for each in sources if not each._reopen]
    info = merged(seen)
    for number, source in enumerate(sources):
        if not source._reopen:
            continue
        if difference(info, source.info):
            known, taken = info.class_names, set(info.class_names.values())
            new = [name for name in source.info.class_names.values() if name not in taken]
            names = known | dict(enumerate(new, max(known, default=-1) + 1))
            source = sources[number] = source._like(with_classes(info, names) if new else info)
        seen.append((repr(source), source.info))
        info = merged(seen)
    return tuple(sources), info


@dataclasses.dataclass(frozen=True)
class _SourceShare(Share):
    """A share of the mixture, in the positions of one of its sources."""

    mixed: Share
    mixing: Mixing
    source: tf.Tensor

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return self.mixed.takes(self.mixing.mixed_position(self.source, positions))


# From a source's reader, its share, and all its records if it caches, to its rows.
_Read = Callable[[BlockReader, Share, Any], tf.data.Dataset]


def _records_in(reader: BlockReader, share: Share, cached: tf.Tensor | None) -> tf.data.Dataset:
    return reader.read(share) if cached is None else reader.read_from_memory(share, cached)


def _numbers_in(reader: BlockReader, share: Share, _: None) -> tf.data.Dataset:
    return reader.numbers_in(share).map(
        lambda rows: rows._replace(records=tf.zeros_like(rows.numbers, tf.string))
    )


class _MixReader(Reader):
    """Merges the rows of a reader for each source. Readers of one kind share a graph."""

    def __init__(self, mix: Mix, run: Run) -> None:
        super().__init__(run)
        self._mixing, self._first_numbers = Mixing(mix.weights), np.array(mix._first_numbers, np.int64)
        self._readers = [
            source._open(dataclasses.replace(run, seed=seed))
            for source, seed in zip(mix.sources, _source_seeds(run.seed, len(mix.sources)), strict=True)
        ]
        for reader in self._readers:
            reader.reads_ahead = len(self._readers) <= _MOST_READING_AHEAD
        self.schedule = run.schedule(sum(map(len, mix.sources)))

    @functools.cached_property
    def _groups(self) -> list[AlikeReaders]:
        return grouped(self._readers)

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        return RotatingShare(host, start, stop, self.run.batch_size)

    def open_shares(self) -> ReadShare:
        refuse_changed(index for each in self._readers if not each.run.caches for index in each.indexes())
        slots = [self._slots(group) for group in self._groups]

        return lambda share: self._merged(share, slots, _records_in)

    def numbers_in(self, share: Share) -> tf.data.Dataset:
        return self._merged(share, [group.slots() for group in self._groups], _numbers_in).map(
            lambda rows: rows._replace(records=())
        )

    def record_sets(self) -> list[Records]:
        return [reader.records for reader in self._readers]

    def _merged(self, share: Share, slots: list[tf.data.Dataset], read: _Read) -> tf.data.Dataset:
        size = self.run.batch_size // share.host.replicas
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
        start, stop = tf.unstack(mixing.own_position(source, tf.stack([share.start, share.stop])))
        own, first = _SourceShare(share.host, start, stop, share, mixing, source), self._first(source)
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
            iter(reader.locate(range(*self._mixing.own_position(source, ends).numpy())))
            for source, reader in enumerate(self._readers)
        ]
        return [next(located[source]) for source in self._mixing.source_at(tf.range(*ends)).numpy()]

    def facts(self) -> dict[str, Any]:
        own = [{"block_bytes": each.records.block_bytes} | each.order.facts() for each in self._readers]
        return {
            "records": [reader.records.digest for reader in self._readers],
            "num_examples": [len(reader.records) for reader in self._readers],
            **{name: [each.get(name) for each in own] for facts in own for name in facts},
            "weights": self._mixing.signature(),
        }

    def check_has_epochs(self) -> None:
        raise ValueError(
            "A Mix has no steps_per_epoch, since each source has epochs of its own. Choose a number of "
            "steps, such as fn.num_examples // fn.global_batch_size."
        )


def _source_seeds(seed: int | None, count: int) -> list[int | None]:
    if seed is None:
        return [None] * count
    with tf.init_scope():
        return derive(root_key(seed, Purpose.SOURCES), tf.range(count, dtype=tf.int64)).numpy().tolist()
