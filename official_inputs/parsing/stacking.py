"""Runs a parser on one replica's batch, or on one of its records alone."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops.checks import require
from official_inputs.ops.datasets import as_element, stacked
from official_inputs.ops.padding import ZEROS, Padding, longest, padded, variable_tensors
from official_inputs.ops.rows import only_row, opened
from official_inputs.parsing.built_in import PLAIN, Context, Inputs, RowsFunction
from official_inputs.parsing.chains import Chain, ChainLink, Function
from official_inputs.parsing.decoded_cache import DecodedCache
from official_inputs.parsing.parser import Parser, built_in_of
from official_inputs.reading.reader import PADDING, Rows

WEIGHT_KEY = "sample_weight"
# The last words of the keys that say which places of a row count, as in `input_mask` or `label_weights`.
_MASK_WORDS = ("mask", "masks", "segmentation", "weights")


class Work(NamedTuple):
    """One replica's batch, before it is parsed."""

    inputs: Inputs
    is_real: tf.Tensor  # For each row of the batch. False for padding.
    length: tf.Tensor | None  # What a `Bucket` pads to.
    slots: tf.Tensor | None = None  # In a padded batch, which of the inputs each row takes.

    @classmethod
    def of(cls, rows: Rows, seed: int, padded_size: int | None = None) -> "Work":
        """The work for `rows`. Their last is repeated up to `padded_size`, with no copy of its record."""
        inputs, is_real = Inputs.of(rows, seed), rows.positions != PADDING
        length = rows.lengths[0] if tf.is_tensor(rows.lengths) else None
        if padded_size is None:
            return cls(inputs, is_real, length)
        slots = tf.minimum(tf.range(padded_size, dtype=tf.int64), rows.size() - 1)
        return cls(inputs, tf.gather(is_real, slots), length, slots)

    def in_rows(self, values: Any) -> Any:
        """From a value for each of the inputs to one for each row."""
        if self.slots is None:
            return values
        return tf.nest.map_structure(lambda column: tf.gather(column, self.slots), values)


