"""Reading where seeks are dear (object storage, compressed files): each lane keeps a file open."""

import numpy as np
import tensorflow as tf

from official_inputs.files.index import refuse_changed
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.ops.checks import rarely
from official_inputs.ops.datasets import ending_empty
from official_inputs.order.shuffles import Lanes, LongBlockOrder, ceil_div
from official_inputs.order.steps import Run, Share
from official_inputs.reading.reader import BlockReader, Rows
from official_inputs.reading.segments import MAX_BUFFER_BYTES, Piece, Segments, salvage, until_failure

# In file order the window is ours to choose, and a short one brings the first batch sooner.
_UNSHUFFLED_WINDOW_BYTES = 4 * 2**20


class LongBlockReader(BlockReader):
    """Reads a window from each lane in turn. A block is one segment, so that it costs one fetch."""

    order: LongBlockOrder

    def __init__(self, records: RecordSet, run: Run) -> None:
        super().__init__(records, run)
        extent = records.extent
        self._block_bytes = max(extent.block_bytes, extent.min_block_bytes)
        self.segments = Segments.of(records, f"runs of {self._block_bytes} bytes", self._block_beginnings)
        starts = self.segments.starts.numpy()
        self._chunk = extent.records_in(_UNSHUFFLED_WINDOW_BYTES)
        lanes = (
            Lanes.even(len(records), 1, self._chunk)
            if run.seed is None
            else extent.long_block_lanes(len(starts) - 1)
        )
        self._chunk = min(self._chunk, lanes.window)
        self.order = LongBlockOrder(lanes, run.seed, starts)

    def _block_beginnings(self, part: Part) -> np.ndarray:
        if part.file.compression:  # It can only be entered by decompressing all that comes before.
            return np.zeros(1, np.int64)
        cuts = np.array(part.file.cuts(range(part.ordinals[0], part.ordinals[-1] + 1), self._block_bytes))
        return (
            cuts - part.ordinals.start
            if isinstance(part.ordinals, range)
            else np.unique(np.searchsorted(part.ordinals, cuts))
        )

    def read(self, share: Share) -> tf.data.Dataset:
        refuse_changed(part.file for part in self.records.parts)
        size = len(self.records)
        stop = tf.where(share.start < share.stop, (share.stop - 1) // size + 1, 0)
        epochs = tf.data.Dataset.range(share.start // size, stop)
        return epochs.flat_map(lambda epoch: self._epoch(epoch, share)).prefetch(1)

    def _epoch(self, epoch: tf.Tensor, share: Share) -> tf.data.Dataset:
        lanes, origin = self.order.lanes, epoch * len(self.records)
        low, high = tf.maximum(share.start - origin, 0), tf.minimum(share.stop - origin, lanes.size)
        round_size = lanes.count * lanes.window
        first_round, stop_round = low // round_size, (high - 1) // round_size + 1

        every_lane = tf.range(lanes.count, dtype=tf.int64)
        is_open = share.may_take(origin + every_lane, lanes.count)
        open_lanes = tf.boolean_mask(every_lane, is_open)
        num_open = tf.size(open_lanes, tf.int64)
        open_before = tf.cumsum(tf.cast(is_open, tf.int64), exclusive=True)
        blocks, tape_starts = self.order.tape(epoch)

        def windows(lane: tf.Tensor) -> tf.data.Dataset:
            origin = self.order.lane_start(lane)
            stop = tf.minimum(origin + stop_round * lanes.window, self.order.lane_start(lane + 1))
            chunks = self._tape(blocks, tape_starts, origin + first_round * lanes.window, stop)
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

        rounds = tf.data.Dataset.from_tensor_slices(open_lanes).interleave(
            windows, cycle_length=num_open, num_parallel_calls=num_open, deterministic=True
        )
        return rounds.batch(num_open).enumerate(first_round).map(pick)

    def _tape(
        self, blocks: tf.Tensor, tape_starts: tf.Tensor, start: tf.Tensor, stop: tf.Tensor
    ) -> tf.data.Dataset:
        """The records from `start` to `stop` of the tape, in chunks."""
        first, last = tf.unstack(tf.searchsorted(tape_starts, [start, stop - 1], side="right") - 1)

        def piece(slot: tf.Tensor) -> tf.data.Dataset:
            segment = blocks[slot]
            shift = self.segments.start(segment) - tape_starts[slot]
            low, high = tf.maximum(tape_starts[slot], start), tf.minimum(tape_starts[slot + 1], stop)
            return self._piece(segment, shift + low, shift + high)

        slots = tf.range(first, tf.where(start < stop, last + 1, first))
        return tf.data.Dataset.from_tensor_slices(slots).flat_map(piece)

    def _piece(self, segment: tf.Tensor, start: tf.Tensor, stop: tf.Tensor) -> tf.data.Dataset:
        """The records of `segment` that are numbered from `start` to `stop`, in chunks."""
        segments, chunk = self.segments, self._chunk
        first_ordinal, stop_ordinal = (
            segments.ordinal(segment, start),
            segments.ordinal(segment, stop - 1) + 1,
        )
        wanted = segments.ordinal(segment, tf.range(start, stop)) if segments.has_gaps else None

        offset, compression, origin = (
            segments.offset(segment),
            segments.compression(segment),
            segments.ordinal(segment, segments.start(segment)),
        )
        buffer = tf.minimum(segments.end(segment) - offset, MAX_BUFFER_BYTES)
        piece = Piece(segments.path(segment)[None], offset[None], stop_ordinal - first_ordinal, buffer)

        def keep_wanted(ordinal: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
            count, first, cells = (
                tf.minimum(stop_ordinal - ordinal, chunk),
                start + ordinal - first_ordinal,
                None,
            )
            if wanted is not None:
                low, high = tf.unstack(tf.searchsorted(wanted, [ordinal, ordinal + chunk], out_type=tf.int64))
                first, cells = start + low, wanted[low:high] - ordinal

            def pick(records: tf.Tensor) -> tf.Tensor:
                return records if cells is None else tf.gather(records, cells)

            def read_again() -> tf.Tensor:
                alone = Piece(*(column[None] for column in piece._replace(num_records=count)))
                records = pick(salvage(alone, compression, ordinal - origin))
                numbers = first + tf.range(tf.size(records, tf.int64))
                return records if self.run.skips else segments.unless_lost(records, records, numbers)

            return tf.cond(tf.size(found, tf.int64) == count, lambda: pick(found), rarely(read_again))

        num_chunks = ceil_div(stop_ordinal - first_ordinal, chunk)
        records = piece.open(compression).skip(first_ordinal - origin).take(piece.num_records)
        chunks = until_failure(records.batch(chunk), num_chunks)
        chunks = ending_empty(chunks.map(lambda _, found: found), num_chunks)
        return tf.data.Dataset.zip(tf.data.Dataset.range(first_ordinal, stop_ordinal, chunk), chunks).map(
            keep_wanted
        )
