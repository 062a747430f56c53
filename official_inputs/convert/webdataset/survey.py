"""Reads all tar shards once, without their images, to settle each feature's kind, the image and the label."""

import collections
import contextlib
import dataclasses
import logging
from typing import Any

from official_inputs.convert.webdataset.fields import features_of, is_decoded, is_image, labels_in
from official_inputs.convert.webdataset.samples import Sample, samples_of
from official_inputs.errors import DataError, counted, suggestion, warn
from official_inputs.files.values import values_of
from official_inputs.info import class_lists
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)

MIXED = "mixed"  # The kind of a key whose values fit no one kind of feature.
_LABEL_KEYS = ("cls", "class", "json/label", "json/labels", "json/class", "json/cls")
_MOST_KEYS = 10_000
_FEWEST_ODD_FIELDS = 4  # Fewer may be one sample's extras.
_DOTS = "A file's name may have no dot before its extension, since the sample's name ends at the first."


@dataclasses.dataclass(frozen=True)
class Plan:
    """How samples become records. `labels` is by name, if the samples name their classes."""

    count: int
    kinds: dict[str, str | None]
    image_fields: frozenset[str] = frozenset()
    label_key: str | None = None
    classes: tuple[str, ...] = ()
    labels: dict[str, int] | None = None
    num_classes: int = 0
    is_multilabel: bool = False


@dataclasses.dataclass
class _Candidate:
    """What the samples have under a key that may be the label."""

    found: set[Any] = dataclasses.field(default_factory=set)
    is_multilabel: bool = False
    is_usable: bool = True

    def add(self, value: Any) -> None:
        try:
            labels = labels_in(value)
        except ValueError:
            self.is_usable = False
            return
        self.found.update(labels or ())
        self.is_multilabel |= labels is not None and len(labels) != 1


class _Survey:
    """`named_label` is the key that `--label_field` gives."""

    def __init__(self, named_label: str | None) -> None:
        self.count = 0
        self.kinds: dict[str, set[str | None]] = collections.defaultdict(set)
        self.fields = collections.Counter[str]()
        self.images = collections.Counter[frozenset[str]]()  # The image fields that come together.
        self.candidates: dict[str, _Candidate] = collections.defaultdict(_Candidate)
        self.has_folders = False
        self.named_label = named_label

    def add_shard(self, shard: str, bar: Any, left_out: list[str]) -> None:
        earlier: dict[int, int] = {}  # Hashes keep a shard of millions small.
        for sample in samples_of(shard, self._is_needed, left_out.append):
            fields = hash(frozenset(sample.fields))
            if earlier.setdefault(hash(sample.key), fields) != fields:
                raise DataError(
                    f"The files of {sample.key} are not next to each other in {shard}, so they would be two "
                    "samples. Unpack it, and pack it again with `tar --sort=name`."
                )
            self._add(sample)
            bar.update()

    def _is_needed(self, field: str) -> bool:
        return is_decoded(field) or field == self.named_label

    def _may_be_label(self, key: str) -> bool:
        return key == self.named_label if self.named_label else key in _LABEL_KEYS or key.endswith(".cls")

    def _add(self, sample: Sample) -> None:
        self.count += 1
        self.fields.update(sample.fields.keys())
        self.images[frozenset(filter(is_image, sample.fields))] += 1
        self.has_folders |= "/" in sample.key
        with contextlib.suppress(ValueError):  # It is named when it is converted.
            for key, value in features_of(sample.fields).items():
                self.kinds[key].add(_kind_of(value))
                if self._may_be_label(key):
                    self.candidates[key].add(value)
        if max(len(self.kinds), len(self.fields)) > _MOST_KEYS:
            raise DataError(
                f"The samples have over {_MOST_KEYS:,} different features, such as "
                f"{next(reversed(self.kinds or self.fields))} of {sample.name}. {_DOTS} JSON's keys have "
                "to be the same from sample to sample."
            )

    def label_key(self) -> str | None:
        """The first of the usual keys that holds labels, or else the only other one, such as `output.cls`."""
        keys = [key for key, each in self.candidates.items() if each.is_usable and each.found]
        return next((key for key in _LABEL_KEYS if key in keys), keys[0] if len(keys) == 1 else None)


def _kind_of(value: Any) -> str | None:
    try:
        return values_of(value).kind
    except ValueError:
        return MIXED


