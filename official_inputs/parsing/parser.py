"""`Parser`, and parsers by name."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from official_inputs.errors import as_mapping, as_member, check_choice
from official_inputs.modes import Mode
from official_inputs.packages import needed_by
from official_inputs.parsing.built_in import BuiltIn, ImageFunction
from official_inputs.parsing.chains import ChainLink, Function, chained, parameters_of, stages_in

# Reads a source's first records.
Sample = Callable[[], Sequence[bytes]]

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


@dataclasses.dataclass(frozen=True)
class _Origin:
    """What `make_parser` was given and `then` has added, to make a parser anew for a source or a mode."""

    factory: Callable[..., "Parser"]
    name: str
    options: Mapping[str, Any]
    mode: Mode
    added: tuple[Mapping[str, Function | None], ...] = ()

    def source_parameters(self) -> list[Any]:
        found = parameters_of(self.factory)
        return [found[name] for name in ("sample", "rows_per_record") if name in found]

    def made(self, **of_source: Any) -> "Parser":
        def needs_source(record: Any) -> Any:
            raise ValueError(f"The parser {self.name!r} needs a sample of its source. Hand it to oi.InputFn.")

        if any(p.default is p.empty and p.name not in of_source for p in self.source_parameters()):
            parser = Parser(each=needs_source)
        else:
            parser = self.factory(dict(self.options), self.mode, **of_source)
        if not isinstance(parser, Parser):
            raise ValueError(
                f"The factory of {self.name!r} returned {parser!r}. Return oi.Parser(each=..., batch=...)."
            )
        for functions in self.added:
            parser = parser.then(**functions)
        # A factory may return what `make_parser` gave it, which is then the one to fit to a source.
        return dataclasses.replace(parser, _origins=(self, *parser._origins))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Parser:
    """Turns serialized records into what a model takes. It holds `each`, `python` and `batch`, in that order.

    For small records, `Parser(batch=f)` is many times faster than `each`, because one op parses them all. To
    name a bad record, a `batch` function is also run on each record of a failed batch alone.

    A function is given more if it has a parameter of one of these names:

    - `seed`, with no default: a stateless seed of shape `[2]`, made from the run's seed and the example's
      position. With the `tf.random.stateless_*` ops, augmentation is then the same on any topology and after
      a resume. `batch` gets the seed of its first row, so its randomness differs on another topology.
    - `record_id`: the record's number in the source. `batch` gets those of all its rows.

    **Plain Python.** `python` gets each example as NumPy arrays and Python values, and runs in worker
    processes. Its random draws are seeded for each example, and a parameter `rng` gets a
    `numpy.random.Generator`. It gives up *plain graph*, and no other promise. docs/guides/use-python.md has
    examples and the exact rules.

    **Several rows a record.** With `rows_per_record=R`, `each` returns tensors of shape `[R, ...]` or
    `[R * width]`. They come out as `[batch, ...]` and `[batch, width]`, and that is what a `batch` function
    after it gets. A `batch` function alone gets the serialized records, and returns R rows for each.

    Args:
        each: Gets one serialized record, or one example of `Arrays` or an `Indexable`.
        python: Gets what `each` returned, or else a record's features as a dict, or the source's own example.
        batch: Gets a replica's rows stacked: what `each` returned, or else the serialized records.
    """

    each: Function | None = None
    python: dataclasses.InitVar[Function | None] = None
    batch: Function | None = None
    # From each `make_parser` that has led to it, the outermost first.
    _origins: tuple[_Origin, ...] = dataclasses.field(default=(), repr=False, compare=False)

    def __post_init__(self, python: Function | None) -> None:
        _check_functions(each=self.each, python=python, batch=self.batch)
        if python is not None:
            object.__setattr__(self, "each", PythonStage(Parser(each=self.each), python))

    def then(
        self, *, each: Function | None = None, python: Function | None = None, batch: Function | None = None
    ) -> "Parser":
        """This parser, followed by `each`, `python` and `batch`.

        A tuple is spread over a function's parameters, unless it has just one. However long the chain, every
        function that takes a seed gets its own, so two random flips are independent.

        Args:
            each: Gets each example. It can't follow a parser that has a `batch` function.
            python: Gets each example, in plain Python.
            batch: Gets a replica's rows stacked.
        """
        added = {"each": each, "python": python, "batch": batch}
        _check_functions(**added)
        if each is not None and self.batch is not None:
            raise ValueError(
                "then(each=...) can't follow this parser, whose rows are already stacked by its `batch` "
                "function. Use then(batch=...)."
            )
        origins = tuple(dataclasses.replace(own, added=(*own.added, added)) for own in self._origins)
        each, earlier = chained(self.each, each), self.batch
        if python is not None:
            each, earlier = PythonStage(Parser(each=each, batch=earlier), python), None
        return Parser(each=each, batch=chained(earlier, batch), _origins=origins)


@dataclasses.dataclass(frozen=True, eq=False)
class PythonStage:
    """A parser's first `each`: all of `before`, and then `function`. `with_python` makes it ready."""

    before: Parser
    function: Function

    def __call__(self, record: Any, seed: Any) -> Any:
        raise ValueError("A parser with a python= function runs only in a pipeline. Hand it to oi.InputFn.")


