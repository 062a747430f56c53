"""`Parser`: how its functions are called and chained, and parsers by name."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from official_inputs.errors import as_mapping, as_member, check_choice
from official_inputs.modes import Mode
from official_inputs.ops.imaging import PLAIN
from official_inputs.ops.unoptimized import optimized
from official_inputs.order.hashing import derive
from official_inputs.packages import needed_by

Function = Callable[..., Any]
# Reads a source's first records.
Sample = Callable[[], Sequence[bytes]]

_EXTRAS = ("seed", "record_id", "oi_imaging", "oi_length")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)

Factory = TypeVar("Factory", bound=Callable[..., "Parser"])

# Each is the function `name` in `parsers/ROOM/name.py`, which is imported when it is asked for.
_BUILT_IN = {
    "classification": "vision",
    "detection": "vision",
    "retinanet": "vision",
    "maskrcnn": "vision",
    "segmentation": "vision",
    "features": "tables",
    "click_logs": "tables",
    "translation": "text",
    "language_model": "text",
    "text_classification": "text",
}
_registered: dict[str, Callable[..., "Parser"]] = {}


class Lengths(NamedTuple):
    """What a parser with a `batch` function can tell a `Bucket`."""

    measure: Function  # From serialized records to their lengths, at once. It fails where `batch` would.
    options: Mapping[str, Any]  # Those that change lengths.
    # Its first function fills up to the bucket's length, which it gets as `oi_length`, since zeros won't do.
    pads: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parser:
    """Turns serialized records into what a model takes. It holds up to two functions.

    For small records, `Parser(batch=f)` is many times faster than `each`, because one op parses them all. To
    name a bad record, a `batch` function is also run on each record of a failed batch alone.

    A function is given more if it has a parameter of one of these names:

    - `seed`, with no default: a stateless seed of shape `[2]`, made from the run's seed and the example's
      position. With the `tf.random.stateless_*` ops, augmentation is then the same on any topology and after
      a resume. `batch` gets the seed of its first row, so its randomness differs on another topology.
    - `record_id`: the record's number in the source. `batch` gets those of all its rows.

    **Several rows a record.** With `rows_per_record=R`, `each` returns tensors of shape `[R, ...]` or
    `[R * width]`. They come out as `[batch, ...]` and `[batch, width]`, and that is what a `batch` function
    after it gets. A `batch` function alone gets the serialized records, and returns R rows for each.

    Attributes:
        each: Gets one serialized record.
        batch: Gets a replica's rows stacked: what `each` returned, or else the serialized records.
    """

    each: Function | None = None
    batch: Function | None = None
    # Makes the parser anew for a source's first records and its rows a record, if its factory takes them.
    _fitted: Callable[[Sample, int], "Parser"] | None = dataclasses.field(default=None, repr=False)
    # Makes the parser anew for another mode, if it begins with one from `make_parser`.
    _remade: Callable[[Mode], "Parser"] | None = dataclasses.field(default=None, repr=False, compare=False)
    # Whether a function that was added by `then` takes a seed, which no mode turns off.
    _draws: bool = dataclasses.field(default=False, repr=False, compare=False)
    _lengths: Lengths | None = dataclasses.field(default=None, repr=False)
    # A `parsers.previews.Preview`, which says how `preview` shows the examples.
    _preview: Any = dataclasses.field(default=None, repr=False, compare=False)
    # How many rows in a row each record gives in training, and how many other records `each` needs with it.
    _repeats: int = dataclasses.field(default=1, repr=False)
    _partners: int = dataclasses.field(default=0, repr=False)
    # If its images can travel as uint8, what finishes such a batch. It also takes an `Imaging`.
    _arrival: Function | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        _check_functions(self.each, self.batch)

    def then(self, *, each: Function | None = None, batch: Function | None = None) -> "Parser":
        """This parser, followed by `each` and `batch`.

        A tuple is spread over a function's parameters, unless it has just one. However long the chain, every
        function that takes a seed gets its own, so two random flips are independent.

        Args:
            each: Gets each example. It can't follow a parser that has a `batch` function.
            batch: Gets a replica's rows stacked.
        """
        _check_functions(each, batch)
        if each is not None and self.batch is not None:
            raise ValueError(
                "then(each=...) can't follow this parser, whose rows are already stacked by its `batch` "
                "function. Use then(batch=...)."
            )
        remake, remade = self._fitted, self._remade
        return dataclasses.replace(
            self,
            each=_chain(self.each, each),
            batch=_chain(self.batch, batch),
            _arrival=None,
            _fitted=remake and (lambda *source: remake(*source).then(each=each, batch=batch)),
            _remade=remade and (lambda mode: remade(mode).then(each=each, batch=batch)),
            _draws=self._draws or _takes_seed(each, batch),
        )


def for_sample(parser: Parser, sample: Sample, rows_per_record: int = 1) -> Parser:
    """`parser` fitted to the records that `sample` returns, which is called only if they matter."""
    return parser._fitted(sample, rows_per_record) if parser._fitted else parser


def for_mode(parser: Any, earlier: Mode, mode: Mode) -> Any:
    """Any form of `InputFn`'s `parser` argument, which was given for the mode `earlier`, for `mode`."""
    if isinstance(parser, str) or parser is None:
        return parser
    made = parser if isinstance(parser, Parser) else Parser(each=parser)
    if earlier is Mode.TRAIN and (made._draws if made._remade else _takes_seed(made.each, made.batch)):
        raise ValueError(
            "The parser has a function of yours that takes a seed, so it would go on augmenting in the mode "
            f"{mode.value!r}. Give replace the parser= for that mode, which may be the same one."
        )
    return made._remade(mode) if made._remade else parser


