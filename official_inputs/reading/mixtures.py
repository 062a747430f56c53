"""Merges the rows of several readers."""

import dataclasses
import itertools
from collections.abc import Sequence

import tensorflow as tf

from official_inputs.order.hosts import Share
from official_inputs.order.mixing import Mixing
from official_inputs.reading.reader import Reader, Rows

_CHUNK_POSITIONS = 4096


@dataclasses.dataclass(frozen=True)
class _SourceShare(Share):
    """A share of the mixture, in the positions of one of its sources."""

    mixed: Share
    mixing: Mixing
    source: int

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return self.mixed.takes(self.mixing.mixed_position(self.source, positions))


def mixed_rows(readers: Sequence[Reader], mixing: Mixing, share: Share, batch_size: int) -> tf.data.Dataset:
    """Batches of the `Rows` of an endless share. Record numbers run on from one source to the next."""

    def records_of(source: int, first_number: int) -> tf.data.Dataset:
        start, stop = mixing.own_position(source, share.start), mixing.own_position(source, share.stop)
        rows = readers[source].rows(_SourceShare(share.host, start, stop, share, mixing, source))
        return rows.map(lambda rows: (rows.numbers + first_number, rows.records)).unbatch()

    first_numbers = itertools.accumulate((len(reader.records) for reader in readers[:-1]), initial=0)
    sources = list(itertools.starmap(records_of, enumerate(first_numbers)))
    chunk_starts = tf.data.Dataset.range(share.start, share.stop, _CHUNK_POSITIONS)
    positions = chunk_starts.map(lambda start: share.between(start, start + _CHUNK_POSITIONS))
    merged = tf.data.Dataset.choose_from_datasets(sources, positions.map(mixing.source_at).unbatch())
    columns = (
        positions.rebatch(batch_size, drop_remainder=True),
        merged.batch(batch_size, drop_remainder=True),
    )
    return tf.data.Dataset.zip(columns).map(lambda positions, rest: Rows(positions, *rest))
