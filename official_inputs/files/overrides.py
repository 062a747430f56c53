"""Reads config files and `--params`, in the forms of Model Garden's overrides, without Model Garden."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import yaml

from official_inputs import limits
from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes
from official_inputs.files.documents import check_yaml

# `name=value` or `name[2]=value`. A value ends at the first comma outside its quotes or brackets.
_PAIR = re.compile(
    r"""\s*([A-Za-z][\w.]*)(?:\[(\d+)\])?\s*=\s*('.*?'|".*?"|\[.*?\]|\{.*?\}|(?!["'[{])[^,]*?)\s*(?:,|$)"""
)


class _NumberLoader(yaml.FullLoader):
    """Takes 1e-3 for a number. YAML 1.1 asks for a point."""


_NumberLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*[eE][-+]?\d+$"), list("-+0123456789")
)


class _Clash(Exception):
    """Keys that don't add up to one mapping."""


def read_overrides(text: str, flag: str) -> dict[str, Any]:
    """The mapping that `flag` was given: as a list of `name=value`, as YAML or JSON, or as a file of that."""
    with _naming(flag, "a YAML mapping, a file of one in UTF-8, or a list such as a=1,b.c=false"):
        found = _of_pairs(pairs) if (pairs := _pairs_in(text)) else _load(text)
    if isinstance(found, str) and re.fullmatch(r"\w+", text) and not os.path.exists(text):
        raise ValueError(f"{flag} must be a list such as a=1,b.c=false, YAML or a file, and not {text!r}.")
    return found if isinstance(found, dict) else read_mapping(os.path.expanduser(text), f"{flag}={text}")


def read_mapping(path: str, origin: str) -> dict[str, Any]:
    """The mapping in a YAML or JSON file. An error begins with `origin`."""
    with _naming(origin, "a YAML mapping in UTF-8"):
        found = _load(read_bytes(path))
    if not isinstance(found, dict):
        raise ValueError(f"{origin} must be a YAML mapping, and the file holds none.")
    return found


@contextlib.contextmanager
def _naming(origin: str, form: str) -> Iterator[None]:
    try:
        yield
    except _Clash as error:
        raise ValueError(f"{origin}: {error}") from None
    except (yaml.YAMLError, DataError) as error:
        raise ValueError(f"{origin} must be {form}. Reading it gave: {error}") from None


def _load(text: str | bytes, prefix: str = "") -> Any:
    check_yaml(text, prefix.removesuffix("."))
    _refuse_repeats(yaml.compose(text, _NumberLoader), prefix, set())
    return yaml.load(text, _NumberLoader)


def _refuse_repeats(node: yaml.Node | None, prefix: str, seen: set[yaml.Node | None]) -> None:
    """PyYAML would keep the last of two equal keys, and drop the first with all that is under it."""
    if node in seen:  # An alias.
        return
    seen.add(node)
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            _refuse_repeats(item, f"{prefix.removesuffix('.')}[{index}].", seen)
    elif isinstance(node, yaml.MappingNode):
        places: dict[str, str] = {}
        for key, value in node.value:
            name, mark = f"{prefix}{key.value}", key.start_mark
            place = f"line {mark.line + 1}, column {mark.column + 1}"
            if name in places and key.value != "<<":
                raise _Clash(f"{name} stands twice: at {places[name]}, and at {place}. Make them one.")
            places[name] = place
            _refuse_repeats(value, f"{name}.", seen)


def _pairs_in(text: str) -> list[tuple[str, ...]]:
    """Empty unless all of `text` is pairs. One pattern for them all would try every way to cut it."""
    pairs, at, text = [], 0, text.rstrip()
    while at < len(text):
        if not (pair := _PAIR.match(text, at)):
            return []
        pairs.append(pair.groups(""))
        at = pair.end()
    return pairs


def _of_pairs(pairs: list[tuple[str, ...]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    items: dict[str, dict[int, Any]] = {}
    places: dict[str, int] = {}
    for place, (name, index, value) in enumerate(pairs, 1):
        key = f"{name}[{int(index)}]" if index else name
        if places.setdefault(key, place) != place:
            raise _Clash(f"{key} stands twice: in pairs {places[key]} and {place}. Remove one.")
        if index:
            items.setdefault(name, {})[int(index)] = _value(value, key)
        else:
            values[name] = _value(value, key)
    for name, given in items.items():
        if name in values:
            raise _Clash(f"{name} stands twice: whole, and by its items. Remove one.")
        if max(given) >= len(given):
            raise _Clash(f"{name} lacks some of its items. Give them all, as in {name}=[1,2].")
        values[name] = [given[index] for index in range(len(given))]
    nested: dict[str, Any] = {}
    for name in sorted(values, key=lambda name: name.count(".")):
        *parents, last = name.split(".")
        limits.NESTING.check(len(parents), name[:60], "Correct the name.")
        inner = nested
        for parent in parents:
            if not isinstance(inner := inner.setdefault(parent, {}), dict):
                raise _Clash(f"{parent} is given both a value and options.")
        if last in inner:
            raise _Clash(f"{name} stands twice: by itself, and inside a mapping. Remove one.")
        inner[last] = values[name]
    return nested


def _value(text: str, name: str) -> Any:
    value = _load(text, f"{name}.")
    # Outside quotes and brackets, YAML would cut a path at " #", or take "a: b" for a mapping.
    is_plain = not text.startswith(("'", '"', "[", "{"))
    return text if is_plain and isinstance(value, str | dict | list) else value