def for_sample(parser: Parser, sample: Sample, rows_per_record: int = 1) -> Parser:
    """`parser` fitted to the records that `sample` returns, which is called only if they matter."""
    for origin in parser._origins:
        if wanted := origin.source_parameters():
            return origin.made(
                **{p.name: sample() if p.name == "sample" else rows_per_record for p in wanted}
            )
    return parser


def for_mode(parser: Any, earlier: Mode, mode: Mode) -> Any:
    """Any form of `InputFn`'s `parser` argument, which was given for the mode `earlier`, for `mode`."""
    if isinstance(parser, str) or parser is None:
        return parser
    made = parser if isinstance(parser, Parser) else Parser(each=parser)
    origin = made._origins[0] if made._origins else None
    own = origin.added if origin else [{"each": made.each, "batch": made.batch}]
    stages = (stage for added in own for function in added.values() for stage in stages_in(function))
    if earlier is Mode.TRAIN and (
        any(a.get("python") for a in own) or any("seed" in s.takes for s in stages)
    ):
        raise ValueError(
            "The parser has a function of yours that takes a seed or is python=, so it could go on "
            f"augmenting in the mode {mode.value!r}. Give replace the parser= for that mode, which may be "
            "the same one."
        )
    return dataclasses.replace(origin, mode=mode).made() if origin else parser


def with_options(parser: Parser, options: Mapping[str, Any]) -> Parser:
    """A parser from `make_parser`, made anew with some options changed."""
    if not parser._origins:
        raise ValueError(
            f"params={dict(options)!r} would be ignored: only a parser that is given by name, or that comes "
            "from make_parser, takes them."
        )
    origin = parser._origins[0]
    return dataclasses.replace(origin, options={**origin.options, **options}).made()


def stages_of(parser: Parser) -> list[ChainLink]:
    return stages_in(parser.each) + stages_in(parser.batch)


def wants_record_id(parser: Parser) -> bool:
    return any("record_id" in stage.takes for stage in stages_of(parser))


def built_in_of(parser: Parser) -> BuiltIn | None:
    """The parser's first function, if that is a built-in one."""
    return next((s.function for s in stages_of(parser)[:1] if isinstance(s.function, BuiltIn)), None)


def image_function_of(parser: Parser) -> ImageFunction | None:
    """The parser's first function, if that is a built-in one for images."""
    first = built_in_of(parser)
    return first if isinstance(first, ImageFunction) else None


def shrinking(parser: Parser, short_side: int | None) -> Parser:
    """An image parser that first shrinks as a decoded cache with `short_side` does."""
    if short_side is None or (first := image_function_of(parser)) is None:
        return parser
    each: Function | None = first.shrinking_to(short_side)
    for stage in stages_in(parser.each)[1:]:
        each = chained(each, stage.function)
    return Parser(each=each, batch=parser.batch)


def _check_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise ValueError(f"{name}={function!r} must be a function, or None.")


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
    return _Origin(factory, name, as_mapping("params", {} if params is None else params), mode).made()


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
