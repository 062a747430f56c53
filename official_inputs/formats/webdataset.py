"""WebDataset's tar shards, in which files like 001.jpg and 001.cls are one sample.

Usage: official-inputs convert webdataset --input='train-{000..099}.tar' --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, in the samples' order, and lists what it leaves out. An image and
its label get the keys that the classification parser reads, and other files those of their extensions.
"""

import collections
import contextlib
import dataclasses
import itertools
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs import limits
from official_inputs.errors import StorageError, counted, suggestion
from official_inputs.files import anywhere
from official_inputs.files.access import open_file
from official_inputs.files.finding import find_files
from official_inputs.files.folders import matches
from official_inputs.files.listing import files_below, looks_like_image
from official_inputs.files.split_names import is_split
from official_inputs.files.tar_samples import TAR_NAME, Sample, is_tar, samples_of
from official_inputs.files.text import HEAD_BYTES
from official_inputs.files.workers import in_chunks
from official_inputs.formats import options as shared
from official_inputs.formats.batches import IMAGE, IMAGE_TYPE, PLACE, named_places, places
from official_inputs.formats.inputs import (
    first_file,
    may_tell_splits,
    one_split,
    splits_below,
    with_split_column,
)
from official_inputs.formats.options import Names, described
from official_inputs.formats.plan import Plan
from official_inputs.formats.sample_fields import (
    AS_WRITTEN,
    as_feature,
    as_text,
    column_of,
    is_decoded,
    values_in,
)
from official_inputs.info.vocabulary import made_equal
from official_inputs.problems import Refusal, Report, Unusable, WrongOptions, option
from official_inputs.progress import progress_bar

