"""The sizes of blocks, lanes and windows. Every constant here is part of the stored order format."""

import dataclasses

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
# A streamed lane keeps a file open, which on object storage holds 64 MiB.
MAX_STREAMED_LANES = 64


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
    """All that the geometry depends on: how many records, their bytes with framing, and the block size."""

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
        """Whether too few whole blocks fit in the pool, so that lanes have to be streamed."""
        return self.block_records > max(1, self.pool_records // LANE_COUNTS[-1])

    def block_lanes(self) -> Lanes:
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

    def streamed_lanes(self, num_blocks: int) -> Lanes:
        """Lanes that run through long blocks. Each starts inside one, so there are no more than blocks."""
        if self.records <= self.pool_records:
            return Lanes.even(self.records, 1, self.records)
        count = min(MAX_STREAMED_LANES, 2 ** (num_blocks.bit_length() - 1))
        return Lanes.even(self.records, count, max(1, self.pool_records // count))


def default_block_bytes(records: int, total_bytes: int, *, remote: bool) -> int:
    if remote:
        return REMOTE_BLOCK_BYTES
    if records == 0:
        return LOCAL_BLOCK_BYTES
    return min(LOCAL_BLOCK_BYTES, ceil_div(LOCAL_BLOCK_RECORDS * total_bytes, records))
