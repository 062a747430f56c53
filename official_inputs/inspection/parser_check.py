"""Runs a parser on every record, to find each that it fails on, and why."""

import collections
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.batching.buckets import AUTO
from official_inputs.inspection.pipelines import Recipe
from official_inputs.modes import Mode
from official_inputs.order.hashing import example_seeds
from official_inputs.order.shuffles import ceil_div
from official_inputs.parsing.built_in import Inputs
from official_inputs.parsing.parser import for_sample, make_parser
from official_inputs.parsing.python import Fitting, with_python
from official_inputs.parsing.stacking import Stacker, Work


class ParserCheck:
    """Finds the records on which a parser fails.

    Records are tried in parallel. Each that fails is tried again alone, to get its error.
    """

    def __init__(self, recipe: Recipe, mode: Mode, sample: Sequence[bytes]) -> None:
        parser = recipe.parser
        if recipe.name == "classification":  # A crop decodes only a part of a JPEG, and may miss damage.
            parser = make_parser(recipe.name, {**recipe.params, "aug_crop": False}, mode)
        parser = with_python(
            for_sample(parser, lambda: sample, recipe.rows_per_record),
            Fitting(lambda: sample, None, bool(recipe.bucket)),
        )
        self._recipe = recipe
        self._stacker = Stacker(parser, recipe.rows_per_record, weighted=False, singly=True)
        self._size = max(recipe.global_batch_size // recipe.rows_per_record, 1)
        # For lengths that are chosen, no example is too long.
        has_limit = recipe.bucket and recipe.bucket.lengths != AUTO
        self._length = tf.constant(recipe.bucket.lengths[-1]) if recipe.bucket and has_limit else None
        self.usual_shapes: bytes | None = None
        scalars = [tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int64)]
        self._alone = tf.function(self._try_alone, scalars, autograph=False)
        self._sieve = _sieve(self._alone, [])
        # A parser of whole batches is far quicker on those.
        self._batch_sieve = None if parser.each else _sieve(self._try_batch, [self._size])

    def failures(self, records: Sequence[bytes], first_id: int) -> Iterator[tuple[int, Exception]]:
        """The index of each record that fails, ascending, and the cause."""
        stacked, suspects = tf.constant(records), np.arange(len(records))
        if self._batch_sieve:
            batches = np.resize(suspects, (ceil_div(len(records), self._size), self._size))
            ids, _ = self._batch_sieve(tf.gather(stacked, batches), batches + first_id)
            suspects = np.setdiff1d(suspects, ids.numpy() - first_id)
        if not len(suspects):
            return
        ids, shapes = self._sieve(tf.gather(stacked, suspects), suspects + first_id)
        passed = dict(zip((ids.numpy() - first_id).tolist(), shapes.numpy(), strict=True))
        if passed and self.usual_shapes is None:
            self.usual_shapes = collections.Counter(passed.values()).most_common(1)[0][0]
        for index in suspects.tolist():
            if index not in passed:
                yield index, self._cause(records[index], first_id + index)
            elif misfit := self._misfit(passed[index]):
                yield index, misfit

    def _cause(self, record: bytes, record_id: int) -> Exception:
        try:
            self._alone(tf.constant(record), tf.constant(record_id, tf.int64))
        except tf.errors.OpError as error:
            return error
        return ValueError("The parser failed on it once and then took it, so it depends on chance.")

    def _misfit(self, shapes: bytes) -> Exception | None:
        recipe = self._recipe
        if self.usual_shapes in (None, shapes) or recipe.rebatched or recipe.bucket or self._size == 1:
            return None
        found, usual = (bytes(each or b"").decode().strip() for each in (shapes, self.usual_shapes))
        return ValueError(
            f"The parser gives the shapes {found}, and for other records {usual}, so they can't be stacked. "
            "Resize or pad in the parser, or use buckets."
        )

    def _inputs(self, records: tf.Tensor, ids: tf.Tensor) -> Inputs:
        return Inputs(records, example_seeds(self._recipe.seed, ids), ids)

    def _try_alone(self, record: tf.Tensor, record_id: tf.Tensor) -> tuple[Any, tf.Tensor]:
        one = self._inputs(record[None], record_id[None]).at(0)
        length = self._length
        if self._recipe.bucket and length is None and self._stacker.each and self._stacker.batch:
            length = self._stacker.length_of(one)  # The `batch` function expects dense, padded rows.
        return self._stacker.try_alone(one, length, self._size)

    def _try_batch(self, records: tf.Tensor, ids: tf.Tensor) -> tuple[Any, tf.Tensor]:
        work = Work(self._inputs(records, ids), tf.ones([self._size], tf.bool), self._length)
        return self._stacker.at_once(work), tf.constant("")


def _sieve(attempt: Callable[..., tuple[Any, tf.Tensor]], shape: list[int]) -> Callable[..., Any]:
    """Makes a function that runs `attempt` on many records in parallel.

    That function takes the records and their ids, and returns the ids that pass and their results' shapes.
    """
    options = tf.data.Options()
    options.autotune.enabled = options.experimental_optimization.apply_default_optimizations = False
    options.threading.max_intra_op_parallelism = 1

    @tf.autograph.experimental.do_not_convert
    def passing(records: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pairs = tf.data.Dataset.from_tensor_slices((records, ids))
        # The result leaves the first function, or TensorFlow would prune the work that makes it.
        tried = pairs.map(
            lambda record, n: (n, *attempt(record, n)), num_parallel_calls=2 * (os.cpu_count() or 1)
        )
        passed = tried.ignore_errors().map(lambda n, _, shapes: (n, shapes)).batch(tf.size(ids, tf.int64))
        none = tf.zeros([0, *shape], tf.int64), tf.zeros([0], tf.string)
        return passed.with_options(options).reduce(none, lambda _, batch: batch)

    return tf.function(passing, [tf.TensorSpec([None, *shape], kind) for kind in (tf.string, tf.int64)])
