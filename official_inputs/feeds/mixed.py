"""A `Mix` of indexed sources."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.feeds.feed import NUM_SPARES, Batches, Feed
from official_inputs.feeds.indexed import as_rows, nonempty_records, opened, spare_records
from official_inputs.order.geometry import ceil_div
from official_inputs.order.hashing import Purpose, derive, root_key
from official_inputs.order.hosts import Host, RotatingShare
from official_inputs.order.mixing import Mixing
from official_inputs.order.steps import ENDLESS
from official_inputs.reading.caching import Caches
from official_inputs.reading.choose import reader_for
from official_inputs.reading.mixtures import mixed_rows
from official_inputs.reading.reader import Rows
from official_inputs.settings import Settings
from official_inputs.sources.file_index import FileIndex
from official_inputs.sources.indexed import decoder_of
from official_inputs.sources.mix import Mix


class MixedFeed(Feed):
    def __init__(self, mix: Mix, settings: Settings) -> None:
        if not settings.training or settings.epochs not in (None, math.inf) or settings.num_examples:
            raise ValueError(
                "A Mix has no epochs of the whole, so it is for endless training: use Mode.TRAIN, and leave "
                "epochs and num_examples unset. Evaluate each source by itself."
            )
        self._mixing, self._batch_size = Mixing(mix.weights), settings.global_batch_size
        self._caches = Caches() if settings.cache else None
        self._readers = [
            reader_for(
                nonempty_records(source), _source_seed(settings.order_seed, number), tolerant=settings.skips
            )
            for number, source in enumerate(mix.sources)
        ]
        self._ends = np.cumsum([len(reader.records) for reader in self._readers])
        self.schedule = settings.schedule(self.num_examples())
        self._decoders = [decoder_of(source) for source in mix.sources]
        self.decoder = self._decode if any(self._decoders) else None

    def open(self, host: Host) -> Batches:
        readers, size = [opened(reader, self._caches) for reader in self._readers], self._batch_size

        def batches(start_step: tf.Tensor) -> tf.data.Dataset:
            share = RotatingShare(host, start_step * size, tf.constant(ENDLESS, tf.int64), size)
            return mixed_rows(readers, self._mixing, share, size // host.replicas)

        return batches

    @tf.autograph.experimental.do_not_convert
    def _decode(self, record: tf.Tensor, record_id: tf.Tensor) -> Any:
        branches = [functools.partial(decode or tf.identity, record) for decode in self._decoders]
        try:
            return tf.switch_case(tf.searchsorted(self._ends, record_id[None], side="right")[0], branches)
        except (AssertionError, TypeError, ValueError) as error:
            raise ValueError(
                "The sources of this Mix decode to different structures or types, so no one function can "
                "take them all. Use as_supervised=True on each, or an oi.Parser for serialized records."
            ) from error

    def indexes(self) -> list[FileIndex]:
        return [part.file for reader in self._readers for part in reader.records.parts]

    def sample(self) -> Sequence[bytes]:
        return [record for reader in self._readers for record in reader.records.sample]

    def spares(self) -> Rows:
        found: dict[int, bytes] = {}
        count = ceil_div(NUM_SPARES, len(self._readers))
        for reader, end in zip(self._readers, self._ends, strict=True):
            first = end - len(reader.records)
            found |= {first + n: record for n, record in spare_records(reader.records, count).items()}
        return as_rows(found)

    def names(self, rows: Rows) -> tf.Tensor:
        names = tf.zeros_like(rows.numbers, tf.string)
        for reader, end in zip(self._readers, self._ends, strict=True):
            own = rows.numbers - (end - len(reader.records))
            names = tf.where(
                own >= 0, reader.runs.tables.names(tf.clip_by_value(own, 0, len(reader.records) - 1)), names
            )
        return names

    def num_examples(self) -> int:
        return int(self._ends[-1])

    def steps_per_epoch(self) -> int:
        raise ValueError(
            "A Mix has no steps_per_epoch, since each source has epochs of its own. Choose a number of "
            "steps, such as fn.num_examples // fn.global_batch_size."
        )

    def records_at(self, step: int) -> list[tuple[str, int]]:
        ends = tf.constant([step, step + 1], tf.int64) * self._batch_size
        located = []
        for source, reader in enumerate(self._readers):
            own_positions = range(*self._mixing.own_position(source, ends).numpy())
            located.append(iter(reader.records.locate(reader.numbers_at(own_positions))))
        return [next(located[source]) for source in self._mixing.source_at(tf.range(*ends)).numpy()]

    def facts(self) -> dict[str, Any]:
        sets = [reader.records for reader in self._readers]
        return {
            "records": [records.digest for records in sets],
            "num_examples": [len(records) for records in sets],
            "block_bytes": [records.block_bytes for records in sets],
            "weights": self._mixing.signature(),
        }


def _source_seed(seed: int | None, source: int) -> int | None:
    with tf.init_scope():
        return None if seed is None else int(derive(root_key(seed, Purpose.SOURCES), source))
