"""Makes other people's `tf.random` calls stateless while they are traced.

A stateful op counts its runs, and no checkpoint holds that count. TensorFlow has no public way to give
such an op a tensor as its seed, but all its Python functions end in the few private ones that are swapped
here.
"""

import contextvars
import functools
import itertools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import random_seed
from tensorflow.python.ops import control_flow_v2_func_graphs as bodies
from tensorflow.python.ops import gen_image_ops, gen_random_ops

from official_inputs.compat.swapping import Function, Swaps

_FIRST_NUMBER = 2**30  # Far from the seeds that people give.


class StatelessDraws:
    """Inside this block, each random op gets a seed of its own, made from what `make_seed` returns.

    Ops that are given the same `seed=` still draw the same. Those in a dataset's function or an inner
    `tf.function` stay stateful, since one trace of these serves many calls.
    """

    def __init__(self, make_seed: Callable[[], tf.Tensor]) -> None:
        self._make_seed, self._numbers = make_seed, itertools.count(_FIRST_NUMBER)
        self._seed: tf.Tensor | None = None

    def __enter__(self) -> None:
        self._graph, self._is_eager = tf.compat.v1.get_default_graph(), tf.executing_eagerly()
        self._token = _current.set(self)
        _SWAPS.__enter__()

    def __exit__(self, *error: Any) -> None:
        _SWAPS.__exit__()
        _current.reset(self._token)

    def loops_around(self) -> list[tf.Graph] | None:
        """The loops between this block and the op that is being made. None if a function lies between."""
        graph, loops = tf.compat.v1.get_default_graph(), []
        while graph is not self._graph:
            if not isinstance(graph, bodies.ControlFlowFuncGraph):
                return None
            if not isinstance(graph, bodies.CondBranchFuncGraph):
                loops.append(graph)
            graph = graph.outer_graph
        return loops if tf.executing_eagerly() == self._is_eager else None

    def number(self, given: int | None) -> int:
        return next(self._numbers) if given is None else given

    def seed_of(self, number: int) -> tf.Tensor:
        if self._is_eager:
            self._seed = self._make_seed()
        elif self._seed is None:  # Only now, so that code with no random op gets no op of ours.
            with self._graph.as_default():
                self._seed = self._make_seed()
        assert self._seed is not None
        seed = self._seed + tf.constant([0, number], self._seed.dtype)
        for loop in self.loops_around() or ():
            turn = loop.get_operations()[0].outputs[0]  # A loop's first argument is its counter.
            seed = tf.random.fold_in(seed, tf.cast(turn, seed.dtype))
        return seed


_current: contextvars.ContextVar[StatelessDraws | None] = contextvars.ContextVar("draws", default=None)


def _draws_here() -> StatelessDraws | None:
    draws = _current.get()
    return draws if draws and draws.loops_around() is not None else None


def _numbering(get_seed: Function) -> Function:
    """TensorFlow would number the ops of each branch from 0, so that they drew the same."""

    def numbered(op_seed: int | None) -> Any:
        draws = _draws_here()
        return get_seed(draws.number(op_seed) if draws else op_seed)

    return numbered


def _replacing(stateless: Function, stateful: Function) -> Function:
    def draw(*args: Any, seed: int = 0, seed2: int = 0, name: str | None = None, **kwargs: Any) -> Any:
        if not (draws := _draws_here()):
            return stateful(*args, seed=seed, seed2=seed2, name=name, **kwargs)
        return stateless(draws.seed_of(seed2 if seed or seed2 else draws.number(None)), *args, **kwargs)

    return draw


def _gamma(seed: tf.Tensor, shape: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    whole = tf.concat([shape, tf.shape(alpha, shape.dtype)], 0)
    return tf.raw_ops.StatelessRandomGammaV2(shape=whole, seed=seed, alpha=alpha)


_STATELESS: dict[tuple[Any, str], Function] = {
    (gen_random_ops, "random_uniform"): lambda seed, shape, dtype: tf.random.stateless_uniform(
        shape, seed, dtype=dtype
    ),
    (gen_random_ops, "random_uniform_int"): lambda seed, shape, low, high: tf.random.stateless_uniform(
        shape, seed, low, high, low.dtype
    ),
    (gen_random_ops, "random_standard_normal"): lambda seed, shape, dtype: tf.random.stateless_normal(
        shape, seed, dtype=dtype
    ),
    (gen_random_ops, "truncated_normal"): lambda seed, shape, dtype: tf.random.stateless_truncated_normal(
        shape, seed, dtype=dtype
    ),
    (gen_random_ops, "random_shuffle"): lambda seed, value: tf.random.experimental.stateless_shuffle(
        value, seed
    ),
    (gen_random_ops, "multinomial"): lambda seed, logits, count, output_dtype: (
        tf.random.stateless_categorical(logits, count, seed, output_dtype)
    ),
    (gen_random_ops, "random_gamma"): _gamma,
    (gen_image_ops, "sample_distorted_bounding_box_v2"): lambda seed, size, boxes, **options: (
        tf.image.stateless_sample_distorted_bounding_box(size, boxes, seed, **options)
    ),
}
_SWAPS = Swaps(
    {(random_seed, "get_seed"): _numbering}
    | {place: functools.partial(_replacing, stateless) for place, stateless in _STATELESS.items()}
)
