"""Readers for augmentation that takes a record several times, or several records for one example."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Share, ShiftedShare
from official_inputs.reading.around import ReaderAround
from official_inputs.reading.reader import Reader, ReadShare, Rows

# Partners come from epochs so far ahead that no run gets there. Part of the stored order format.
_EPOCHS_AHEAD = 2**20


def with_extra_rows(reader: Reader, repeats: int, partners: int) -> Reader:
    """`reader` with each record `repeats` times in a row, and with `partners` other records in each row."""
    if partners:
        reader = _WithPartners(reader, partners, "Mosaic")
    return _Repeating(reader, repeats, "repeated_augment") if repeats > 1 else reader


class _Wrapper(ReaderAround):
    def __init__(self, inner: Reader, count: int, purpose: str) -> None:
        inner.counted(purpose)
        super().__init__(inner)
        self._count = count


@dataclasses.dataclass(frozen=True)
class _MappedShare(Share):
    """Takes a position if `outer` takes any of those that it stands for, which are along the last axis."""

    outer: Share
    outer_positions: Callable[[tf.Tensor], tf.Tensor]

    def takes(self, positions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any(self.outer.takes(self.outer_positions(positions)), -1)


class _Repeating(_Wrapper):
    """Position `p` has the record of the inner position `p // count`, which makes an epoch longer."""

    def __init__(self, inner: Reader, count: int, purpose: str) -> None:
        super().__init__(inner, count, purpose)
        self.schedule = self.run.schedule(inner.counted(purpose).num_examples * count)

    def open_shares(self) -> ReadShare:
        read_once, count = self._inner.open_shares(), self._count

        def copies(positions: tf.Tensor) -> tf.Tensor:
            return positions[..., None] * count + tf.range(count, dtype=tf.int64)

        def read(share: Share) -> tf.data.Dataset:
            def repeated(rows: Rows) -> Rows:
                positions = copies(rows.positions)
                slots = tf.where(
                    share.takes(positions) & (share.start <= positions) & (positions < share.stop)
                )
                return rows.at(slots[:, 0])._replace(positions=tf.gather_nd(positions, slots))

            once = _MappedShare(share.host, share.start // count, ceil_div(share.stop, count), share, copies)
            return read_once(once).map(repeated).filter(lambda rows: rows.size() > 0)

        return read

    def locate(self, positions: range) -> list[tuple[str, int]]:
        first = positions.start // self._count
        found = self._inner.locate(range(first, ceil_div(positions.stop, self._count)))
        return [found[position // self._count - first] for position in positions]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"repeated_augment": self._count}


class _WithPartners(_Wrapper):
    """A row's partners are the records at fixed distances from its position, whichever host has it."""

    def open_shares(self) -> ReadShare:
        read_alone, size = self._inner.open_shares(), self.counted("Mosaic").num_examples
        # The part of an epoch keeps partners apart where all epochs have the same order.
        distance = _EPOCHS_AHEAD * size + max(size // (self._count + 1), 1)

        def once_cached(share: Share) -> tf.data.Dataset:
            # Iterators that start before a cache is full would each load, and hold, all the records.
            return tf.data.Dataset.range(1).flat_map(lambda _: read_alone(share))

        def read(share: Share) -> tf.data.Dataset:
            shifts = [distance * (number + 1) for number in range(self._count)]
            shares = [ShiftedShare.of(share, shift) for shift in shifts]
            rows = self.run.batch_size // share.host.replicas
            own, others = read_alone(share), map(once_cached if self.run.caches else read_alone, shares)
            return tf.data.Dataset.zip(*(each.rebatch(rows) for each in (own, *others))).map(_joined)

        return read

    @property
    def filler(self) -> Rows:
        return _joined(*[self._inner.filler] * (self._count + 1))

    def spares(self) -> Rows:
        return _joined(*[self._inner.spares()] * (self._count + 1))


def _joined(own: Rows, *others: Rows) -> Rows:
    return own._replace(partners=tuple((rows.records, rows.numbers) for rows in others))
