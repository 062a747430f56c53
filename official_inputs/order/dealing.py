"""The pieces of documents in each packed row of an epoch. Part of the stored order format."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.packing import BestFit, Joined, LengthClasses
from official_inputs.order.shuffles import Lanes, ShortBlockOrder


class Pieces(NamedTuple):
    """Each field has a value for each piece. `rows` ascends, and says which of some rows it lies in."""

    rows: tf.Tensor
    documents: tf.Tensor
    starts: tf.Tensor  # Within the document.
    lengths: tf.Tensor

    def at(self, slots: tf.Tensor) -> "Pieces":
        return Pieces._make(tf.gather(column, slots) for column in self)


def as_tensors(plan: Any) -> Any:
    """A plan whose tables every pipeline shares, and doesn't copy into its graph."""
    with tf.init_scope():
        return tf.nest.map_structure(lambda x: tf.constant(x) if isinstance(x, np.ndarray) else x, plan)


@dataclasses.dataclass(frozen=True, eq=False)
class PackedOrder(ShortBlockOrder):
    """A perfect shuffle of a plan's rows. Its `numbers` are those of rows."""

    plan: BestFit | Joined
    lengths: tf.Tensor  # Of the documents.
    row_length: int

    @classmethod
    def of(
        cls, plan: BestFit | Joined, rows: int, lengths: tf.Tensor, row_length: int, seed: int | None
    ) -> "PackedOrder":
        return cls(Lanes.even(rows, 1, 1), seed, 1, plan, lengths, row_length)

    def pieces(self, epoch: tf.Tensor, places: tf.Tensor) -> Pieces:
        rows = self.numbers(epoch, places)
        if isinstance(self.plan, Joined):
            return self._joined(self.plan, epoch, rows)
        return self._fitted(self.plan, epoch, rows)

    def _dealt(
        self, pieces: LengthClasses, epoch: tf.Tensor, classes: tf.Tensor, ranks: tf.Tensor
    ) -> tf.Tensor:
        """The document that has each rank of each class in `epoch`."""
        firsts = tf.gather(pieces.edges, classes)
        if self.seed is not None:
            key = derive(root_key(self.seed, Purpose.DOCUMENTS), epoch, tf.gather(pieces.sizes, classes))
            ranks = permute(ranks, tf.gather(pieces.edges, classes + 1) - firsts, key)
        return tf.cast(tf.gather(pieces.members, firsts + ranks), tf.int64)

    def _fitted(self, plan: BestFit, epoch: tf.Tensor, rows: tf.Tensor) -> Pieces:
        is_whole = rows < plan.long_edges[-1]
        whole, shared = tf.where(is_whole)[:, 0], tf.where(~is_whole)[:, 0]
        owners = _slots(plan.long_edges, tf.gather(rows, whole))
        starts = (tf.gather(rows, whole) - tf.gather(plan.long_edges, owners)) * self.row_length
        cut = Pieces(
            whole, tf.gather(plan.long_documents, owners), starts, tf.zeros_like(whole) + self.row_length
        )

        groups = _slots(plan.group_rows, tf.gather(rows, shared))
        of_row, entries = _ranges(
            tf.gather(plan.group_entries, groups), tf.gather(plan.group_entries, groups + 1)
        )
        copies = tf.gather(plan.copies, entries)
        within = tf.gather(tf.gather(rows, shared) - tf.gather(plan.group_rows, groups), of_row)
        firsts = tf.gather(plan.ranks, entries) + within * copies
        of_entry, ranks = _ranges(firsts, firsts + copies)
        classes = tf.gather(tf.gather(plan.classes, entries), of_entry)
        documents = self._dealt(plan.pieces, epoch, classes, ranks)
        lengths = tf.gather(plan.pieces.sizes, classes)
        starts = tf.cast(tf.gather(self.lengths, documents), tf.int64) - lengths
        rests = Pieces(tf.gather(shared, tf.gather(of_row, of_entry)), documents, starts, lengths)

        both = Pieces._make(tf.concat(pair, 0) for pair in zip(cut, rests, strict=True))
        # A whole row's piece moves up behind those of the rows before it. Sorting would take longer.
        places = [
            tf.range(tf.size(a, tf.int64)) + tf.searchsorted(b, a, out_type=tf.int64)
            for a, b in [(whole, rests.rows), (rests.rows, whole)]
        ]
        return both.at(tf.math.invert_permutation(tf.concat(places, 0)))

    def _joined(self, plan: Joined, epoch: tf.Tensor, rows: tf.Tensor) -> Pieces:
        lows = rows * self.row_length
        highs = tf.minimum(lows + self.row_length, plan.starts[-1])
        of_row, planned = _ranges(_slots(plan.starts, lows), _slots(plan.starts, highs - 1) + 1)
        has_tokens = tf.where(tf.gather(self.lengths, planned) > 0)[:, 0]
        of_row, planned = tf.gather(of_row, has_tokens), tf.gather(planned, has_tokens)
        origins, slots = tf.gather(plan.starts, planned), tf.cast(tf.gather(plan.slots, planned), tf.int64)
        starts = tf.maximum(origins, tf.gather(lows, of_row))
        stops = tf.minimum(tf.gather(plan.starts, planned + 1), tf.gather(highs, of_row))
        classes = _slots(plan.pieces.edges, slots)
        documents = self._dealt(plan.pieces, epoch, classes, slots - tf.gather(plan.pieces.edges, classes))
        return Pieces(of_row, documents, starts - origins, stops - starts)


def _slots(edges: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(edges, values, side="right", out_type=tf.int64) - 1


def _ranges(starts: tf.Tensor, stops: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """For all ranges end to end: which each value is of, and the values."""
    splits, values = tf.raw_ops.RaggedRange(starts=starts, limits=stops, deltas=tf.ones([], tf.int64))
    return _slots(splits, tf.range(tf.size(values, tf.int64))), values
