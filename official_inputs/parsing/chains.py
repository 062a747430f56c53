"""How a parser's functions are called, one after the other."""

import contextlib
import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.ops.unoptimized import optimized
from official_inputs.order.hashing import derive
from official_inputs.parsing.built_in import PLAIN, BuiltIn, Context

Function = Callable[..., Any]

_EXTRAS = ("seed", "record_id")
# What libraries say when they get a tensor that has no values yet.
_WANTS_VALUES = re.compile(
    r"[Ss]ymbolic ?(tf\.|`tf\.)?Tensor|(?i:numpy (array|call))|not 'Tensor'|np\.ndarray"
)
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def parameters_of(function: Function) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return {}


class ChainLink:
    """One of a parser's functions, called with the arguments that it asks for.

    Attributes:
        takes: Which of "seed" and "record_id" those are.
    """

    def __init__(self, function: Function) -> None:
        self.function, self._traced, self._spreads = function, function, False
        self.takes: Sequence[str]
        if isinstance(function, BuiltIn | Chain):
            self.takes = function.takes
            return
        parameters = parameters_of(function)
        self.takes = [name for name in _EXTRAS if name in parameters]
        if "seed" in self.takes and parameters["seed"].default is not inspect.Parameter.empty:
            self.takes.remove("seed")
        others = [p for name, p in parameters.items() if name not in _EXTRAS]
        self._spreads = sum(p.kind in _POSITIONAL and p.default is p.empty for p in others) > 1 or any(
            p.kind is p.VAR_POSITIONAL for p in others
        )
        # The pipeline is built with AutoGraph off, which saves seconds. A user's `if` and `for` need it.
        self._traced = tf.function(function)

    def __call__(self, value: Any, seed: Any = None, record_id: Any = None, context: Context = PLAIN) -> Any:
        function = self.function if tf.executing_eagerly() else self._traced
        with contextlib.nullcontext() if isinstance(function, BuiltIn | Chain) else optimized():
            return self._call(function, value, seed, record_id, context)

    def inline(self, value: Any, seed: tf.Tensor, record_id: tf.Tensor) -> Any:
        """Calls it without AutoGraph, so that its ops go straight into the caller's graph."""
        return self._call(self.function, value, seed, record_id, PLAIN)

    def _call(self, function: Function, value: Any, seed: Any, record_id: Any, context: Context) -> Any:
        if isinstance(function, BuiltIn | Chain):
            return function(value, seed, record_id, context)
        arguments = value if self._spreads and type(value) is tuple else (value,)
        extras = {"seed": seed, "record_id": record_id}
        try:
            result = function(*arguments, **{name: extras[name] for name in self.takes})
        except Exception as error:
            if tf.executing_eagerly() or not _WANTS_VALUES.search(str(error)):
                raise
            raise ValueError(
                f"The parser's function {self.function!r} can't be traced into TensorFlow's graph: {error}\n"
                "If it is plain Python, such as NumPy, Pillow or Albumentations, give it as "
                "oi.Parser(python=...) or parser.then(python=...)."
            ) from error
        if result is None:
            raise ValueError(f"The parser's function {self.function!r} returned None. Return the example.")
        return tuple(result) if isinstance(result, list) else result  # As `Dataset.map` does.


class Chain:
    """Several stages as one function, in which each that takes a seed gets its own."""

    def __init__(self, stages: Sequence[ChainLink]) -> None:
        self.first, *self.later = self.stages = stages
        self.takes = [name for name in _EXTRAS if any(name in stage.takes for stage in stages)]

    @classmethod
    def of(cls, function: Function | None) -> "Chain | None":
        return function if function is None or isinstance(function, Chain) else cls([ChainLink(function)])

    @tf.autograph.experimental.do_not_convert
    def __call__(self, value: Any, seed: Any = None, record_id: Any = None, context: Context = PLAIN) -> Any:
        return self.after_first(self.first(value, seed, record_id, context), seed, record_id)

    def after_first(self, value: Any, seed: Any, record_id: Any) -> Any:
        """Runs the later stages on what the first has given."""
        # Part of the stored order format. Numbers above 0 are for a parser's own draws.
        numbers = itertools.count(0, -1)
        for stage in self.later:
            own_seed = derive(tf.cast(seed, tf.int64), next(numbers)) if "seed" in stage.takes else None
            value = stage(value, own_seed, record_id)
        return value


def stages_in(function: Function | None) -> list[ChainLink]:
    chain = Chain.of(function)
    return list(chain.stages) if chain else []


def chained(first: Function | None, second: Function | None) -> Function | None:
    if first is None or second is None:
        return second if first is None else first
    return Chain([*stages_in(first), ChainLink(second)])
