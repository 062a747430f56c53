"""Reads `--params`, in the forms that Model Garden's `--params_override` takes, without Model Garden."""

import os
import re
from typing import Any

import yaml

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes

# `name=value` or `name[2]=value`. A value ends at the first comma outside its quotes or brackets.
_PAIR = (
    r"""\s*([A-Za-z][\w.]*)(?:\[(\d+)\])?\s*=\s*('.*?'|".*?"|\[.*?\]|\{.*?\}|(?!["'[{])[^,]*?)\s*(?:,|$)"""
)


class _Loader(yaml.FullLoader):
    """Takes 1e-3 for a number. YAML 1.1 asks for a point."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*[eE][-+]?\d+$"), list("-+0123456789")
)


def read_params(text: str) -> dict[str, Any]:
    try:
        found = _of_pairs(text) if re.fullmatch(f"(?:{_PAIR})+\\s*", text) else yaml.load(text, _Loader)
        if not isinstance(found, dict):
            found = yaml.load(read_bytes(os.path.expanduser(text)), _Loader)
        if isinstance(found, dict):
            return found
        cause = f"{text} holds no mapping."
    except (yaml.YAMLError, DataError, _Clash) as error:
        cause = str(error)
    raise ValueError(
        "--params must be a list such as output_size=64,aug_crop=false, a YAML mapping, or a file of one "
        f"in UTF-8. Reading it gave: {cause}"
    )


class _Clash(Exception):
    """Pairs that don't add up to one mapping."""


def _of_pairs(text: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    items: dict[str, dict[int, Any]] = {}
    for name, index, value in re.findall(_PAIR, text):
        if index:
            items.setdefault(name, {})[int(index)] = _value(value)
        else:
            values[name] = _value(value)
    for name, given in items.items():
        if max(given) >= len(given):
            raise _Clash(f"{name} lacks some of its items. Give them all, as in {name}=[1,2].")
        values[name] = [given[index] for index in range(len(given))]
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *parents, last = name.split(".")
        inner = nested
        for parent in parents:
            if not isinstance(inner := inner.setdefault(parent, {}), dict):
                raise _Clash(f"{parent} is given both a value and options.")
        inner[last] = value
    return nested


def _value(text: str) -> Any:
    value = yaml.load(text, _Loader)
    # Outside quotes and brackets, YAML would cut a path at " #", or take "a: b" for a mapping.
    is_plain = not text.startswith(("'", '"', "[", "{"))
    return text if is_plain and isinstance(value, str | dict | list) else value