def plan_for(
    shards: list[str],
    image_field: str | None,
    label_field: str | None,
    classes: list[str],
    left_out: list[str],
) -> Plan:
    survey = _Survey(_key_of(label_field) if label_field else None)
    with progress_bar("Reading shards", unit="sample", delay=1) as bar:
        for shard in shards:
            survey.add_shard(shard, bar, left_out)
    if not survey.count:
        raise DataError(f"{shards[0]} holds no sample. Its files have to be named like 001.jpg and 001.cls.")
    _refuse_dotted_names(survey)
    kinds = {key: _joined(each) for key, each in survey.kinds.items()}
    plan = Plan(survey.count, kinds, _image_fields(survey, image_field))
    if plan.image_fields:
        plan = _labelled(plan, survey, classes)
    elif label_field or classes:
        raise DataError(
            "--label_field and --classes are for samples with images, and these have none. Drop them."
        )
    if mixed := [key for key, kind in kinds.items() if kind == MIXED and key != plan.label_key]:
        _LOG.info(
            "%s of mixed or uneven values, such as %s, stayed as written, in bytes.",
            counted(len(mixed), "feature"),
            mixed[0],
        )
    return plan


def _key_of(flag: str) -> str:
    """The key for `.CLS` or `json.Breed`. Fields are in lower case, but JSON's names keep theirs."""
    field, slash, names = flag.lstrip(".").replace("json.", "json/", 1).partition("/")
    return field.lower() + slash + names


def _refuse_dotted_names(survey: _Survey) -> None:
    """Of names like `cat.17.jpg`, a part ends up in the field, which then no other sample has."""
    odd = [field for field, count in survey.fields.items() if count == 1 and "." in field]
    if len(odd) >= _FEWEST_ODD_FIELDS and 2 * len(odd) > survey.fields.total():
        raise DataError(
            f"Most files have an ending of their own, such as .{odd[0]} and .{odd[-1]}. {_DOTS} Rename "
            "them, and pack them again."
        )


def _joined(kinds: set[str | None]) -> str | None:
    known = kinds - {None}
    return "float" if known == {"float", "int64"} else MIXED if len(known) > 1 else next(iter(known), None)


def _image_fields(survey: _Survey, named: str | None) -> frozenset[str]:
    """The fields of which each sample has one as its image."""
    if named:
        fields = frozenset(each.strip(". ").lower() for each in named.split(","))
        if not fields & survey.kinds.keys():
            raise DataError(f"No sample has --image_field={named}. {suggestion(named, survey.kinds)}")
    elif 2 * survey.images[frozenset()] > survey.count:
        return frozenset()
    else:
        found = frozenset().union(*survey.images)
        fields = frozenset(field for field in found if "." not in field) or found
    for together in survey.images:
        if len(both := sorted(together & fields)) > 1:
            raise DataError(
                f"A sample has the images {both[0]} and {both[1]}. Say which is the photo, as in "
                f"--image_field={both[0]}, and the other is kept as bytes. {_DOTS}"
            )
    if not named and any(together - fields for together in survey.images):
        _LOG.info("The photo is %s, and the other images are kept as bytes.", " or ".join(sorted(fields)))
    return fields


def _labelled(plan: Plan, survey: _Survey, classes: list[str]) -> Plan:
    key = survey.label_key()
    if key is None and (survey.named_label or classes):
        wanted = survey.named_label or _LABEL_KEYS[0]
        others = survey.kinds.keys() - {wanted, *plan.image_fields}
        raise DataError(
            f"The samples' {wanted} is missing, or is not always a whole number or a name. Give the right "
            f"--label_field. {suggestion(wanted, sorted(others)) if others else 'There is no other feature.'}"
        )
    if key is None:
        if plan.kinds.keys() - plan.image_fields:
            _LOG.info(
                "The images get no labels. If one of the features is their class, give it as --label_field."
            )
        elif survey.has_folders:
            warn(
                "The images have no labels. If their folders are classes, unpack them for `official-inputs "
                "convert images`."
            )
        return plan
    label = survey.candidates[key]
    if label.found == {-1}:
        _LOG.info("Every %s is -1, as in a test set, so the images get no labels.", key)
        return plan
    _LOG.info("The label is %s.", key)
    plan = dataclasses.replace(plan, label_key=key, is_multilabel=label.is_multilabel)
    return _with_classes(plan, label.found, classes)


def _with_classes(plan: Plan, found: set[Any], classes: list[str]) -> Plan:
    if all(isinstance(each, int) for each in found):
        if classes and max(found) >= len(classes):
            raise DataError(
                f"A sample has the label {max(found)}, and --classes names only 0 to {len(classes) - 1}. Add "
                "the missing names. If the labels count from 1, put a name for 0 first."
            )
        return dataclasses.replace(plan, classes=tuple(classes), num_classes=len(classes) or max(found) + 1)
    names = set(map(str, found))
    if classes and (unknown := sorted(names - set(classes))):
        raise DataError(
            f"The samples have the class {unknown[0]!r}, which --classes lacks. Correct the name, or add it "
            "at the end of the list."
        )
    classes = classes or class_lists.in_label_order(names)
    labels = class_lists.labels_of(classes)
    return dataclasses.replace(plan, classes=tuple(classes), labels=labels, num_classes=len(classes))