def _takes_seed(*functions: Function | None) -> bool:
    return any("seed" in stage.extras for function in functions for stage in stages_in(function))


def wants_record_id(parser: Parser) -> bool:
    return any("record_id" in stage.extras for stage in stages_in(parser.each) + stages_in(parser.batch))


def decodes_images(parser: Parser) -> bool:
    """Whether it begins with a built-in image parser."""
    return any("oi_imaging" in stage.extras for stage in stages_in(parser.each)[:1])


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
        self._traced = function if isinstance(function, _Chain) else tf.function(function)

    @classmethod
    def of(cls, function: Function | None) -> "Stage | None":
        return None if function is None else cls(function)

    def __call__(self, value: Any, **extras: Any) -> Any:
        with contextlib.nullcontext() if _is_ours(self._function) else optimized():
            return self._call(self._function if tf.executing_eagerly() else self._traced, value, extras)

    def inline(self, value: Any, **extras: tf.Tensor) -> Any:
        """Calls it without AutoGraph, so that its ops go straight into the caller's graph."""
        return self._call(self._function, value, extras)

    def _call(self, function: Function, value: Any, extras: dict[str, tf.Tensor]) -> Any:
        arguments = value if self._spreads and type(value) is tuple else (value,)
        result = function(*arguments, **{name: extras[name] for name in self.extras if name in extras})
        if result is None:
            raise ValueError(f"The parser's function {self._function!r} returned None. Return the example.")
        return tuple(result) if isinstance(result, list) else result  # As `Dataset.map` does.


def _is_ours(function: Function) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.startswith(("official_inputs.parsers.", __name__))


class _Chain:
    """Several stages as one function, in which each that takes a seed gets its own."""

    def __init__(self, stages: list[Stage]) -> None:
        self.stages = stages
        names = [name for name in _EXTRAS if any(name in stage.extras for stage in stages)]
        extras = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        extras = [each.replace(default=PLAIN) if each.name == "oi_imaging" else each for each in extras]
        self.__signature__ = inspect.Signature([inspect.Parameter("value", _POSITIONAL[0]), *extras])

    @tf.autograph.experimental.do_not_convert
    def __call__(self, value: Any, **extras: Any) -> Any:
        # Part of the stored order format. Numbers above 0 are for a parser's own draws.
        first, *later = self.stages
        value, numbers = first(value, **extras), itertools.count(0, -1)
        extras.pop("oi_imaging", None)  # A cache holds one image for each record, that of the first function.
        for stage in later:
            own = (
                {"seed": derive(tf.cast(extras["seed"], tf.int64), next(numbers))}
                if "seed" in stage.extras
                else {}
            )
            value = stage(value, **extras | own)
        return value


