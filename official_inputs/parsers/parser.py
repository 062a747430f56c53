"""`Parser`, and the way its functions are called."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.order.hashing import derive

Function = Callable[..., Any]
# Reads a source's first records.
Sample = Callable[[], Sequence[bytes]]

_EXTRAS = ("seed", "record_id")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parser:
    """Turns serialized records into what a model takes.

    A function with a `seed` parameter that has no default is given a stateless seed of shape `[2]`, made
    from the run's seed and the position. One with a `record_id` parameter is given the record's number
    in the source. `batch` gets the seed of its first row and the numbers of all, so its randomness
    differs on another topology.

    Attributes:
        each: Gets one serialized record.
        batch: Gets a replica's rows stacked: what `each` returned, or else the serialized records.
    """

    each: Function | None = None
    batch: Function | None = None
    # Makes the parser anew for a source's first records and its rows a record, if its factory takes them.
    _fitted: Callable[[Sample, int], "Parser"] | None = dataclasses.field(default=None, repr=False)
    # For a `Bucket`: from serialized records to the length of each, at once. It fails where `batch` would.
    _lengths: Function | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        _check_functions(self.each, self.batch)

    def then(self, *, each: Function | None = None, batch: Function | None = None) -> "Parser":
        """This parser, followed by `each` and `batch`.

        A tuple is spread over a function's parameters, unless it has just one.
        """
        _check_functions(each, batch)
        if each is not None and self.batch is not None:
            raise ValueError(
                "then(each=...) can't follow this parser, whose rows are already stacked by its `batch` "
                "function. Use then(batch=...)."
            )
        remake = self._fitted
        return Parser(
            each=_chain(self.each, each),
            batch=_chain(self.batch, batch),
            _fitted=remake and (lambda *source: remake(*source).then(each=each, batch=batch)),
        )


def for_sample(parser: Parser, sample: Sample, rows_per_record: int = 1) -> Parser:
    """`parser` fitted to the records that `sample` returns, which is called only if they matter."""
    return parser._fitted(sample, rows_per_record) if parser._fitted else parser


def wants_record_id(parser: Parser) -> bool:
    return any("record_id" in Stage(function).extras for function in (parser.each, parser.batch) if function)


def _check_functions(each: Any, batch: Any) -> None:
    for name, function in (("each", each), ("batch", batch)):
        if function is not None and not callable(function):
            raise ValueError(f"{name}={function!r} must be a function, or None.")


def parameters_of(function: Function) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return {}


class Stage:
    """One of a parser's functions, called with the arguments that it asks for."""

    def __init__(self, function: Function) -> None:
        parameters = parameters_of(function)
        self.extras = [name for name in _EXTRAS if name in parameters]
        if "seed" in self.extras and parameters["seed"].default is not inspect.Parameter.empty:
            self.extras.remove("seed")
        others = [p for name, p in parameters.items() if name not in _EXTRAS]
        self._spreads = sum(p.kind in _POSITIONAL and p.default is p.empty for p in others) > 1 or any(
            p.kind is p.VAR_POSITIONAL for p in others
        )
        self._function = function
        # The pipeline is built with AutoGraph off, which saves seconds. A user's `if` and `for` need it.
        self._traced = tf.function(function)

    @classmethod
    def of(cls, function: Function | None) -> "Stage | None":
        return None if function is None else cls(function)

    def __call__(self, value: Any, **extras: tf.Tensor) -> Any:
        arguments = value if self._spreads and type(value) is tuple else (value,)
        function = self._function if tf.executing_eagerly() else self._traced
        result = function(*arguments, **{name: extras[name] for name in self.extras})
        if result is None:
            raise ValueError(f"The parser's function {self._function!r} returned None. Return the example.")
        return tuple(result) if isinstance(result, list) else result  # As `Dataset.map` does.


def _chain(first: Function | None, second: Function | None) -> Function | None:
    if first is None or second is None:
        return second if first is None else first
    before, after = Stage(first), Stage(second)

    @tf.autograph.experimental.do_not_convert
    def both(value: Any, **extras: tf.Tensor) -> Any:
        value = before(value, **extras)
        if "seed" in after.extras:  # With one seed, the two would draw the same numbers.
            extras["seed"] = derive(tf.cast(extras["seed"], tf.int64), 0)
        return after(value, **extras)

    keyword = inspect.Parameter.KEYWORD_ONLY
    extras = [inspect.Parameter(name, keyword) for name in _EXTRAS if name in before.extras + after.extras]
    both.__signature__ = inspect.Signature([inspect.Parameter("value", _POSITIONAL[0]), *extras])
    return both
