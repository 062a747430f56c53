"""`source.info`, and the file `PREFIX_info.json` (docs/formats.md)."""

import dataclasses
import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from official_inputs.errors import DataError
from official_inputs.files.access import status_if_there
from official_inputs.files.documents import read_json
from official_inputs.info.label_maps import read_class_names

INFO_VERSION = 1
INFO_SUFFIX = "_info.json"
_ENDING = re.compile(r"-\d+-of-\d+[^/]*$|\.(tf)?records?$")


class Suffix:
    """How the names of the files beside a set's records end."""

    CLASSES = "_classes.txt"
    LABEL_MAP = "_label_map.pbtxt"
    MASK_VALUES = "_mask_values.csv"
    SCHEMA = "_schema.json"
    VOCABULARY = "_vocabulary.json"
    SENTENCE_PIECE = ".model"
    TOKENIZER = "_tokenizer.json"
    ALL = (CLASSES, LABEL_MAP, MASK_VALUES, SCHEMA, VOCABULARY, SENTENCE_PIECE, TOKENIZER)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataInfo:
    """What a source's labels, ids and pixels mean. What isn't known is empty or None.

    Attributes:
        files: The path of each file beside the records, by the end of its name, such as `"_schema.json"`.
        bits: The depth from which 16-bit images were stretched.
        is_shuffled: Whether the converter has put the examples into another order.
        plan: How it was converted: the `format`, the options that were `given`, and all `options` taken.
        names: The class names by label, where no file has them.
    """

    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    bits: int | None = None
    is_shuffled: bool | None = None
    plan: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def class_names(self) -> dict[int, str]:
        """Each class's name by its label. Objects' classes count from 1."""
        path = self.files.get(Suffix.LABEL_MAP) or self.files.get(Suffix.CLASSES)
        return read_class_names(path) if path else dict(self.names)

    @property
    def tokenizer(self) -> str | None:
        """The path of the tokenizer's file."""
        return self.files.get(Suffix.TOKENIZER) or self.files.get(Suffix.SENTENCE_PIECE)

    @functools.cached_property
    def _columns(self) -> list[dict[str, Any]]:
        path = self.files.get(Suffix.VOCABULARY)
        return read_json(path, unique_keys=False)["columns"] if path else []

    @property
    def vocabularies(self) -> dict[str, list[str]]:
        """For each column of categories or classes, its texts in the order of their ids."""
        return {each["name"]: each["values"] for each in self._columns if "values" in each}

    @property
    def scaling(self) -> dict[str, tuple[float, float]]:
        """For each column that is stored as `(x - offset) / scale`, those two."""
        scaled = (each for each in self._columns if each["kind"] in ("scaled", "count"))
        return {each["name"]: (each.get("offset", 0), each.get("scale", 1)) for each in scaled}


def prefix_of(shard: str) -> str | None:
    """What the names of a record file's companions begin with."""
    return shard[: found.start()] if (found := _ENDING.search(shard)) else None


def info_at(prefix: str) -> DataInfo:
    """That of the set `PREFIX-*`. With no info file, it is what the files beside the records say."""
    if (stored := _stored(prefix)) is None:
        return DataInfo(files={each: prefix + each for each in Suffix.ALL if status_if_there(prefix + each)})
    files = {each: prefix + each for each in stored["companions"] if status_if_there(prefix + each)}
    return DataInfo(files=files, bits=stored["bits"], is_shuffled=stored["is_shuffled"], plan=stored["plan"])


def companions_listed(prefix: str) -> list[str]:
    """The suffixes of the files that were written with the set at `prefix`."""
    try:
        stored = _stored(prefix)
    except DataError:  # It is replaced too.
        return []
    return [INFO_SUFFIX, *stored["companions"]] if stored else []


def info_text(companions: Iterable[str], plan: Mapping[str, Any], *, is_shuffled: bool | None) -> str:
    facts = {
        "companions": sorted(companions),
        "bits": plan["options"].get("bits"),
        "is_shuffled": is_shuffled,
    }
    return json.dumps({"format": _FORMAT, "version": INFO_VERSION, **facts, "plan": plan}, indent=2) + "\n"


_FORMAT = "official_inputs info"


def _stored(prefix: str) -> dict[str, Any] | None:
    if not status_if_there(path := prefix + INFO_SUFFIX):
        return None
    stored = read_json(path)
    if not isinstance(stored, dict) or stored.get("format") != _FORMAT:  # Such as TFDS's dataset_info.json.
        return None
    if stored.get("version") != INFO_VERSION:
        raise DataError(f"{path} is from a newer release. Upgrade official-inputs.")
    if not stored.keys() >= {"companions", "bits", "is_shuffled", "plan"}:
        raise DataError(f"{path} is damaged. Convert the set again, or delete this file.")
    return stored | {"companions": [each for each in Suffix.ALL if each in stored["companions"]]}
