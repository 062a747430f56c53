"""Which record stands at each place of an epoch. All of it, constants too, is the stored order format.

An epoch lays the blocks end to end in a new order, which makes the *tape*, and deals the tape to lanes.
Places go round the lanes, and each lane is shuffled within its windows. A record's *depth* is how far
along its lane it lies. With `seed=None` nothing is shuffled, and the order is that of the files.
"""

import abc
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.order.hashing import Purpose, derive, permute, root_key

ORDER_VERSION = 1

# A seek costs as much as reading about 100 small records, or 64 KiB of large ones.
LOCAL_BLOCK_BYTES = 64 * 2**10
LOCAL_BLOCK_RECORDS = 128
# What TensorFlow fetches from object storage for each seek.
REMOTE_BLOCK_BYTES = 64 * 2**20
# The graph holds 8 bytes for each block.
MAX_BLOCKS = 2**21

# The records that are being shuffled at one time, over all hosts.
POOL_BYTES = 128 * 2**20
POOL_RECORDS = 768 * 4 * LOCAL_BLOCK_RECORDS
WINDOW_BLOCKS = 4
# Multiples of the usual host counts: a host that divides the lanes reads only what it uses.
LANE_COUNTS = (768, 384, 192, 96, 48)
# With long blocks each lane keeps a file open, which on object storage holds 64 MiB.
MAX_OPEN_LANES = 64


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@dataclasses.dataclass(frozen=True)
class Lanes:
    """How an epoch of `size` records is dealt: place `q` comes from lane `q % count`.

    A lane is shuffled within each of its `rounds` windows. All are `window` records long but the last,
    which takes what is left. A round is one window of every lane.
    """

    size: int
    count: int
    window: int
    rounds: int

    @classmethod
    def even(cls, size: int, count: int, window: int) -> "Lanes":
        """Lanes whose last window is no longer than the others."""
        window = min(window, ceil_div(size, count))
        return cls(size, count, window, ceil_div(size, count * window))


@dataclasses.dataclass(frozen=True)
class Extent:
    """All that the sizes of lanes and windows depend on. `total_bytes` includes the records' framing."""

    records: int
    total_bytes: int
    block_bytes: int

    def records_in(self, num_bytes: int) -> int:
        return max(1, num_bytes * self.records // self.total_bytes)

    @property
    def min_block_bytes(self) -> int:
        return ceil_div(self.total_bytes, MAX_BLOCKS)

    @property
    def block_records(self) -> int:
        return max(self.records_in(self.block_bytes), ceil_div(self.records, MAX_BLOCKS))

    @property
    def pool_records(self) -> int:
        return min(POOL_RECORDS, self.records_in(POOL_BYTES))

    @property
    def has_long_blocks(self) -> bool:
        """Whether too few whole blocks fit in the pool, so that a lane has to keep its file open."""
        return self.block_records > max(1, self.pool_records // LANE_COUNTS[-1])

    def short_block_lanes(self) -> Lanes:
        """Lanes whose windows are whole short blocks."""
        block = self.block_records
        if block == 1:  # The permutation of the blocks is a perfect shuffle already.
            return Lanes.even(self.records, 1, 1)
        count = next(count for count in LANE_COUNTS if count * block <= self.pool_records)
        lane_blocks = self.records // (count * block)
        if lane_blocks == 0:  # Everything fits in the pool.
            return Lanes.even(self.records, 1, self.records)
        window_blocks = min(WINDOW_BLOCKS, self.pool_records // (count * block))
        return Lanes(self.records, count, window_blocks * block, ceil_div(lane_blocks, window_blocks))

    def long_block_lanes(self, num_blocks: int) -> Lanes:
        """Lanes that run through long blocks. Each starts inside one, so there are no more than blocks."""
        if self.records <= self.pool_records:
            return Lanes.even(self.records, 1, self.records)
        count = min(MAX_OPEN_LANES, 2 ** (num_blocks.bit_length() - 1))
        return Lanes.even(self.records, count, max(1, self.pool_records // count))


def default_block_bytes(records: int, total_bytes: int, *, remote: bool) -> int:
    if remote:
        return REMOTE_BLOCK_BYTES
    if records == 0:
        return LOCAL_BLOCK_BYTES
    return min(LOCAL_BLOCK_BYTES, ceil_div(LOCAL_BLOCK_RECORDS * total_bytes, records))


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
        if self.seed is None or (not tf.is_tensor(lanes.window) and lanes.window == 1):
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

    def facts(self) -> dict[str, Any]:
        """What it goes by, beside the seed, the records and their blocks."""
        return {}

    def _blocks_at(self, epoch: tf.Tensor, slots: tf.Tensor, num_blocks: tf.Tensor) -> tf.Tensor:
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
        if not tf.is_tensor(whole_blocks) and whole_blocks == 0:
            return depth
        if not any(map(tf.is_tensor, (count, block))) and count == block == 1:  # The same, in fewer ops.
            return self._blocks_at(epoch, depth, tf.convert_to_tensor(size, tf.int64))
        # What doesn't make a whole block for every lane is shared out, and joins the last windows.
        body = whole_blocks // count * block
        in_rest = count * body + even_start(lane, size - count * body, count) + depth - body
        tape = tf.where(depth < body, lane * body + depth, in_rest)
        # The one short block stays at the end of the tape, where it shifts no other.
        slots, slot_of = tf.unique(tape // block)
        shuffled = tf.maximum(tf.convert_to_tensor(whole_blocks, tf.int64), 1)
        moved = self._blocks_at(epoch, tf.minimum(slots, shuffled - 1), shuffled)
        return tf.gather(tf.where(slots < whole_blocks, moved, slots), slot_of) * block + tape % block


@dataclasses.dataclass(frozen=True, eq=False)
class LongBlockOrder(Order):
    """Blocks of any length, which begin at `block_starts`. A lane is one unbroken part of the tape."""

    block_starts: np.ndarray  # Ends with the number of records.

    def tape(self, epoch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The blocks in this epoch's order, and where each begins on the tape, and the last one ends."""
        starts = tf.convert_to_tensor(self.block_starts)
        num_blocks = tf.size(starts, tf.int64) - 1
        blocks = self._blocks_at(epoch, tf.range(num_blocks, dtype=tf.int64), num_blocks)
        return blocks, tf.pad(tf.cumsum(tf.gather(starts[1:] - starts[:-1], blocks)), [[1, 0]])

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
