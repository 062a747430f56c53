"""Records that a run leaves out from some step on, and the fillers that take their rows."""

import bisect
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Location, Records, first_numbers, locate_rows
from official_inputs.ops.checks import asserted, rarely
from official_inputs.order.hashing import Purpose, derive
from official_inputs.order.steps import ENDLESS, Count
from official_inputs.reading.around import ReaderAround
from official_inputs.reading.reader import PADDING, Reader, ReadShare, Rows
from official_inputs.reading.segments import LOST

# How many records of a source stand in. Part of the stored order format.
_FILLERS, _FILLER_BYTES, _RUNS_IF_SEEKS_ARE_DEAR = 1024, 32 * 2**20, 8
_NEVER = ENDLESS + 2**61
_DAMAGED = " is damaged. Copy the file again, or add the record to those that the run is without."


class Exclusions:
    """The records that are left out, and for each source that has one, some others in memory.

    Args:
        record_sets: The sources' records. Rows' numbers run on from one set to the next.
        since: For the number of each record that is left out, the first step and position without it.
        takes_numbers: Whether rows need no records.
    """

    def __init__(
        self, record_sets: Sequence[Records], since: Mapping[int, tuple[int, int]], takes_numbers: bool
    ) -> None:
        self.record_sets, firsts = record_sets, first_numbers(record_sets)
        owners = {bisect.bisect(firsts, number) - 1 for number in since}
        pools = [
            _fillers_of(each, takes_numbers) if slot in owners else {}
            for slot, each in enumerate(record_sets)
        ]
        for slot in owners:
            if all(firsts[slot] + number in since for number in pools[slot]):
                raise ValueError(
                    "`without` leaves out all the records that could take their rows. To drop a whole "
                    "source, give it the weight 0 in a Mix."
                )
        fillers = {first + n: record for first, pool in zip(firsts, pools) for n, record in pool.items()}  # noqa: B905
        numbers = sorted(since)
        lasting = next(number for number in fillers if number not in since)
        with tf.init_scope():
            self._numbers = tf.constant([*numbers, _NEVER], tf.int64)
            self._since = tf.constant([*map(since.get, numbers), (_NEVER, _NEVER)], tf.int64)
            self._firsts = tf.constant(firsts, tf.int64)
            self._edges = tf.constant([0, *itertools.accumulate(map(len, pools))], tf.int64)
            self._fillers = Rows(0, tf.constant(list(fillers), tf.int64), tf.constant(list(fillers.values())))
            self.padding = Rows(
                tf.constant([PADDING], tf.int64),
                tf.constant([lasting], tf.int64),
                tf.constant([fillers[lasting]]),
            )

    def since(self, numbers: tf.Tensor) -> list[tf.Tensor]:
        """For each record, the first step and the first position without it. Most lie beyond any run."""
        slots = tf.searchsorted(self._numbers, numbers)
        slots = tf.where(tf.gather(self._numbers, slots) == numbers, slots, tf.size(self._numbers) - 1)
        return tf.unstack(tf.gather(self._since, slots), axis=1)

    def filled(self, positions: tf.Tensor, numbers: tf.Tensor, records: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """`numbers` and `records`, with a filler of its own source in the place of each that is left out."""
        rows = tf.where(self.since(numbers)[1] <= positions)

        def fill() -> tuple[tf.Tensor, ...]:
            at, owners = tf.gather_nd(positions, rows), tf.gather_nd(numbers, rows)
            owners = tf.searchsorted(self._firsts, owners, side="right") - 1
            low, high = tf.gather(self._edges, owners), tf.gather(self._edges, owners + 1)

            def drawn(turn: tf.Tensor) -> tf.Tensor:
                return low + derive(int(Purpose.FILLERS), at, turn) % (high - low)

            def is_out(slots: tf.Tensor) -> tf.Tensor:
                return self.since(tf.gather(self._fillers.numbers, slots))[1] <= at

            _, slots = tf.while_loop(
                lambda _, slots: tf.reduce_any(is_out(slots)),
                lambda turn, slots: (turn + 1, tf.where(is_out(slots), drawn(turn), slots)),
                (tf.ones([], tf.int64), drawn(tf.zeros([], tf.int64))),
            )
            return tuple(
                tf.tensor_scatter_nd_update(own, rows, tf.gather(others, slots))
                for own, others in [(numbers, self._fillers.numbers), (records, self._fillers.records)]
            )

        return tf.cond(tf.size(rows) > 0, rarely(fill), lambda: (numbers, records))


def _fillers_of(records: Records, takes_numbers: bool) -> dict[int, bytes]:
    """Sound records from all over the set, by the numbers that rows carry."""
    size, extent = len(records), records.extent
    count = min(size, _FILLERS, max(extent.records_in(_FILLER_BYTES), _RUNS_IF_SEEKS_ARE_DEAR))
    runs = _RUNS_IF_SEEKS_ARE_DEAR if records.compressed_paths or extent.has_long_blocks else count
    run, slot = np.divmod(np.arange(count), max(count // runs, 1))
    numbers = np.unique(np.minimum(run * size // runs + slot, size - 1))
    places = numbers if records.places is None else records.places[numbers]
    found = enumerate([b""] * len(numbers)) if takes_numbers else records.take(numbers).undamaged()
    return {int(places[slot]): record for slot, record in found}


class ReaderWithout(ReaderAround):
    """Gives the rows of `inner`, with fillers for those that are left out.

    `inner` skips, since a record that is left out may be damaged. Unless the run `skips` too, any other
    damage raises here.

    Args:
        first_step, first_position: Those of the run at which `inner` begins.
        fills: False for a `Bucket`, which finds fillers of the right length by `left_out_from`.
    """

    def __init__(
        self,
        inner: Reader,
        exclusions: Exclusions,
        first_step: Count,
        first_position: Count,
        *,
        skips: bool,
        fills: bool,
    ) -> None:
        super().__init__(inner)
        self._exclusions, self._skips, self._fills = exclusions, skips, fills
        self._first_step, self._first_position = first_step, first_position

    def left_out_from(self, numbers: tf.Tensor) -> tf.Tensor:
        return self._exclusions.since(numbers)[0] - self._first_step

    def open_shares(self) -> ReadShare:
        read = self._inner.open_shares()
        return lambda share: read(share).map(self._without)

    def _without(self, rows: Rows) -> Rows:
        if self._fills:
            numbers, records = self._exclusions.filled(rows.positions, rows.numbers, rows.records)
            partners = tuple(
                self._exclusions.filled(rows.positions, *pair[::-1])[::-1] for pair in rows.partners
            )
            rows = rows._replace(numbers=numbers, records=records, partners=partners)
        if self._skips:
            return rows
        lost = tf.where((rows.records == LOST) & (self._exclusions.since(rows.numbers)[0] == _NEVER))[:, 0]

        def refuse() -> tf.Tensor:
            return asserted(rows.numbers, False, [self.names(rows.at(lost[:1]))[0], _DAMAGED])

        return rows._replace(numbers=tf.cond(tf.size(lost) > 0, rarely(refuse), lambda: rows.numbers))

    @property
    def filler(self) -> Rows:
        padding = self._exclusions.padding
        return padding._replace(
            partners=tuple((padding.records, padding.numbers) for _ in self._inner.filler.partners)
        )

    def locate(self, positions: range) -> list[Location]:
        record_sets = self._exclusions.record_sets
        located = self._inner.locate(positions)
        numbers = [found[0] for found in numbers_of(record_sets, located)]
        at = tf.range(positions.start, positions.stop, dtype=tf.int64) + self._first_position
        filled, _ = self._exclusions.filled(at, tf.constant(numbers, tf.int64), tf.zeros_like(at, tf.string))
        return locate_rows(record_sets, filled.numpy())


def numbers_of(record_sets: Sequence[Records], locations: Sequence[Location]) -> list[list[int]]:
    """For each location, the numbers that its record has in the rows: one for each set that holds it."""
    found: list[list[int]] = [[] for _ in locations]
    for first, records in zip(first_numbers(record_sets), record_sets, strict=True):
        for own, number in zip(found, records.numbers_of(locations), strict=True):
            if number is not None:
                own.append(first + number)
    return found
