"""Reading documents into packed rows. Each row becomes a record, as the converters would have packed it."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.index import FileIndex
from official_inputs.files.record_set import Location
from official_inputs.ops import token_lists
from official_inputs.ops.checks import asserted, rarely
from official_inputs.ops.examples import example_with
from official_inputs.order.dealing import PackedOrder, Pieces
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Run, Share
from official_inputs.reading.reader import NUM_SPARES, PADDING, BlockReader, Rows
from official_inputs.reading.segments import LOST
from official_inputs.tokens.text_records import LENGTHS, default_of

_STRETCH_TOKENS, _STRETCH_BYTES = 2**19, 2**25
_CHANGED = " no longer has as many tokens as when the source was made. Make it anew."


class RowForm(NamedTuple):
    """What a packed row holds.

    Attributes:
        key: That of the token ids.
        others: The features that run alongside them, with their raw types.
        constants: A serialized example with the features that all rows have.
    """

    key: str
    others: Mapping[str, tf.DType]
    constants: bytes


class Carry(NamedTuple):
    """An epoch that ends after a change to longer rows: `together` rows make one, from the row `first` on."""

    together: int = 1
    first: int = 0


NO_CARRY = Carry()


class PackedReader(BlockReader):
    """Its positions are rows. A row's number is that of its first document, or of a damaged one."""

    order: PackedOrder
    graph_inputs = (
        *BlockReader.graph_inputs,
        "_documents",
        "_assemble",
        "_carry",
        "_left_out",
        "_stretch_rows",
        "_is_carried",
    )
    has_several_records = True

    def __init__(
        self,
        documents: BlockReader,
        order: PackedOrder,
        form: RowForm,
        carry: Carry,
        facts: Mapping[str, Any],
    ) -> None:
        super().__init__(documents.records, documents.run)
        self.order, self.schedule = order, documents.run.schedule(order.lanes.size)
        self._documents, self._carry, self._facts, self._caches = documents, carry, facts, documents._caches
        self._assemble = _assembler(form.key, tuple(form.others.items()), form.constants)
        self._is_carried = carry != NO_CARRY
        self._left_out: tf.Tensor | None = None
        # A piece of a long document takes reading all of it.
        extent, sizes = documents.records.extent, order.lengths.numpy().astype(np.float64)
        row_bytes = (
            extent.total_bytes * (sizes @ np.ceil(sizes / order.row_length)) / sizes.sum() / self._size
        )
        self._stretch_rows = max(int(min(_STRETCH_TOKENS / order.row_length, _STRETCH_BYTES / row_bytes)), 1)

    def without(self, locations: Sequence[Location]) -> "PackedReader":
        numbers = sorted(number for number in self.records.numbers_of(locations) if number is not None)
        other = copy.copy(self)
        with tf.init_scope():
            other._left_out = tf.constant([*numbers, len(self.records)], tf.int64) if numbers else None
        return other

    def _pieces(self, positions: tf.Tensor) -> Pieces:
        """Those of the rows at `positions`, which lie in one epoch."""
        epoch, places = positions[0] // self._size, positions % self._size
        if not self._is_carried:
            pieces = self.order.pieces(epoch, places)
        else:
            together, first = self._carry
            planned = (self._size - (self._size - places) * together)[:, None] + tf.range(
                together, dtype=tf.int64
            )
            slots = tf.where(planned >= first)
            pieces = self.order.pieces(epoch, tf.gather_nd(planned, slots))
            pieces = pieces._replace(rows=tf.gather(slots[:, 0], pieces.rows))
        if self._left_out is None:
            return pieces
        nearest = tf.gather(self._left_out, tf.searchsorted(self._left_out, pieces.documents))
        return pieces.at(tf.where(nearest != pieces.documents)[:, 0])

    def _rows(self, positions: tf.Tensor, pieces: Pieces, records: tf.Tensor) -> Rows:
        count = tf.size(positions, tf.int64)
        edges = tf.searchsorted(pieces.rows, tf.range(count + 1), out_type=tf.int64)
        numbers = tf.gather(tf.pad(pieces.documents, [[0, 1]]), edges[:-1])
        is_lost = records == LOST
        records, found = self._assemble(
            tf.where(is_lost, "", records) if self.run.skips else records, pieces, edges
        )
        odd = tf.where(found != tf.cast(tf.gather(self.order.lengths, pieces.documents), tf.int64))[:, 0]

        def with_losses() -> tuple[tf.Tensor, tf.Tensor]:
            rows, documents = tf.gather(pieces.rows, odd)[:, None], tf.gather(pieces.documents, odd)
            name = self.names(Rows((), documents[:1], ()))[0]
            lost = asserted(tf.fill(tf.shape(odd), LOST), self.run.skips, [name, _CHANGED])
            return tf.tensor_scatter_nd_update(numbers, rows, documents), tf.tensor_scatter_nd_update(
                records, rows, lost
            )

        return Rows(positions, *tf.cond(tf.size(odd) > 0, rarely(with_losses), lambda: (numbers, records)))

    def _read(self, share: Share, records_at: Callable[[tf.Tensor], tf.Tensor]) -> tf.data.Dataset:
        def read_stretch(_: tf.Tensor, positions: tf.Tensor) -> Rows:
            pieces = self._pieces(positions)
            return self._rows(positions, pieces, records_at(pieces.documents))

        length = self._stretch_rows * share.host.count
        stretches = self._stretches(share, length, ceil_div(self._size, length))
        return stretches.map(read_stretch, num_parallel_calls=2 if self.reads_ahead else None)

    def read(self, share: Share) -> tf.data.Dataset:
        return self._read(share, functools.partial(self._documents.records_at, host=share.host))

    def _picked(self, share: Share, count: int, records_at: Callable[[tf.Tensor], Any]) -> tf.data.Dataset:
        return self._read(share, records_at)

    def _reopened(self, run: Run) -> BlockReader:
        return self._documents._reopened(run)

    @property
    def _stretch_in_memory(self) -> int:
        return self._stretch_rows

    def all_records(self) -> tf.data.Dataset:
        return self._documents.all_records()

    def first_rows(self, count: int) -> Rows:
        """Read with no graph. A damaged document is left for the run to name."""
        with tf.init_scope():
            positions = tf.range(min(count, self._size), dtype=tf.int64)
            pieces = self.order.pieces(tf.zeros([], tf.int64), positions)
            distinct, slots = np.unique(pieces.documents, return_inverse=True)
            found = dict(self.records.take(distinct).undamaged())
            pieces = pieces.at(np.flatnonzero([slot in found for slot in slots]))
            records = tf.constant([found[slot] for slot in slots if slot in found], tf.string)
            return self._rows(positions, pieces, records)

    def spares(self, count: int = NUM_SPARES) -> Rows:
        return self.first_rows(min(count, self._stretch_rows))

    @functools.cached_property
    def filler(self) -> Rows:
        """A row with no token, so that nothing counts twice."""
        with tf.init_scope():
            none = tf.zeros([0], tf.int64)
            return self._rows(
                tf.constant([PADDING], tf.int64), Pieces(none, none, none, none), tf.zeros([0], tf.string)
            )

    def names(self, rows: Rows) -> tf.Tensor:
        return self._documents.names(rows)

    def indexes(self) -> list[FileIndex]:
        return self._documents.indexes()

    def locate(self, positions: range) -> list[Location]:
        every = np.array(positions, np.int64)
        with tf.init_scope():
            by_epoch = (every[every // self._size == epoch] for epoch in np.unique(every // self._size))
            found = [self._pieces(tf.constant(own)).documents.numpy() for own in by_epoch]
        return self.records.locate(np.concatenate([np.zeros(0, np.int64), *found]))

    def order_facts(self) -> dict[str, Any]:
        return {"num_examples": self._size, "block_bytes": None, **self._facts}


@functools.cache
def _assembler(
    key: str, alongside: tuple[tuple[str, tf.DType], ...], constants: bytes
) -> Callable[..., tuple[tf.Tensor, tf.Tensor]]:
    """A traced function from each piece's record to each row's, and to the tokens that each record has."""
    others = dict(alongside)
    features = token_lists.features_of(key, token_lists.ID_TYPES)
    for name, dtype in others.items():
        features |= token_lists.features_of(name, [dtype])
    numbers = tf.TensorSpec([None], tf.int64)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), Pieces(*[numbers] * 4), numbers], autograph=False
    )
    def assemble(records: tf.Tensor, pieces: Pieces, edges: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        parsed = tf.io.parse_example(records, features)
        by_form = token_lists.lengths_of(parsed, key, token_lists.ID_TYPES)
        found = tf.add_n(by_form)
        # The caller names a record that is too short.
        starts = tf.minimum(pieces.starts, found)
        lengths = tf.minimum(pieces.lengths, found - starts)
        ends = tf.gather(tf.pad(tf.cumsum(lengths), [[1, 0]]), edges)

        def in_rows(texts: tf.Tensor, firsts: tf.Tensor, size: int) -> tf.Tensor:
            whole = tf.strings.reduce_join(tf.strings.substr(texts, firsts * size, lengths * size))
            return tf.strings.substr(whole, ends[:-1] * size, (ends[1:] - ends[:-1]) * size)

        def of_values(values: tf.Tensor) -> tf.Tensor:
            return in_rows(
                token_lists.as_bytes(values), tf.cumsum(found, exclusive=True) + starts, values.dtype.size
            )

        narrow, wide = (token_lists.raw_key(key, dtype) for dtype in token_lists.ID_TYPES)
        parts = [
            tf.cond(
                tf.reduce_all(by_form[1] == found),
                lambda: example_with(narrow, in_rows(parsed[narrow], starts, 2)),
                lambda: example_with(
                    wide, of_values(token_lists.rows_of(parsed, key, token_lists.ID_TYPES).values)
                ),
            )
        ]
        for name, dtype in others.items():
            values = token_lists.alongside(
                token_lists.rows_of(parsed, name, [dtype]), found, default_of(name), name
            )
            parts.append(example_with(token_lists.raw_key(name, dtype), of_values(tf.cast(values, dtype))))
        listed = tf.strings.substr(
            token_lists.as_bytes(tf.cast(lengths, tf.int32)), edges[:-1] * 4, (edges[1:] - edges[:-1]) * 4
        )
        parts.append(example_with(token_lists.raw_key(key + LENGTHS, tf.int32), listed))
        return tf.strings.join([constants, *parts]), found

    return assemble
