"""What the built-in parsers' option classes share."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from official_inputs.errors import as_mapping, is_int, is_number, suggestion

Options = TypeVar("Options")


def options_from(cls: type[Options], params: Any, owner: str) -> Options:
    """The dataclass `cls` made from `params`. An unknown option is an error that suggests the nearest."""
    params = as_mapping(owner, params)
    known = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    for name in params:
        if name not in known:
            raise ValueError(f"{owner} has no option {name!r}. {suggestion(name, known)}")
    return cls(**params)


def augmenter_from(aug_type: Any, kinds: Mapping[str, type]) -> Any:
    """What Model Garden's `{"type": "randaug", "randaug": {...}}` describes, as one of `kinds`, or None."""
    given = {} if aug_type is None else as_mapping("aug_type", aug_type)
    if not any(given.values()):
        return None
    kind = given.get("type")
    if not isinstance(kind, str) or kind not in kinds or given.keys() - {"type", kind}:
        *others, last = kinds
        raise ValueError(
            f"aug_type={given!r} is not supported. RandAugment and AutoAugment are: write "
            "{'type': 'randaug', 'randaug': {'num_layers': 2, 'magnitude': 9}}. "
            f"The type may be {', '.join(others)} or {last}, with the options under that name."
        )
    return options_from(kinds[kind], given.get(kind, {}), kind)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value]


def as_sizes(name: str, value: Any, lengths: tuple[int, ...], form: str) -> tuple[int, ...]:
    sizes = _as_list(value)
    if len(sizes) not in lengths or not all(is_int(size) and size > 0 for size in sizes):
        raise ValueError(f"{name}={value!r} must be {form}, in whole numbers above 0.")
    return tuple(map(int, sizes))


def as_height_and_width(name: str, value: Any) -> tuple[int, int]:
    sizes = as_sizes(name, value, (1, 2), "a side or [height, width]")
    return sizes[0], sizes[-1]


def as_interval(name: str, value: Any, high: float = math.inf) -> tuple[float, float]:
    ends = _as_list(value)
    if len(ends) != 2 or not all(map(is_number, ends)) or not 0 < ends[0] <= ends[1] <= high:
        upper = "" if high == math.inf else f" <= {high:g}"
        raise ValueError(f"{name}={value!r} must be [low, high] with 0 < low <= high{upper}.")
    return float(ends[0]), float(ends[1])


def per_channel(name: str, value: Any, channels: int) -> tuple[float, ...]:
    values = _as_list(value)
    if len(values) not in (1, channels) or not all(map(is_number, values)):
        raise ValueError(f"{name}={value!r} must be one number, or one for each of num_channels={channels}.")
    return tuple(map(float, values)) * (channels // len(values))
