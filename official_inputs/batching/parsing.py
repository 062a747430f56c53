"""Runs a parser on each replica's batch."""

import inspect
import os
from typing import Any

import tensorflow as tf

from official_inputs.order.hashing import example_seeds
from official_inputs.parsers.parser import Parser, Stage
from official_inputs.reading.reader import PADDING, Rows

# Enough rows at work to keep the cores busy when batches are small. More only takes memory.
_ROWS_IN_FLIGHT = 2 * (os.cpu_count() or 1)
# Fused, each thread copies its own row into the batch. The deprecation notice that is unwrapped here says
# to leave fusing to the optimizer, which is off because it delays the first batch.
_map_and_batch = inspect.unwrap(tf.data.experimental.map_and_batch)


def parse(
    batches: tf.data.Dataset, parser: Parser, *, seed: int, replica_size: int, weighted: bool
) -> tf.data.Dataset:
    """Parses each batch of `Rows`. With `weighted`, tuples gain a weight that is 0 on padding.

    A batch's rows are parsed in a finite dataset of their own, so that a failure belongs to known records.
    """
    each, batch = Stage.of(parser.each), Stage.of(parser.batch)

    def finish(value: Any, rows: Rows, seeds: tf.Tensor) -> Any:
        if batch:
            value = batch(value, seed=seeds[0], record_id=rows.numbers)
        return _with_weights(value, rows.positions != PADDING) if weighted else value

    if each is None:
        return batches.map(
            lambda rows: finish(rows.records, rows, example_seeds(seed, rows.positions)),
            num_parallel_calls=tf.data.AUTOTUNE,
        )

    def parse_rows(rows: Rows) -> tf.data.Dataset:
        seeds = example_seeds(seed, rows.positions)
        stacked = tf.data.Dataset.from_tensor_slices((rows.records, seeds, rows.numbers)).apply(
            _map_and_batch(
                lambda record, seed, number: each(record, seed=seed, record_id=number),
                rows.positions.shape[0] or tf.size(rows.positions, tf.int64),
                drop_remainder=True,
                num_parallel_calls=tf.data.AUTOTUNE,
            )
        )
        if not batch and not weighted:
            return stacked
        # The pair keeps `map` from spreading a tuple over the parameters.
        return stacked.enumerate().map(lambda _, value: finish(value, rows, seeds))

    # The rows of a batch are parsed in parallel, so a second batch only covers the gap between two.
    in_flight = min(max(2, _ROWS_IN_FLIGHT // replica_size), 32)
    return batches.interleave(parse_rows, cycle_length=in_flight, num_parallel_calls=in_flight)


def _with_weights(value: Any, is_real: tf.Tensor) -> Any:
    if type(value) is not tuple or len(value) not in (2, 3):
        return value
    if len(value) == 2:
        return (*value, tf.cast(is_real, tf.float32))

    def zero_padding(weight: tf.Tensor) -> tf.Tensor:
        mask = is_real[(slice(None), *[None] * (weight.shape.rank - 1))]
        return weight * tf.cast(mask, weight.dtype)

    return (*value[:2], tf.nest.map_structure(zero_padding, value[2]))
