"""The generators that ordinary code draws from: Python's, NumPy's, PyTorch's, and Albumentations' own."""

import functools
import random
import sys
import sysconfig
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

# What holds a transform is near the function or the data set, and small.
_DEEPEST, _MOST_ITEMS = 8, 256
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def seed_all(seed: int, transforms: Sequence[Any]) -> None:
    """`seed` has 128 bits."""
    random.seed(seed)
    np.random.seed(seed >> 32 & 2**32 - 1)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed >> 64 & 2**63 - 1)
    if cv2 := sys.modules.get("cv2"):
        cv2.setRNGSeed(seed & 2**31 - 1)
    for number, transform in enumerate(transforms):
        transform.set_random_seed((seed + number * 0x9E3779B9) % 2**32)


def global_state() -> Any:
    """It is equal before and after any code that draws nothing from the global generators."""
    numpy, torch = np.random.get_state(), sys.modules.get("torch")
    of_torch = torch and torch.default_generator.get_state().numpy().tobytes()
    return random.getstate(), numpy[1].tobytes(), numpy[2:], of_torch  # type: ignore[index]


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
        yield from (value.values() if isinstance(value, dict) else value) if len(value) <= _MOST_ITEMS else ()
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
