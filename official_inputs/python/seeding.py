"""The generators that ordinary code draws from: Python's, NumPy's, PyTorch's, and Albumentations' own."""

import functools
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

# What holds a transform is near the function or the data set, and small.
_DEEPEST, _MOST_ITEMS = 8, 256
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Generator(NamedTuple):
    """A global generator, of a module that may not be loaded. `seed` takes 128 bits."""

    module: str
    seed: Callable[[Any, int], Any]
    state: Callable[[Any], Any]


GENERATORS = (
    Generator("random", lambda module, seed: module.seed(seed), lambda module: module.getstate()),
    Generator(
        "numpy.random",
        lambda module, seed: module.seed(seed >> 32 & 2**32 - 1),
        lambda module: (lambda state: (state[1].tobytes(), state[2:]))(module.get_state()),
    ),
    Generator(
        "torch",
        lambda module, seed: module.default_generator.manual_seed(seed >> 64 & 2**63 - 1),
        lambda module: module.default_generator.get_state().numpy().tobytes(),
    ),
)


def states() -> dict[Generator, Any]:
    """One is equal before and after any code that draws nothing from it."""
    return {each: each.state(sys.modules[each.module]) for each in GENERATORS if each.module in sys.modules}


def drawn_since(before: dict[Generator, Any]) -> set[Generator]:
    return {each for each, state in states().items() if before.get(each) != state}


def seed_all(seed: int, generators: Iterable[Generator], transforms: Sequence[Any]) -> None:
    for each in generators:
        each.seed(sys.modules[each.module], seed)
    for number, transform in enumerate(transforms):
        transform.set_random_seed((seed + number * 0x9E3779B9) % 2**32)


def transforms_in(holder: Any) -> list[Any]:
    """All that has `set_random_seed` and can be reached from a function or a data set, in a fixed order."""
    found, seen, level = [], {id(holder)}, [holder]
    for _ in range(_DEEPEST):
        found += [each for each in level if hasattr(type(each), "set_random_seed")]
        inner = (
            part for each in level if not hasattr(type(each), "set_random_seed") for part in _held_by(each)
        )
        level = list({id(part): part for part in inner if id(part) not in seen}.values())
        seen.update(map(id, level))
    return found


def _held_by(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        if len(value) <= _MOST_ITEMS:
            yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, types.MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, types.FunctionType):
        yield from (cell.cell_contents for cell in value.__closure__ or ())
        yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        if not value.__code__.co_filename.startswith(_LIBRARIES):
            yield from _globals_of(value)
    elif isinstance(value, type):
        own = [each for each in value.__mro__ if each.__module__ != "builtins"]
        yield from (part for each in own for part in vars(each).values() if callable(part))
    elif not isinstance(value, types.ModuleType) and hasattr(value, "__dict__"):
        yield from (*vars(value).values(), type(value))


def _globals_of(function: types.FunctionType) -> Iterator[Any]:
    """Those that it names, also as the attributes of a module that it names."""
    codes, names = [function.__code__], list[str]()
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        names += code.co_names
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        is_module = isinstance(value, types.ModuleType)
        yield from (vars(value)[name] for name in names if name in vars(value)) if is_module else [value]
