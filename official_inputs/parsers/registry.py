"""Parsers by name."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from official_inputs.errors import as_member, check_choice
from official_inputs.modes import Mode
from official_inputs.parsers.options import as_mapping
from official_inputs.parsers.parser import Parser, Sample, parameters_of

Factory = TypeVar("Factory", bound=Callable[..., Parser])

# Each is the function of that name in the module of that name, imported when it is asked for.
_BUILT_IN = (
    "classification",
    "detection",
    "retinanet",
    "maskrcnn",
    "features",
    "click_logs",
    "translation",
    "language_model",
)
_registered: dict[str, Callable[..., Parser]] = {}


def register_parser(name: str) -> Callable[[Factory], Factory]:
    """Registers a factory `(params, mode) -> Parser` under `name`.

    A factory with a `sample` parameter is also given the source's first records, serialized and the same
    on every host, to find keys or a schema. One with a `rows_per_record` parameter is given the source's.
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
    """The registered parser `name` with the options `params`, to extend with `Parser.then`.

    If its factory takes a `sample` or `rows_per_record`, `InputFn` makes the parser anew for its source.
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
    if not wanted:
        return make()

    def fitted(sample: Sample, rows_per_record: int) -> Parser:
        return make(**{p.name: sample() if p.name == "sample" else rows_per_record for p in wanted})

    unfitted = Parser(each=needs_source) if any(p.default is p.empty for p in wanted) else make()
    return Parser(each=unfitted.each, batch=unfitted.batch, _fitted=fitted)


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
        return getattr(importlib.import_module(f"official_inputs.parsers.{name}"), name)
    return _registered[name]


def _origin(factory: Callable[..., Parser]) -> str:
    return f"{factory.__module__}.{getattr(factory, '__qualname__', id(factory))}"