def stages_in(function: Function | None) -> list[Stage]:
    return function.stages if isinstance(function, _Chain) else [Stage(function)] if function else []


def _chain(first: Function | None, second: Function | None) -> Function | None:
    if first is None or second is None:
        return second if first is None else first
    return _Chain([*stages_in(first), Stage(second)])


def register_parser(name: str) -> Callable[[Factory], Factory]:
    """A decorator that registers a factory `(params, mode) -> Parser`, for `InputFn` and the commands.

    A factory is given more if it has a parameter of one of these names:

    - `sample`: the source's first records, serialized and the same on every host, to find keys or a schema.
      They are up to 100, and from the eighth on up to 4 MiB.
    - `rows_per_record`: the source's.

    Args:
        name: The parser's name.

    Raises:
        ValueError: A built-in parser or another factory has that name.
    """
    if not isinstance(name, str) or not name:
        raise ValueError('register_parser takes a name: write @oi.register_parser("my_parser").')

    def register(factory: Factory) -> Factory:
        # A notebook cell that is run again defines the same function anew, which is no clash.
        if name in _BUILT_IN or _origin(_registered.get(name, factory)) != _origin(factory):
            owner = "a built-in parser" if name in _BUILT_IN else _origin(_registered[name])
            raise ValueError(f"The parser name {name!r} is taken by {owner}. Choose another.")
        _registered[name] = factory
        return factory

    return register


def make_parser(name: str, params: Mapping[str, Any] | None, mode: Mode | str) -> Parser:
    """A built-in or registered parser, to extend with `Parser.then`.

    If its factory takes a `sample` or `rows_per_record`, `InputFn` makes the parser anew for its source.

    Args:
        name: The parser's name.
        params: Its options, or None for the defaults.
        mode: A `Mode`, or its value.
    """
    factory, mode = _factory(name), as_member("mode", mode, Mode)
    options = as_mapping("params", {} if params is None else params)

    def make(**of_source: Any) -> Parser:
        parser = factory(dict(options), mode, **of_source)
        if not isinstance(parser, Parser):
            raise ValueError(
                f"The factory of {name!r} returned {parser!r}. Return oi.Parser(each=..., batch=...)."
            )
        return parser

    def needs_source(record: Any) -> Any:
        raise ValueError(f"The parser {name!r} needs a sample of its source. Hand it to oi.InputFn.")

    wanted = [p for name, p in parameters_of(factory).items() if name in ("sample", "rows_per_record")]
    remade = functools.partial(make_parser, name, options)
    if not wanted:
        return dataclasses.replace(make(), _remade=remade, _draws=False)

    def fitted(sample: Sample, rows_per_record: int) -> Parser:
        return make(**{p.name: sample() if p.name == "sample" else rows_per_record for p in wanted})

    unfitted = Parser(each=needs_source) if any(p.default is p.empty for p in wanted) else make()
    return dataclasses.replace(unfitted, _fitted=fitted, _remade=remade, _draws=False)


def as_parser(parser: Any, params: Mapping[str, Any] | None, mode: Mode) -> Parser:
    """Any form of `InputFn`'s `parser` argument as a `Parser`."""
    if isinstance(parser, str):
        return make_parser(parser, params, mode)
    if params:
        raise ValueError(f"params={params!r} would be ignored: only a parser given by name takes them.")
    if isinstance(parser, Parser):
        return parser
    if parser is not None and not callable(parser):
        raise ValueError(
            f"parser={parser!r} must be a name, an oi.Parser, a function of one record, or None."
        )
    return Parser(each=parser)


def _factory(name: str) -> Callable[..., Parser]:
    check_choice("parser", name, [*_BUILT_IN, *_registered])
    if name in _BUILT_IN:
        with needed_by(f"The {name} parser"):
            return getattr(importlib.import_module(f"official_inputs.parsers.{_BUILT_IN[name]}.{name}"), name)
    return _registered[name]


def _origin(factory: Callable[..., Parser]) -> str:
    return f"{factory.__module__}.{getattr(factory, '__qualname__', id(factory))}"
