"""Which record stands at each place of an epoch. Part of the stored order format.

An epoch lays the blocks end to end in a new order, which makes the *tape*, and deals the tape to lanes.
Places go round the lanes, and each lane is shuffled within its windows. A record's *depth* is how far
along its lane it lies. With `seed=None` nothing is shuffled, and the order is that of the files.
"""

import abc
import dataclasses

import numpy as np
import tensorflow as tf

from official_inputs.order.geometry import Lanes
from official_inputs.order.hashing import Purpose, derive, permute, root_key


def even_start(part: tf.Tensor, total: tf.Tensor | int, parts: int) -> tf.Tensor:
    """Where `part` begins when `total` things are cut into `parts`, the longer ones first."""
    return part * (total // parts) + tf.minimum(part, total % parts)


@dataclasses.dataclass(frozen=True, eq=False)
class Order(abc.ABC):
    """Maps the places of an epoch to record numbers, with no state."""

    lanes: Lanes
    seed: int | None

    def numbers(self, epoch: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        """The record at each of `places`, an int64 vector, in `epoch`, an int64 scalar."""
        if self.seed is None:
            return places
        return self.records_in_lanes(epoch, *self.lanes_and_depths(epoch, places))

    def lanes_and_depths(self, epoch: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lanes = self.lanes
        lane, turn = places % lanes.count, places // lanes.count
        if self.seed is None or lanes.window == 1:
            return lane, turn
        window = tf.minimum(turn // lanes.window, lanes.rounds - 1)
        first = window * lanes.window
        lane_size = (lanes.size - lane + lanes.count - 1) // lanes.count
        size = tf.where(window == lanes.rounds - 1, lane_size - first, lanes.window)
        key = derive(root_key(self.seed, Purpose.WINDOWS), epoch, window * lanes.count + lane)
        return lane, first + permute(turn - first, size, key)

    @abc.abstractmethod
    def records_in_lanes(self, epoch: tf.Tensor, lane: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
        """The number of the record at each depth of each lane."""

    def _blocks_at(self, epoch: tf.Tensor, slots: tf.Tensor, num_blocks: int) -> tf.Tensor:
        if self.seed is None:
            return slots
        return permute(slots, num_blocks, derive(root_key(self.seed, Purpose.BLOCKS), epoch))


@dataclasses.dataclass(frozen=True, eq=False)
class ShortBlockOrder(Order):
    """Blocks of `block_records` neighbouring numbers. A lane is made of whole blocks."""

    block_records: int

    def records_in_lanes(self, epoch: tf.Tensor, lane: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
        size, count, block = self.lanes.size, self.lanes.count, self.block_records
        whole_blocks = size // block
        if whole_blocks == 0:
            return depth
        # What doesn't make a whole block for every lane is shared out, and joins the last windows.
        body = whole_blocks // count * block
        in_rest = count * body + even_start(lane, size - count * body, count) + depth - body
        tape = tf.where(depth < body, lane * body + depth, in_rest)
        # The one short block stays at the end of the tape, where it shifts no other.
        slots, slot_of = tf.unique(tape // block)
        moved = self._blocks_at(epoch, tf.minimum(slots, whole_blocks - 1), whole_blocks)
        return tf.gather(tf.where(slots < whole_blocks, moved, slots), slot_of) * block + tape % block


@dataclasses.dataclass(frozen=True, eq=False)
class LongBlockOrder(Order):
    """Blocks of any length, which begin at `block_starts`. A lane is one stretch of the tape."""

    block_starts: np.ndarray  # Ends with the number of records.

    def tape(self, epoch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The blocks in this epoch's order, and where each begins on the tape, and the last one ends."""
        num_blocks = len(self.block_starts) - 1
        blocks = self._blocks_at(epoch, tf.range(num_blocks, dtype=tf.int64), num_blocks)
        return blocks, tf.pad(tf.cumsum(tf.gather(np.diff(self.block_starts), blocks)), [[1, 0]])

    def lane_start(self, lane: tf.Tensor) -> tf.Tensor:
        return even_start(lane, self.lanes.size, self.lanes.count)

    def records_in_lanes(self, epoch: tf.Tensor, lane: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
        return self.records_on_tape(*self.tape(epoch), lane, depth)

    def records_on_tape(
        self, blocks: tf.Tensor, tape_starts: tf.Tensor, lane: tf.Tensor, depth: tf.Tensor
    ) -> tf.Tensor:
        tape = self.lane_start(lane) + depth
        slot = tf.searchsorted(tape_starts, tape, side="right") - 1
        return tf.gather(self.block_starts, tf.gather(blocks, slot)) + tape - tf.gather(tape_starts, slot)
