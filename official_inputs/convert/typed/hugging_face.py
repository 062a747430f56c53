"""What Hugging Face's `datasets` says about its columns, in the metadata of a Parquet or Arrow file."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa


def features_in(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """The description of each leaf, or of each image or sound, by its name. Each has a `_type`."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        return dict(_described("", json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]))
    return {}


def _described(name: str, feature: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(feature, list):  # As releases before 4.0 wrote a list of dicts.
        for each in feature:
            yield from _described(name, each)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(feature.get("_type"), str):
        for key, inner in feature.items():
            yield from _described(f"{name}/{key}" if name else key, inner)
    elif "feature" in feature:
        yield from _described(name, feature["feature"])
    else:
        yield name, feature
