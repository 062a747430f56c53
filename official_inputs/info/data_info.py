"""`source.info`, how two are compared, and the file `PREFIX_info.json` (docs/formats.md)."""

import dataclasses
import functools
import hashlib
import itertools
import json
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from official_inputs.errors import DataError
from official_inputs.files.access import read_bytes, status_if_there
from official_inputs.files.documents import read_json
from official_inputs.files.folders import Folders
from official_inputs.files.image_keys import LABEL_KEY
from official_inputs.files.suffixes import INFO_SUFFIX, Suffix
from official_inputs.info.class_lists import loosely
from official_inputs.info.label_maps import read_class_names

INFO_VERSION = 1
_ENDING = re.compile(r"-\d+-of-\d+[^/]*$|\.(tf)?records?$")
# With these options, a parser's labels don't come from the numbers that the class list names.
_RELABELLING = ("label_map", "label_field_key")
RENUMBERING = ("label_offset", "mask_values")
_ALIKE = (
    "Convert one again with --like=PREFIX, which names the other's records. If only the names of the same "
    "classes differ, correct them in the list beside the records."
)
# Columns of other kinds are stored as they are.
_ENCODED = {"scaled": "scaled", "count": "a count", "category": "a category", "class": "a class"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataInfo:
    """What a source's labels, ids and pixels mean. What isn't known is empty or None.

    [Wherever two sets meet](docs/guides/convert-data.md#ask-what-the-labels-mean), their infos are compared.

    Attributes:
        files: The path of each file beside the records, by the end of its name, such as `"_schema.json"`.
        bits: The depth from which 16-bit images were stretched.
        is_shuffled: Whether the converter has put the examples into another order.
    """

    files: Mapping[str, str] = dataclasses.field(default_factory=dict)
    bits: int | None = None
    is_shuffled: bool | None = None
    # How it was converted: the "format", the options that were "given", and all "options" taken.
    plan: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The class names by label, and each column as a vocabulary file describes it, where no file has them.
    names: Mapping[int, str] = dataclasses.field(default_factory=dict)
    columns: Sequence[Mapping[str, Any]] = ()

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
    def _columns(self) -> dict[str, Mapping[str, Any]]:
        path = self.files.get(Suffix.VOCABULARY)
        try:
            columns = read_json(path, unique_keys=False)["columns"] if path else self.columns
            return {each["name"]: each for each in columns if each["kind"]}
        except (KeyError, TypeError):
            raise DataError(f"{path} is not a vocabulary. Convert the set again.") from None

    @property
    def vocabularies(self) -> dict[str, list[str]]:
        """For each column of categories or classes, its texts in the order of their ids.

        Classes count from 0. Categories count from 1, since 0 stands for rare and unknown texts.
        """
        listed = (each for each in self._columns.values() if "values" in each or "names" in each)
        return {each["name"]: _texts_of(each) for each in listed}

    @property
    def scaling(self) -> dict[str, tuple[float, float]]:
        """For each column that is stored as `(x - offset) / scale`, those two."""
        scaled = (each for each in self._columns.values() if each["kind"] in ("scaled", "count"))
        return {each["name"]: _scaling_of(each) for each in scaled}


def _texts_of(column: Mapping[str, Any]) -> list[str]:
    return column.get("values") or column.get("names") or []


def _scaling_of(column: Mapping[str, Any]) -> tuple[float, float]:
    return column.get("offset", 0), column.get("scale", 1)


def with_classes(info: DataInfo, names: Mapping[int, str]) -> DataInfo:
    """`info` with other class names, or with none."""
    lists = (Suffix.CLASSES, Suffix.LABEL_MAP)
    files = {suffix: path for suffix, path in info.files.items() if suffix not in lists}
    return dataclasses.replace(info, files=files, names=names)


def reads_alike(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two parsers with these options make the same of a class's number, so that it has to agree."""
    if any(each.get(name) not in (None, "", LABEL_KEY) for each in (first, second) for name in _RELABELLING):
        return False
    return all(np.array_equal(first.get(name, 0), second.get(name, 0)) for name in RENUMBERING)


def difference(first: DataInfo, second: DataInfo) -> str | None:
    """Returns what means one thing in `first` and another in `second`, as a clause, or None if nothing does.

    What only one of them knows is no difference, and neither is a class that one lacks.
    """
    if first == second:
        return None
    if first.bits and second.bits and first.bits != second.bits:
        return (
            f"16-bit images are taken to have {first.bits} bits in the first, and {second.bits} in the second"
        )
    if first.tokenizer and second.tokenizer and not _is_one_tokenizer(first.tokenizer, second.tokenizer):
        return f"the tokenizers {first.tokenizer} and {second.tokenizer} give other ids"
    have_classes = _has_classes(first) and _has_classes(second)
    if have_classes and (found := _class_difference(first.class_names, second.class_names)):
        return found
    paths = [each.files.get(Suffix.VOCABULARY, "") for each in (first, second)]
    if all(paths) and _are_copies(*paths):  # Far quicker than reading millions of texts.
        return None
    for name, column in first._columns.items():
        if name in second._columns and (found := _column_difference(column, second._columns[name])):
            return f"in the column {name!r}, {found}"
    return None


def digest_of(info: DataInfo) -> str:
    """A hash of all that `difference` compares."""
    facts = [info.bits, info.class_names, info.vocabularies, info.scaling]
    tokenizer = read_bytes(info.tokenizer) if info.tokenizer else b""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode() + tokenizer).hexdigest()[:16]


def refuse_difference(first: tuple[str, DataInfo], second: tuple[str, DataInfo]) -> None:
    """Raises if two sets differ. Each comes with what a message calls it."""
    if found := difference(first[1], second[1]):
        raise DataError(f"{first[0]} and {second[0]} don't mean the same: {found}. {_ALIKE}")


def merged(infos: Iterable[tuple[str, DataInfo]]) -> DataInfo:
    """The info of several named sets that are read as one. Raises if two of them differ."""
    distinct: list[tuple[str, DataInfo]] = []
    for name, info in infos:
        if all(info != other for _, other in distinct):
            distinct.append((name, info))
    if len(distinct) <= 1:
        return distinct[0][1] if distinct else DataInfo()
    whole = distinct[0][1]
    for count, (name, info) in enumerate(distinct[1:], 1):
        if difference(whole, info):  # Only then is it compared with each, to name the two.
            for earlier in distinct[:count]:
                refuse_difference(earlier, (name, info))
        whole = _joined(whole, info)
    return whole


def _joined(first: DataInfo, second: DataInfo) -> DataInfo:
    orders = {first.is_shuffled, second.is_shuffled}
    both = DataInfo(
        files={**second.files, **first.files},
        bits=first.bits or second.bits,
        is_shuffled=True if True in orders else None if None in orders else False,
        plan=first.plan or second.plan,
        names=first.names or second.names,
        columns=first.columns or second.columns,
    )
    names = second.class_names | first.class_names
    return both if both.class_names == names else with_classes(both, dict(sorted(names.items())))


def _has_classes(info: DataInfo) -> bool:
    return bool(info.names or info.files.keys() & {Suffix.CLASSES, Suffix.LABEL_MAP})


def _are_copies(first: str, second: str) -> bool:
    return first == second or read_bytes(first) == read_bytes(second)


def _is_one_tokenizer(first: str, second: str) -> bool:
    if _are_copies(first, second):
        return True
    if not (first.endswith(".json") and second.endswith(".json")):
        return False
    # The rest of such a file, such as its padding, gives no id another meaning.
    own, other = (read_json(path, unique_keys=False) for path in (first, second))
    return isinstance(own, dict) and isinstance(other, dict) and own.get("model") == other.get("model")


def _class_difference(first: Mapping[int, str], second: Mapping[int, str]) -> str | None:
    kinds = [{name.isdecimal() for name in names.values()} for names in (first, second)]
    if kinds in ([{True}, {False}], [{False}, {True}]):  # A set that only numbers its classes names none.
        return None
    for label in sorted(first.keys() & second.keys()):
        if first[label] != second[label]:
            # Letters are classes of their own in each case.
            is_respelled = len(first[label]) > 1 and loosely(first[label]) == loosely(second[label])
            if not is_respelled or second[label] in first.values():
                return f"label {label} is {first[label]!r} in the first, and {second[label]!r} in the second"
    labels = {name: label for label, name in first.items()}
    for label, name in second.items():
        if name in labels and (label not in first or labels[name] not in second) and first.get(label) != name:
            return f"{name!r} has the label {labels[name]} in the first, and {label} in the second"
    return None


def _column_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    own, other = _texts_of(first), _texts_of(second)
    if own and other and "category" not in (first["kind"], second["kind"]):
        return _class_difference(dict(enumerate(own)), dict(enumerate(other)))
    kinds = [_ENCODED.get(each["kind"], "as it was") for each in (first, second)]
    if kinds[0] != kinds[1] and not {first["kind"], second["kind"]} <= {"class", "whole"}:
        return f"a value is {kinds[0]} in the first, and {kinds[1]} in the second"
    if _scaling_of(first) != _scaling_of(second):
        scalings = ["{:.7g} and {:.7g}".format(*_scaling_of(each)) for each in (first, second)]
        return f"the offset and scale are {scalings[0]} in the first, and {scalings[1]} in the second"
    if first["kind"] != "category":
        return None
    for number, pair in enumerate(itertools.zip_longest(own, other), 1):
        if pair[0] != pair[1]:
            texts = ["unused" if text is None else repr(text) for text in pair]
            return f"id {number} is {texts[0]} in the first, and {texts[1]} in the second"
    return None


def prefixes_of(shards: Iterable[str]) -> list[str]:
    """Those of the sets that record files belong to. Of several, only those with files beside them."""
    prefixes = sorted({prefix_of(shard) or shard for shard in shards})
    if len(prefixes) < 2:
        return prefixes
    folders = Folders()  # Each of 100,000 files may have a prefix of its own, so each folder is listed once.

    def has_companions(prefix: str) -> bool:
        folder, name = posixpath.split(prefix)
        return any(name + suffix in folders.listing(folder) for suffix in (INFO_SUFFIX, *Suffix.ALL))

    return list(filter(has_companions, prefixes))


def info_of_files(shards: Iterable[str]) -> DataInfo:
    """What the files beside some record files say. Raises if those are of sets that differ."""
    return merged((prefix, info_at(prefix)) for prefix in prefixes_of(shards))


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
