"""A JSON file's values, as tools write them. Each `ValueError` ends a sentence about one entry."""

import decimal
import json
from typing import Any


def shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:60]


def field(entry: Any, key: str) -> Any:
    if not isinstance(entry, dict):
        raise ValueError(f"it is {shown(entry)}, and not an object")
    if entry.get(key) is None:
        raise ValueError(f"its {key} is null" if key in entry else f"it has no {key!r}")
    return entry[key]


def whole_number(value: Any) -> int:
    """1, 1.0 or "1" as an integer. It keeps every digit, as a float would not."""
    if isinstance(value, int):
        return int(value)
    try:
        number = decimal.Decimal(value if isinstance(value, str | float) else "")
        if number == number.to_integral_value() and number.adjusted() < 100:
            return int(number)
    except (decimal.InvalidOperation, OverflowError):
        pass
    raise ValueError(f"{shown(value)} is not a whole number")


def numbers(values: Any, key: str) -> list[float]:
    try:
        if isinstance(values, list):
            return list(map(float, values))
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its {key} {shown(values)} is not a list of numbers")
