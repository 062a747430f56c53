"""A table's schema, from a dict or from a JSON file such as MindSpore's."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_inputs.errors import DataError, is_int
from official_inputs.files.documents import read_json, without_repeats
from official_inputs.info.vocabulary import SCHEMA_VERSION
from official_inputs.parsers.tables.columns import Column, column_from


@dataclasses.dataclass(frozen=True)
class Schema:
    columns: dict[str, Column]
    num_rows: int | None = None  # MindSpore's limit on the rows that are read.


def schema_from(given: Any) -> Schema:
    if not isinstance(given, str | os.PathLike):
        return _schema(given)
    document = read_json(given)
    try:
        return _schema(document)
    except ValueError as error:
        raise DataError(f"{given}: {error}") from None


def _schema(document: Any) -> Schema:
    if not isinstance(document, Mapping) or not document:
        raise ValueError(
            f"schema={document!r:.80} must be a JSON file, or a dict of columns such as {{'age': 'int32'}}."
        )
    inner = document.get("columns")
    if isinstance(inner, list | tuple):
        if not all(isinstance(each, Mapping) and "name" in each for each in inner):
            raise ValueError("Each entry in the schema's list of columns must be a dict with a name.")
        inner = without_repeats([(str(each["name"]), each) for each in inner])
    # A table may have a column of that name, too.
    elif not isinstance(inner, Mapping) or isinstance(inner.get("type"), str | tf.DType):
        return Schema(_columns(document))
    if document.get("version", SCHEMA_VERSION) != SCHEMA_VERSION:
        raise ValueError(
            f"The schema has version {document['version']!r}, and this release reads {SCHEMA_VERSION}. "
            "Upgrade official-inputs."
        )
    num_rows = document.get("numRows")
    return Schema(_columns(inner), num_rows if is_int(num_rows) else None)


def _columns(described: Mapping[str, Any]) -> dict[str, Column]:
    if not described:
        raise ValueError("The schema has no columns. List them, or leave it out to have them found.")
    return {str(name): column_from(str(name), each) for name, each in described.items()}
