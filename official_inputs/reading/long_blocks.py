"""Reading where seeks are dear (object storage, compressed files): each lane keeps a file open."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Part, RecordSet
from official_inputs.files.storage import is_remote
from official_inputs.ops.checks import rarely
from official_inputs.ops.datasets import Box
from official_inputs.order import shuffles
from official_inputs.order.shuffles import Lanes, LongBlockOrder
from official_inputs.order.steps import Run, Share
from official_inputs.reading.reader import BlockReader, RecordFileReader, Rows
from official_inputs.reading.recovery import read_through, read_whole
from official_inputs.reading.segments import LOST, MAX_BUFFER_BYTES, Block, Segments

# In file order the window is ours to choose, and a short one brings the first batch sooner.
_UNSHUFFLED_WINDOW_BYTES = 4 * 2**20
# A block that two lanes share is fetched once and held for the epoch, or else fetched by each. With few lanes
# all are held. With more, only as many as keep what is fetched twice below this part of the data.
_FEW_LANES = 16
_FETCHED_TWICE = 0.35

# `read_through`, for a segment and two indexes in it.
_ReadSegment = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.data.Dataset]


class LongBlockReader(RecordFileReader):
    """Reads a window from each lane in turn. A block is one segment, so that it costs one fetch."""

    order: LongBlockOrder
    graph_inputs = (*RecordFileReader.graph_inputs, "_chunk", "_most_held", "_is_on_gcs")

    def __init__(self, records: RecordSet, run: Run) -> None:
        super().__init__(records, run)
        extent, self._is_on_gcs = records.extent, bool(records.is_on_gcs)
        self._block_bytes = max(extent.block_bytes, extent.min_block_bytes)
        if run.seed is None and records.is_on_gcs:  # The order is the same, and a seek fetches this much.
            self._block_bytes = max(self._block_bytes, shuffles.REMOTE_BLOCK_BYTES)
        self.segments = Segments.of(records, f"runs of {self._block_bytes} bytes", self._block_beginnings)
        starts = self.segments.starts.numpy()
        self._chunk = extent.records_in(_UNSHUFFLED_WINDOW_BYTES)
        if run.seed is None:
            lanes = Lanes.even(len(records), 1, self._chunk)
        else:
            lanes = extent.long_block_lanes(len(starts) - 1)
        self._chunk = min(self._chunk, lanes.window)
        self.order = LongBlockOrder(lanes, run.seed, starts)
        self._most_held = self._blocks_to_hold(lanes.count) or None

    def _blocks_to_hold(self, lanes: int) -> int:
        largest = int(np.max(self.segments.ends.numpy() - self.segments.offsets.numpy()))
        if largest > shuffles.REMOTE_BLOCK_BYTES or not is_remote(self.records.parts[0].file.path):
            return 0
        spared = 0 if lanes <= _FEW_LANES else int(_FETCHED_TWICE * self.records.extent.total_bytes / largest)
        return max(0, lanes - 1 - spared)

    def _reopened(self, run: Run) -> BlockReader:
        return LongBlockReader(self.records, run)

    def _block_beginnings(self, part: Part) -> np.ndarray:
        if part.file.compression:  # It can only be entered by decompressing all that comes before.
            return np.zeros(1, np.int64)
        cuts = np.array(part.file.cuts(range(part.ordinals[0], part.ordinals[-1] + 1), self._block_bytes))
        if isinstance(part.ordinals, range):
            return cuts - part.ordinals.start
        return np.unique(np.searchsorted(part.ordinals, cuts))

    def read(self, share: Share) -> tf.data.Dataset:
        size = self._size
        stop = tf.where(share.start < share.stop, (share.stop - 1) // size + 1, 0)
        epochs = tf.data.Dataset.range(share.start // size, stop)
        return self._ahead(epochs.flat_map(lambda epoch: self._epoch(epoch, share)))

    def _epoch(self, epoch: tf.Tensor, share: Share) -> tf.data.Dataset:
        lanes, origin = self.order.lanes, epoch * self._size
        low, high = tf.maximum(share.start - origin, 0), tf.minimum(share.stop - origin, lanes.size)
        low = self._checked(low, origin + low)
        round_size = lanes.count * lanes.window
        first_round, stop_round = low // round_size, (high - 1) // round_size + 1

        every_lane = tf.range(lanes.count, dtype=tf.int64)
        is_open = share.may_take(origin + every_lane, lanes.count)
        open_lanes = tf.boolean_mask(every_lane, is_open)
        num_open = tf.size(open_lanes, tf.int64)
        open_before = tf.cumsum(tf.cast(is_open, tf.int64), exclusive=True)
        blocks, tape_starts = self.order.tape(epoch)
        origins = self.order.lane_start(open_lanes)
        starts = origins + first_round * lanes.window
        stops = tf.minimum(origins + stop_round * lanes.window, self.order.lane_start(open_lanes + 1))
        firsts = tf.searchsorted(tape_starts, starts, side="right") - 1
        lasts = tf.where(starts < stops, tf.searchsorted(tape_starts, stops - 1, side="right"), firsts) - 1
        shared = tf.gather(
            blocks, tf.boolean_mask(firsts[1:], (lasts[:-1] == firsts[1:]) & (lasts >= firsts)[1:])
        )
        most = self._most_held
        records_of = self._read if most is None else self._holding(tf.unique(shared).y[:most])

        def windows(start: tf.Tensor, stop: tf.Tensor, first: tf.Tensor, last: tf.Tensor) -> tf.data.Dataset:
            """The tape from `start` to `stop`, which lies in the blocks from `first` to `last`."""

            def piece(slot: tf.Tensor) -> tf.data.Dataset:
                segment = blocks[slot]
                shift = self.segments.start(segment) - tape_starts[slot]
                low, high = tf.maximum(tape_starts[slot], start), tf.minimum(tape_starts[slot + 1], stop)
                return self._piece(records_of, segment, shift + low, shift + high)

            chunks = tf.data.Dataset.from_tensor_slices(tf.range(first, last + 1)).flat_map(piece)
            # Blanks fill the last window, so that the windows of a round stack.
            blanks = tf.data.Dataset.from_tensors(lanes.window).map(lambda size: tf.zeros([size], tf.string))
            return chunks.concatenate(blanks).rebatch(lanes.window).take(stop_round - first_round)

        def pick(number: tf.Tensor, pool: tf.Tensor) -> Rows:
            start, stop = tf.maximum(number * round_size, low), tf.minimum((number + 1) * round_size, high)
            positions = share.between(origin + start, origin + stop)
            lane, depth = self.order.lanes_and_depths(epoch, positions - origin)
            cells = tf.gather(open_before, lane) * lanes.window + depth % lanes.window
            numbers = self.order.records_on_tape(blocks, tape_starts, lane, depth)
            return Rows(positions, numbers, tf.gather(tf.reshape(pool, [-1]), cells))

        rounds = tf.data.Dataset.from_tensor_slices((starts, stops, firsts, lasts)).interleave(
            windows, cycle_length=num_open, num_parallel_calls=num_open, deterministic=True
        )
        return rounds.batch(num_open).enumerate(first_round).map(pick)

    def _block(self, segment: tf.Tensor) -> Block:
        offset, end = self.segments.offset(segment), self.segments.end(segment)
        # A bucket's client has a buffer of its own. Filling another past the end of that fetches 64 MiB more.
        buffer = tf.minimum(end - offset, 0 if self._is_on_gcs else MAX_BUFFER_BYTES)
        return self.segments.block(segment, offset, end, buffer)

    def _index_in(self, segment: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """How many records of the file lie between the start of `segment` and each of these."""
        ordinal = self.segments.ordinal
        return ordinal(segment, numbers) - ordinal(segment, self.segments.start(segment))

    def _read(self, segment: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        return read_through(self._block(segment), start, stop, tf.convert_to_tensor(self._chunk, tf.int64))

    def _holding(self, held: tf.Tensor) -> _ReadSegment:
        """Reads the segments `held` now. Gives a function like `_read` that takes those from memory."""
        box, count = Box(), tf.size(held, tf.int64)

        def load(segment: tf.Tensor) -> tf.Tensor:
            size = self._index_in(segment, self.segments.start(segment + 1) - 1) + 1
            return box.pack(read_whole(self._block(segment), size))

        loaded = tf.data.Dataset.from_tensor_slices(held).map(load, num_parallel_calls=_FEW_LANES)
        nothing = tf.data.Dataset.from_tensors(
            tf.raw_ops.OptionalFromValue(components=[tf.zeros([0], tf.string)])
        )
        boxes = loaded.concatenate(nothing).batch(count + 1).get_single_element()

        def read(segment: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
            slot = tf.argmax(tf.concat([held == segment, [True]], 0))
            records, cut = box.unpack(tf.gather(boxes, slot)), tf.where(slot < count, stop, start)
            from_memory = tf.data.Dataset.range(start, cut, self._chunk).map(
                lambda first: (
                    first,
                    tf.gather(records, tf.range(first, tf.minimum(first + self._chunk, cut))),
                )
            )
            return from_memory.concatenate(self._read(segment, cut, stop))

        return read

    def _piece(
        self, read: _ReadSegment, segment: tf.Tensor, start: tf.Tensor, stop: tf.Tensor
    ) -> tf.data.Dataset:
        """The records of `segment` that are numbered from `start` to `stop`, in chunks."""
        segments, first_index = self.segments, self._index_in(segment, start)
        wanted = self._index_in(segment, tf.range(start, stop)) if segments.has_gaps else None

        def keep_wanted(index: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
            first = start + index - first_index
            if wanted is not None:
                edges = [index, index + tf.size(records, tf.int64)]
                low, high = tf.unstack(tf.searchsorted(wanted, edges, out_type=tf.int64))
                first, records = start + low, tf.gather(records, wanted[low:high] - index)
            if self.run.skips:
                return records

            def named() -> tf.Tensor:
                return segments.unless_lost(records, records, first + tf.range(tf.size(records, tf.int64)))

            return tf.cond(tf.reduce_any(records == LOST), rarely(named), lambda: records)

        return read(segment, first_index, self._index_in(segment, stop - 1) + 1).map(keep_wanted)