class Stacker:
    """Calls a parser's functions.

    Args:
        parser: The parser.
        rows_per_record: The source's.
        weighted: Whether tuples and dicts gain a weight that is 0 on padding.
        context: What a built-in parser is told.
        cache: Keeps what the first function gives, or of an image parser's, what it decodes.
        singly: Whether it will only get single records, for which an image parser then has a leaner graph.
        padding: How a `Bucket` fills up what `each` gives.
    """

    def __init__(
        self,
        parser: Parser,
        rows_per_record: int,
        *,
        weighted: bool,
        context: Context = PLAIN,
        cache: DecodedCache | None = None,
        singly: bool = False,
        padding: Padding = ZEROS,
    ) -> None:
        self.each, self.batch = Chain.of(parser.each), Chain.of(parser.batch)
        self.parses, first = bool(self.each or self.batch), built_in_of(parser)
        self._by_batch = first if isinstance(first, RowsFunction) else None
        self._lengths, self._padding = first.lengths if first else None, padding
        self._pads_itself = bool(self._lengths and self._lengths.pads)
        self.waits = bool(first and first.python_stages)  # For other processes.
        self.rows_per_record, self._weighted = rows_per_record, weighted
        self._context, self.cache, self._singly = context, cache, singly
        # As functions they are traced once, for both the first try and those after a failure.
        self.whole = tf.function(self.dataset_of, autograph=False)
        self._traced_first = tf.function(self._parse_first, autograph=False)

    def dataset_of(self, work: Work) -> tf.data.Dataset:
        """A dataset of the one parsed batch."""
        inputs, is_real, length, slots = work
        if self.is_at_once(length):
            return tf.data.Dataset.from_tensors(inputs).map(
                lambda inputs: self.at_once(work._replace(inputs=inputs))
            )
        size = is_real.shape[0] or tf.size(is_real, tf.int64)

        def from_first(inputs: Inputs) -> tf.data.Dataset:
            handles, row_of = opened((self._first(inputs), inputs.seeds, inputs.numbers))
            rows = tf.data.Dataset.from_tensor_slices(handles)
            after_first = functools.partial(self._after_first, length=length)
            return stacked(rows, lambda *row: after_first(*row_of(row)), size)

        if self._by_batch or self.cache:
            whole = tf.data.Dataset.from_tensors(inputs).map(work.in_rows).flat_map(from_first)
        else:
            singly = tf.data.Dataset.from_tensor_slices(inputs)
            if slots is not None:
                filler = tf.data.Dataset.from_tensors(inputs.at(slots[-1]))
                singly = singly.concatenate(filler.repeat(size - 1 - slots[-1]))
            whole = stacked(singly, functools.partial(self.example, length=length), size)
        if not self.batch and not self._weighted and self.rows_per_record == 1:
            return whole
        # The pair keeps `map` from spreading a tuple over the parameters.
        return whole.enumerate().map(lambda _, value: self._finish(value, work))

    def is_at_once(self, length: tf.Tensor | None = None) -> bool:
        """Whether no function of the parser has to be called on each row."""
        first = self._by_batch or (self.cache and self.cache.decoder)
        gives_batches = first and first.is_stacked
        return self.each is None or bool(gives_batches and not self.each.later and length is None)

    @property
    def can_fail(self) -> bool:
        is_bare = self._by_batch and self._by_batch.never_fails and self.is_at_once() and not self.batch
        return self.parses and not is_bare

    def at_once(self, work: Work) -> Any:
        """The parsed batch, if `is_at_once`."""
        if self.each is None:
            return self._finish(work.in_rows(work.inputs.records), work)
        return self._finish(self._unflattened(self._first(work.in_rows(work.inputs))), work)

    def _first(self, inputs: Inputs) -> Any:
        """What the first `each` function gives for a batch: a `RowsFunction`, or one that is cached."""
        if self._by_batch is None:
            assert self.cache
            return self.cache.columns(inputs.records, inputs.numbers)
        if self._singly or not self._by_batch.is_stacked or self._by_batch.never_fails:
            return self._parse_first(inputs)
        any_size = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), inputs)
        batch = self._traced_first.get_concrete_function(any_size)(inputs)
        for column in tf.nest.flatten(batch):
            column.set_shape([inputs.numbers.shape[0], *column.shape[1:]])
        return batch

    def _parse_first(self, inputs: Inputs) -> Any:
        assert self._by_batch
        if cache := self.cache:
            partners = tuple(
                (cache.decoder.unflattened(cache.columns(*pair)), pair[1]) for pair in inputs.partners
            )
            decoded = cache.decoder.unflattened(cache.columns(inputs.records, inputs.numbers))
            inputs = inputs._replace(records=decoded, partners=partners)
        return self._by_batch.parse(inputs, self._context)

    def _unflattened(self, first: Any) -> Any:
        return self.cache.decoder.unflattened(first) if self.cache and not self._by_batch else first

    def _after_first(self, first: Any, seed: tf.Tensor, number: tf.Tensor, length: tf.Tensor | None) -> Any:
        assert self.each
        value = self.each.after_first(self._unflattened(first), seed, number)
        return value if length is None else self._padding.apply(value, length)

    def example(self, one: Inputs, length: tf.Tensor | None = None) -> Any:
        """What `each` makes of one record, padded to `length`. With no `each`, that is the record."""
        if self.each is None:
            return one.records
        if self._by_batch or self.cache:
            first = only_row(self._first(one.as_batch()))
        else:
            first = self.each.first(one.records, one.seeds, one.numbers)
        return self._after_first(first, one.seeds, one.numbers, length)

    def _finish(self, value: Any, work: Work) -> Any:
        """Calls `batch` on the stacked results of `each`, or else the records, and adds any weights."""
        inputs, is_real, length, _ = work
        numbers, rows = work.in_rows(inputs.numbers), self.rows_per_record
        if rows > 1 and self.parses:
            is_real = tf.repeat(is_real, rows)
        if rows > 1 and self.each:
            value = tf.nest.map_structure(lambda column: _as_rows(column, rows), value)
            numbers = tf.repeat(numbers, rows)
        if self.batch and self.cache and not self.each:
            value = self.cache.decoder.unflattened(self.cache.columns(value, numbers))
            value = self.batch.after_first(value, inputs.seeds[0], numbers)
        elif self.batch:
            value = self.batch(
                value,
                inputs.seeds[0],
                numbers,
                self._context._replace(length=length, is_real=is_real if self._weighted else None),
            )
        if self.batch and not self.each:
            if rows > 1:
                value = _counted(value, is_real, rows)
            if length is not None and not self._pads_itself:
                value = padded(value, length, first_axis=1)
        return _with_weights(value, is_real) if self._weighted else value

    def length_of(self, one: Inputs) -> tf.Tensor:
        """The longest of a parsed example's variable-length tensors."""
        if self._pads_itself and self.lengths_at_once:
            return self.lengths_at_once(one.records[None])[0]
        if self.batch and not self.each:
            alone = _repeated(one, 1)
            return longest(self.batch(alone.records, seed=one.seeds, record_id=alone.numbers), 1)
        return longest(self.example(one), 0)

    def lengths_of(self) -> Callable[[Inputs], tf.Tensor] | None:
        """A way to measure many records in one call, if there is one."""
        if self._by_batch and self.each and not self.each.later and not self.cache:
            return self._by_batch.longest
        measure = self.lengths_at_once
        return measure and (lambda inputs: measure(inputs.records))

    @functools.cached_property
    def lengths_at_once(self) -> Function | None:
        """The parser's quick way to measure records, unless a function that follows may change lengths."""
        lengths, stages = self._lengths, self.batch.stages if self.batch else []
        if lengths and (lengths.pads or not stages[1:] or _only_rearrange(*stages)):
            return lengths.measure
        return None

    def try_alone(self, one: Inputs, length: tf.Tensor | None, size: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Parses one record. Returns the result's size, so that no op is pruned, and its shapes as text."""
        value = as_element(self.example(one, length))
        dense = [x for x in tf.nest.flatten(value) if isinstance(x, tf.Tensor)]
        shapes = tf.strings.format(" {}" * len(dense), list(map(tf.shape, dense)), summarize=-1)

        def as_batch(count: int) -> Any:
            copies = tf.nest.map_structure(lambda x: _copies(x, count), value)
            return self._finish(copies, Work(_repeated(one, count), tf.ones([count], tf.bool), length))

        if self.batch:
            try:
                value = as_batch(1)
            except Exception:  # The function was written for one batch size.
                value = as_batch(size)
        results = tf.nest.flatten(value, expand_composites=True)
        sizes = [tf.strings.length(tf.io.serialize_tensor(x)) for x in results if x is not None]
        return tf.add_n(sizes), shapes


def _only_rearrange(first: ChainLink, *later: ChainLink) -> bool:
    """Whether the `later` stages compute nothing, and pass on all the sequences that `first` gives."""
    with tf.Graph().as_default() as graph:
        numbers = tf.raw_ops.Placeholder(dtype=tf.int64, shape=[None])
        extras = {"seed": tf.zeros([2], tf.int64), "record_id": numbers}
        before = after = first.inline(tf.as_string(numbers), **extras)
        count = len(graph.get_operations())
        try:
            for stage in later:
                after = stage.inline(after, **extras)
            is_same = variable_tensors(before, 1) == variable_tensors(after, 1)
        except Exception:  # It needs AutoGraph or a batch size, so it does compute.
            return False
        return is_same and len(graph.get_operations()) == count


def _copies(value: Any, count: int) -> Any:
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.concat(0, [tf.sparse.expand_dims(value, 0)] * count)
    if isinstance(value, tf.RaggedTensor):
        return tf.stack([value] * count)
    return None if value is None else tf.gather(tf.expand_dims(value, 0), [0] * count)


def _repeated(one: Inputs, count: int) -> Inputs:
    return tf.nest.map_structure(lambda column: _copies(column, count), one)


def _as_rows(stacked: tf.Tensor, rows: int) -> tf.Tensor:
    """From `[records, rows, ...]` or `[records, rows * width]` to `[records * rows, ...]`."""
    shape = stacked.shape[1:]
    if not isinstance(stacked, tf.Tensor) or not shape.is_fully_defined() or not shape or shape[0] % rows:
        raise ValueError(
            f"With rows_per_record={rows}, the parser must return tensors of the fixed shape [{rows}, ...] "
            f"or [{rows} * width] for each record, and one has {shape}."
        )
    width = [shape[0] // rows] if shape[0] > rows else []
    return tf.reshape(stacked, [-1, *width, *shape[1:]])


def _counted(value: Any, is_real: tf.Tensor, rows: int) -> Any:
    """`value`, or an error if the `batch` function didn't make `rows` rows of each record."""
    first, *others = tf.nest.flatten(value)
    if not isinstance(first, tf.Tensor):
        return value
    given, wanted = tf.shape(first)[0], tf.size(is_real)
    advice = f". With rows_per_record={rows}, it must reshape each record into {rows} rows."
    first = require(
        first, given == wanted, lambda: ["The batch function gave ", given, " rows, not ", wanted, advice]
    )
    return tf.nest.pack_sequence_as(value, [first, *others])


def _with_weights(value: Any, is_real: tf.Tensor) -> Any:
    if isinstance(value, Mapping):
        return {WEIGHT_KEY: tf.cast(is_real, tf.float32)} | _with_masks_cleared(value, is_real)
    if type(value) is not tuple or len(value) not in (2, 3):
        return value
    if len(value) == 2:
        return (*value, tf.cast(is_real, tf.float32))

    def zero_padding(weight: tf.Tensor) -> tf.Tensor:
        mask = is_real[(slice(None), *[None] * (weight.shape.rank - 1))]
        return weight * tf.cast(mask, weight.dtype)

    return (*value[:2], tf.nest.map_structure(zero_padding, value[2]))


def _with_masks_cleared(batch: Mapping[Any, Any], is_real: tf.Tensor) -> dict[Any, Any]:
    """`batch` with its masks and weights 0 on the padding, also in inner dicts."""

    def cleared(mask: Any) -> Any:
        is_array = isinstance(mask, tf.Tensor | tf.RaggedTensor) and mask.dtype != tf.string
        if not is_array or not mask.shape[:1].is_compatible_with(is_real.shape):
            return mask
        # This version of `where` chooses whole rows, whatever their rank.
        return tf.compat.v1.where(is_real, mask, tf.zeros_like(mask))

    result = dict(batch)
    for key, value in batch.items():
        if key == WEIGHT_KEY or re.split("[_/]", str(key))[-1] in _MASK_WORDS:
            result[key] = tf.nest.map_structure(cleared, value)
        elif isinstance(value, Mapping):
            result[key] = _with_masks_cleared(value, is_real)
    return result
