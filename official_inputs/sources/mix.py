"""Several sources in fixed proportions."""

import dataclasses
import functools
import itertools
import math
import numbers
import os
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from official_inputs.files.finding import Files
from official_inputs.files.index import FileIndex
from official_inputs.info.data_info import DataInfo, difference, merged, with_classes
from official_inputs.order.hashing import Purpose, derive, root_key
from official_inputs.order.mixing import Mixing
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host, RotatingShare, Run, Share
from official_inputs.reading.reader import NUM_SPARES, Reader, ReadShare, Rows
from official_inputs.sources import Source
from official_inputs.sources.balanced import Balanced
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords

_CHUNK_POSITIONS = 4096


class Mix(Source):
    """Indexed sources in fixed proportions, for endless training.

    The weights hold over every step, not only on average. With two sources, any range of positions is within
    one example of the weights; with up to 4 sources within two, and with up to 8 within three.

    A mixture has no epochs of the whole, and so no `steps_per_epoch`. Each source gives every example once in
    each of its own epochs, on any topology and after a resume. `num_examples` is the sum over the sources,
    and `record_id` runs on from one source to the next.

    Each source has a reader of its own, which adds about half a second to the start. So a mixture suits tens
    of sources, not thousands. For classes use `source.balanced`, which can also be a source of a mixture.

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
    source: int

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return self.mixed.takes(self.mixing.mixed_position(self.source, positions))


class _MixReader(Reader):
    """Merges the rows of a reader for each source."""

    def __init__(self, mix: Mix, run: Run) -> None:
        super().__init__(run)
        self._mixing, self._first_numbers = Mixing(mix.weights), mix._first_numbers
        self._readers = [
            source._open(dataclasses.replace(run, seed=_source_seed(run.seed, number)))
            for number, source in enumerate(mix.sources)
        ]
        self.schedule = run.schedule(sum(map(len, mix.sources)))

    def share(self, host: Host, start: tf.Tensor, stop: tf.Tensor) -> Share:
        return RotatingShare(host, start, stop, self.run.batch_size)

    def open_shares(self) -> ReadShare:
        reads, mixing = [reader.open_shares() for reader in self._readers], self._mixing

        def records_of(source: int, share: Share) -> tf.data.Dataset:
            start, stop = mixing.own_position(source, share.start), mixing.own_position(source, share.stop)
            rows = reads[source](_SourceShare(share.host, start, stop, share, mixing, source))
            return rows.map(lambda rows: (rows.numbers + self._first_numbers[source], rows.records)).unbatch()

        def read(share: Share) -> tf.data.Dataset:
            size = self.run.batch_size // share.host.replicas
            chunk_starts = tf.data.Dataset.range(share.start, share.stop, _CHUNK_POSITIONS)
            positions = chunk_starts.map(lambda low: share.between(low, low + _CHUNK_POSITIONS))
            sources = [records_of(source, share) for source in range(len(reads))]
            merged = tf.data.Dataset.choose_from_datasets(sources, positions.map(mixing.source_at).unbatch())
            columns = positions.rebatch(size, drop_remainder=True), merged.batch(size, drop_remainder=True)
            return tf.data.Dataset.zip(columns).map(lambda positions, rest: Rows(positions, *rest))

        return read

    def indexes(self) -> list[FileIndex]:
        return [index for reader in self._readers for index in reader.indexes()]

    def spares(self) -> Rows:
        found = [reader.spares(ceil_div(NUM_SPARES, len(self._readers))) for reader in self._readers]
        numbers = tf.concat([rows.numbers + n for rows, n in zip(found, self._first_numbers, strict=True)], 0)
        return Rows(numbers, numbers, tf.concat([rows.records for rows in found], 0))

    def names(self, rows: Rows) -> tf.Tensor:
        names = tf.zeros_like(rows.numbers, tf.string)
        for reader, first in zip(self._readers, self._first_numbers, strict=True):
            own = rows._replace(numbers=tf.clip_by_value(rows.numbers - first, 0, len(reader.records) - 1))
            names = tf.where(rows.numbers >= first, reader.names(own), names)
        return names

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


def _source_seed(seed: int | None, source: int) -> int | None:
    with tf.init_scope():
        return None if seed is None else int(derive(root_key(seed, Purpose.SOURCES), source))
