"""JSON files that describe data: schemas, vocabularies and annotations."""

import json
import os
from typing import Any

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes
from official_inputs.files.storage import absolute
from official_inputs.files.text import HEAD_BYTES, refuse_other_format


def read_json(path: str | os.PathLike[str], *, unique_keys: bool = True) -> Any:
    """A JSON file's value. `unique_keys` refuses a key that is given twice, which is slow in large files."""
    stored = read_bytes(absolute(path))
    refuse_other_format(os.fspath(path), stored[:HEAD_BYTES])
    try:
        return json.loads(stored, object_pairs_hook=without_repeats if unique_keys else None)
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
