"""JSON and YAML files that describe data or a run: schemas, annotations and configs."""

import json
import os
from typing import Any

import yaml

from official_inputs import limits
from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes
from official_inputs.files.storage import absolute
from official_inputs.files.text import HEAD_BYTES, refuse_other_format, text_lines

_FLATTEN = "Check that it is the right file."


def read_json(path: str | os.PathLike[str], *, unique_keys: bool = True) -> Any:
    """A JSON file's value. `unique_keys` refuses a key that is given twice, which is slow in large files."""
    stored = read_bytes(absolute(path))
    refuse_other_format(os.fspath(path), stored[:HEAD_BYTES])
    try:
        return json.loads(stored, object_pairs_hook=without_repeats if unique_keys else None)
    except RecursionError:
        raise limits.NESTING.refusal(os.fspath(path), _FLATTEN) from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 20]
        raise DataError(
            f"{path} is not JSON: line {error.lineno} has {repr(found) if found else 'nothing more'} "
            f"({error.msg}). Correct that place. JSON takes no comments, and no comma after a last item."
        ) from None
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not JSON in UTF-8 ({error}). Save it as UTF-8.") from None
    except ValueError as error:
        raise DataError(f"{path}: {error}") from None


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice. Remove one.")
        mapping[key] = value
    return mapping


def read_yaml(path: str, loader: Any = yaml.SafeLoader) -> Any:
    """A YAML file's value."""
    try:
        return load_yaml("".join(text_lines(path)), path, loader)
    except yaml.YAMLError as error:
        raise DataError(f"{path} is not YAML: {' '.join(str(error).split())}. Correct that place.") from None


def load_yaml(text: str | bytes, place: str, loader: Any) -> Any:
    check_yaml(text, place)
    return yaml.load(text, loader)


def check_yaml(text: str | bytes, place: str) -> None:
    """Refuses deep nesting, and aliases that multiply or hold themselves, before any value is made."""
    count, opened = 0, list[tuple[str | None, int]]()
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = limits.YAML_VALUES.most  # Within itself, it would never end.
            limits.NESTING.check(len(opened), place, _FLATTEN)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        limits.YAML_VALUES.check(count, place, _FLATTEN)