ALSO_READS = ("images",)
_KEY = "__key__"
_FOLDER = "<split>"  # The folder within the tar file, if it is named for a split.
_LABEL_KEYS = ("cls", "class", "json/label", "json/labels", "json/class", "json/cls")
_FEWEST_ODD_FIELDS = 4  # Fewer may be one sample's extras.
_FLOATS_COMPARED = 1000
_BATCH_BYTES, _BATCH_SAMPLES = 4 * 2**20, 1024
_DOTS = "A file's name may have no dot before its extension, since the sample's name ends at the first."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(shared.DepthOptions, shared.ShrinkOptions, shared.LabelOptions, shared.CommonOptions):
    input: Names = described(  # type: ignore[assignment]
        (),
        "A tar file, a folder of them, or a pattern with * or {000..099}. It may be repeated.",
        repeated=True,
        of_split=True,
    )
    image_field: str | None = described(
        None, "The photo's extension, such as jpg or left.png, where a sample has several images."
    )
    label_field: str | None = described(
        None,
        "The label's extension, or its place in the JSON, such as json/breed. By default cls or json/label.",
    )

    @property
    def path(self) -> str:
        if not self.input:
            raise WrongOptions(f"{option('input')} is required")
        return os.path.expanduser(self.input[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class TarPlan(Plan):
    """Its parts are the tar files' paths.

    Attributes:
        kinds: Each feature's.
        image_fields: Those of which each sample has one as its image.
        label_type: That of the label's column: text, or lists of it.
        surveyed: For each tar file, its labels and what may tell splits apart, so that they need no reading.
    """

    kinds: Mapping[str, str | None]
    image_fields: Sequence[str]
    label_type: pa.DataType
    surveyed: Mapping[str, pa.RecordBatch] = dataclasses.field(default_factory=dict)

    def narrowed(self, parts: Sequence[Any]) -> "TarPlan":
        return dataclasses.replace(
            super().narrowed(parts), surveyed={each: self.surveyed[each] for each in parts}
        )


def recognises(path: str) -> bool:
    file = first_file(path, TAR_NAME) or path
    with contextlib.suppress(OSError, StorageError), open_file(file) as stored:
        head = stored.read(HEAD_BYTES)
        return is_tar(head) or bool(TAR_NAME.search(file) and b"\0" in head)  # Text has no zeros.
    return bool(TAR_NAME.search(file))


def splits(path: str) -> list[str]:
    return splits_below(path, TAR_NAME)


def plan(options: Options, report: Report) -> TarPlan:
    pattern, shards = _shards(options)
    survey = _SampleSurvey(_key_of(options.label_field) if options.label_field else None)
    with progress_bar("Reading shards", unit="sample") as bar:
        for shard in shards:
            survey.add_shard(shard, bar)
    if not survey.count:
        raise Refusal(options.path, "it holds no sample", "Name its files like 001.jpg and 001.cls.")
    survey.refuse_dotted_names()
    images = survey.image_fields(options.image_field, report)
    if options.label_field and not images:
        raise WrongOptions(f"{option('label_field')} is for images, and the input has none", "Leave it out.")
    label = survey.label(images, report) if images else None
    kinds = {key: survey.kind_of(key) for key in survey.kinds if key not in (*images, label)}
    if odd := [key for key, kind in kinds.items() if kind == AS_WRITTEN]:
        report.note(
            f"{counted(len(odd), 'feature')} of mixed or uneven values, or too fine for float32, stayed as "
            f"written, in bytes: {', '.join(odd[:10])}."
        )
    is_several = any(isinstance(each, tuple) for each in survey.labels.get(label or "", ()))
    found = TarPlan(
        options=dataclasses.replace(
            options, image_field=options.image_field or ",".join(images) or None, label_field=label
        ),
        parts=shards,
        files=shards,
        columns=[_KEY, *kinds, *([IMAGE] if images else []), *([label] if label else [])],
        count=survey.count,
        noun="sample",
        label=label,
        are_features=True,
        kinds=kinds,
        image_fields=images,
        label_type=pa.list_(pa.string()) if is_several else pa.string(),
    )
    found = dataclasses.replace(found, surveyed={shard: survey.batch_of(shard, found) for shard in shards})
    split = with_split_column(dataclasses.replace(found, columns=[*survey.splits]), read, pattern)
    return dataclasses.replace(found, rows=split.rows, count=split.count)


def _shards(options: Options) -> tuple[str, list[str]]:
    """A pattern for the whole input, and the tar files of one split. Other files are passed over."""
    names = [name for given in options.input for name in _expanded(os.path.expanduser(given))]
    found = []
    for name in names:
        below = list(filter(TAR_NAME.search, files_below(name))) if anywhere.isdir(name) else [name]
        if not below:
            raise Refusal(name, "it holds no .tar file", "Check the path.")
        found += below
    paths = find_files(found, any_format=True, allow_gaps=True, to_copy=True)
    paths = list(filter(TAR_NAME.search, paths)) or paths
    if names[1:]:  # Shards that are named one by one may be a part, on purpose.
        folders = zip(*(path.split("/")[:-1] for path in paths), strict=False)
        pattern = "/".join(each[0] if len(set(each)) == 1 else "*" for each in folders) + "/*"
        return pattern, one_split(pattern, paths, options.split, "")
    wanted = "*" if anywhere.isdir(names[0]) else os.path.basename(names[0])
    paths = one_split(names[0], paths, options.split, wanted)
    _refuse_gap(paths, wanted)
    return names[0], paths


def _expanded(pattern: str) -> list[str]:
    if "{" not in pattern:
        return [pattern]
    import bracex

    try:
        return bracex.expand(pattern, keep_escapes=True, limit=limits.SHARDS.most)
    except bracex.ExpansionLimitException:
        raise limits.SHARDS.refusal(pattern, "Correct the numbers in it.") from None


def _refuse_gap(paths: Sequence[str], wanted: str) -> None:
    """These shards' names don't say how many there are, but they count from 0 or 1."""
    sets = collections.defaultdict(set)
    for path in paths:
        if found := re.fullmatch(r"(.*\D)(\d{2,9})(\.[^/\d]+2?)", path):
            sets[found[1], len(found[2]), found[3]].add(int(found[2]))
    for (stem, width, ending), numbers in sets.items():
        first = min(numbers)
        gap = next(number for number in itertools.count(first) if number not in numbers)
        missing = f"{stem}{gap:0{width}}{ending}"
        if first <= 1 and gap < max(numbers) and matches(os.path.basename(missing), wanted):
            way_out = f"Copy it, or name the shards to read, with braces or a repeated {option('input')}."
            raise Refusal("", f"{missing} is missing", way_out)


def _key_of(flag: str) -> str:
    """The key for `.CLS` or `json.Breed`. Fields are in lower case, but JSON's names keep theirs."""
    field, slash, names = flag.lstrip(".").replace("json.", "json/", 1).partition("/")
    return field.lower() + slash + names


def _is_image(field: str) -> bool:
    return looks_like_image(f".{field}") or field.rpartition(".")[2] in ("img", "image")


def _label_in(value: Any) -> str | tuple[str, ...] | None:
    """A label as text, or several, or None if it is blank. Raises `Unusable` if it is no label."""
    if value is None or (isinstance(value, str | bytes) and not value.strip()):
        return None
    kind, values = as_feature(value)
    if kind == AS_WRITTEN:
        raise Unusable("its label is neither a number nor a name")
    if kind == "bytes":
        try:
            texts = [each.decode("utf-8-sig") for each in values]
        except UnicodeDecodeError:
            raise Unusable("its label is not UTF-8 text") from None
    else:
        texts = [str(each if each % 1 else int(each)) for each in values]
    return sys.intern(texts[0]) if len(texts) == 1 else tuple(texts)


def _label_column(labels: Sequence[str | tuple[str, ...] | None], plan: TarPlan) -> pa.Array:
    if not plan.options.classes:  # Only a class list can make -1 a class.
        labels = [None if each == "-1" else each for each in labels]
    if plan.label_type != pa.string():
        labels = [(each,) if isinstance(each, str) else each for each in labels]
    return pa.array(labels, plan.label_type)


def _split_in(sample: Sample, values: Mapping[str, Any], key: str) -> str | None:
    if key == _FOLDER:
        return next(filter(is_split, sample.key.split("/")[:-1]), None)
    if isinstance(value := values.get(key), str | int):
        return as_text(int(value) if isinstance(value, bool) else value).decode()
    return value.decode(errors="replace") if isinstance(value, bytes) else None


class _SampleSurvey:
    """Sees all samples once, without their images. `named_label` is the key that `label_field` gives.

    Attributes:
        labels: For each key that may be the label, its value by the sample's number.
        splits: The same for each key that may tell splits apart.
    """

    def __init__(self, named_label: str | None) -> None:
        self.count, self._named_label = 0, named_label
        self.kinds: dict[str, set[str | None]] = {}
        self.labels: dict[str, list[Any]] = {}
        self.splits: dict[str, list[str | None]] = {}
        self._floats: dict[str, list[float]] = collections.defaultdict(list)
        self._fields = collections.Counter[str]()
        self._images = collections.Counter[frozenset[str]]()  # The image fields that come together.
        self._spans: dict[str, slice] = {}
        self._has_folders = False

    def add_shard(self, shard: str, bar: Any) -> None:
        start, earlier = self.count, dict[int, int]()  # Hashes keep a shard of millions small.
        for sample in samples_of(shard, Report(quiet=True), self._is_needed):
            fields = hash(frozenset(sample.fields))
            if earlier.setdefault(hash(sample.key), fields) != fields:
                cause = f"the files of {sample.key} are not next to each other, so they would be two samples"
                raise Refusal(shard, cause, "Unpack it, and pack it again with `tar --sort=name`.")
            self._add(sample)
            bar.update()
        self._spans[shard] = slice(start, self.count)

    def _is_needed(self, field: str) -> bool:
        return is_decoded(field) or field == self._named_label or may_tell_splits(field)

    def _add(self, sample: Sample) -> None:
        self._fields.update(sample.fields.keys())
        self._images[frozenset(filter(_is_image, sample.fields))] += 1
        self._has_folders |= "/" in sample.key
        try:
            values = values_in(sample)
        except Unusable:  # It is named when it is converted.
            values = {}
        for key, value in values.items():
            if key not in self.kinds:
                self._add_key(key, sample)
            kind, stored = as_feature(value)
            self.kinds[key].add(kind)
            if kind == "float" and len(floats := self._floats[key]) < _FLOATS_COMPARED:
                floats.extend(stored[:_FLOATS_COMPARED])
        if _FOLDER not in self.splits and _split_in(sample, values, _FOLDER):
            self.splits[_FOLDER] = [None] * self.count
        for key, splits in self.splits.items():
            splits.append((split := _split_in(sample, values, key)) and sys.intern(split))
        for key, labels in list(self.labels.items()):
            try:
                labels.append(_label_in(values.get(key)))
            except Unusable:
                del self.labels[key]
        self.count += 1

    def _add_key(self, key: str, sample: Sample) -> None:
        self.kinds[key] = set()
        way_out = f"One is {key[:60]!r}. {_DOTS} JSON's keys have to be the same from sample to sample."
        limits.COLUMNS.check(len(self.kinds), sample.shard, way_out)
        if key == self._named_label if self._named_label else key in _LABEL_KEYS or key.endswith(".cls"):
            self.labels[key] = [None] * self.count
        elif may_tell_splits(key):
            self.splits[key] = [None] * self.count

    def kind_of(self, key: str) -> str | None:
        known = self.kinds[key] - {None}
        if "float" in known and known <= {"float", "int64"}:
            return AS_WRITTEN if made_equal(np.array(self._floats[key], np.float64)) else "float"
        return AS_WRITTEN if len(known) > 1 else next(iter(known), None)

    def refuse_dotted_names(self) -> None:
        """Of names like `cat.17.jpg`, a part ends up in the field, which then no other sample has."""
        odd = [field for field, count in self._fields.items() if count == 1 and "." in field]
        if len(odd) >= _FEWEST_ODD_FIELDS and 2 * len(odd) > self._fields.total():
            cause = f"Most files have an ending of their own, such as .{odd[0]} and .{odd[-1]}"
            raise Refusal("", cause, f"{_DOTS} Rename them, and pack them again.")

    def image_fields(self, named: str | None, report: Report) -> list[str]:
        if named:
            fields = frozenset(each.strip(". ").lower() for each in named.split(","))
            if not fields & self.kinds.keys():
                raise Refusal(
                    "", f"No sample has {option('image_field', named)}", suggestion(named, self.kinds)
                )
        elif 2 * self._images[frozenset()] > self.count:
            return []
        else:
            found = frozenset().union(*self._images)
            fields = frozenset(field for field in found if "." not in field) or found
        for together in self._images:
            if len(both := sorted(together & fields)) > 1:
                raise Refusal(
                    "",
                    f"A sample has the images {both[0]} and {both[1]}",
                    f"Say which is the photo, as in {option('image_field', both[0])}, and the other is kept "
                    f"as bytes. {_DOTS}",
                )
        if not named and any(together - fields for together in self._images):
            report.note(f"The photo is {' or '.join(sorted(fields))}, and other images are kept as bytes.")
        return sorted(fields)

    def label(self, images: Collection[str], report: Report) -> str | None:
        """The first of the usual keys that holds labels, or else the only other one, such as `output.cls`."""
        keys = [key for key, labels in self.labels.items() if any(labels)]
        key = next((key for key in _LABEL_KEYS if key in keys), keys[0] if len(keys) == 1 else None)
        if key and set(self.labels[key]) <= {"-1", None}:
            report.note(f"Every {key} is -1, as in a test set, so the images get no labels.")
            return None
        others = sorted(self.kinds.keys() - {self._named_label, *images})
        if not key and self._named_label:
            hint = suggestion(self._named_label, others) if others else "There is no other feature."
            cause = f"The samples' {self._named_label} is missing, or is not always a number or a name"
            raise Refusal("", cause, f"Give the right {option('label_field')}. {hint}")
        if not key and others:
            report.note(f"The images get no labels. If a feature is one, give it as {option('label_field')}.")
        elif not key and self._has_folders:
            report.note("The images get no labels. If folders are classes, unpack them for `convert images`.")
        return key

    def batch_of(self, shard: str, plan: TarPlan) -> pa.RecordBatch:
        span = self._spans[shard]
        columns = {key: pa.array(splits[span], pa.string()) for key, splits in self.splits.items()}
        if plan.label:
            columns[plan.label] = _label_column(self.labels[plan.label][span], plan)
        numbers = np.arange(span.stop - span.start) + 1
        return pa.record_batch(columns | {PLACE: places(f"{shard}, sample", numbers)})


def read(plan: TarPlan, part: str, columns: Collection[str], report: Report) -> Iterator[pa.RecordBatch]:
    if set(columns) <= set(plan.surveyed[part].schema.names):
        yield plan.surveyed[part]
        return
    for rows in in_chunks(_decoded(plan, part, report), _BATCH_SAMPLES, _BATCH_BYTES, _size_of):
        yield _batch_of(plan, rows)


def _decoded(plan: TarPlan, shard: str, report: Report) -> Iterator[tuple[Sample, dict[str, Any]]]:
    for sample, is_chosen in zip(samples_of(shard, report), _are_chosen(plan, shard), strict=False):
        if not is_chosen:
            continue
        try:
            values = values_in(sample)
            if plan.image_fields:
                values[IMAGE] = _image_in(sample, values, plan.image_fields)
        except Unusable as problem:
            report.leave_out(problem.at(sample.place))
            continue
        yield sample, values


def _size_of(row: tuple[Sample, dict[str, Any]]) -> int:
    values = row[1].values()
    numbers = sum(each.size for each in values if isinstance(each, np.ndarray))
    return 8 * numbers + sum(len(each) for each in values if isinstance(each, bytes))


def _are_chosen(plan: TarPlan, shard: str) -> Iterator[bool]:
    """For each sample, whether it is of the split. Another split's faults are no loss."""
    if not plan.rows:
        return itertools.repeat(True)
    return (each in plan.rows[1] for each in plan.surveyed[shard][plan.rows[0]].to_pylist())


def _image_in(sample: Sample, values: Mapping[str, Any], fields: Sequence[str]) -> tuple[bytes, None, bytes]:
    if (field := next((each for each in fields if each in values), None)) is None:
        raise Unusable(f"it has no {' or '.join(fields)}")
    if not isinstance(values[field], bytes):
        raise Unusable(f"its {field} is no image file")
    return os.fsencode(f"{sample.key}.{field}"), None, values[field]


def _batch_of(plan: TarPlan, rows: Sequence[tuple[Sample, dict[str, Any]]]) -> pa.RecordBatch:
    """It has only the features that one of these samples has."""
    columns = {
        PLACE: named_places([sample.place for sample, _ in rows]),
        _KEY: pa.array([os.fsencode(sample.key) for sample, _ in rows], pa.binary()),
    }
    for key in plan.kinds.keys() & set().union(*(values for _, values in rows)):
        if plan.kinds[key] == AS_WRITTEN:
            found = [sample.fields.get(key, values.get(key)) for sample, values in rows]
        else:
            found = [values.get(key) for _, values in rows]
        columns[key] = column_of(found, plan.kinds[key])
    if plan.rows and plan.rows[0] not in columns:
        columns[plan.rows[0]] = pa.repeat(plan.rows[1][0], len(rows))
    if plan.label:
        columns[plan.label] = _label_column([_label_in(values.get(plan.label)) for _, values in rows], plan)
    if plan.image_fields:
        columns[IMAGE] = pa.array([values[IMAGE] for _, values in rows], IMAGE_TYPE)
    return pa.record_batch(columns)
