"""Reads all tar shards once, without their images, to settle each feature's kind, the image and the label."""

import collections
import contextlib
import dataclasses
import logging
from typing import Any

from official_inputs.convert.webdataset.fields import features_of, is_decoded, is_image
from official_inputs.convert.webdataset.samples import Sample, samples_of
from official_inputs.errors import DataError, counted, suggestion, warn
from official_inputs.files.images import class_lists
from official_inputs.files.values import values_of
from official_inputs.progress import progress_bar

_LOG = logging.getLogger(__name__)

AS_TEXT = "text"  # The kind of a key whose values fit no one kind of feature.
_LABEL_KEYS = ("cls", "class", "json/label", "json/labels", "json/class", "json/cls")
_MOST_KEYS = 10_000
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


class _Survey:
    def __init__(self, label_keys: tuple[str, ...]) -> None:
        self.count = 0
        self.kinds: dict[str, set[str | None]] = collections.defaultdict(set)
        self.images = collections.Counter[frozenset[str]]()  # The image fields that come together.
        self.labels: dict[str, set[Any]] = {key: set() for key in label_keys}
        self.has_folders = False

    def add_shard(self, shard: str, bar: Any, left_out: list[str]) -> None:
        earlier: dict[int, int] = {}  # Hashes keep a shard of millions small.
        for sample in samples_of(shard, is_decoded, left_out):
            fields = hash(frozenset(sample.fields))
            if earlier.setdefault(hash(sample.key), fields) != fields:
                raise DataError(
                    f"The files of {sample.key} are not next to each other in {shard}, so they would be two "
                    "samples. Unpack it, and pack it again with `tar --sort=name`."
                )
            self._add(sample)
            bar.update()

    def _add(self, sample: Sample) -> None:
        self.count += 1
        self.images[frozenset(filter(is_image, sample.fields))] += 1
        self.has_folders |= "/" in sample.key
        with contextlib.suppress(ValueError):  # It is named when it is converted.
            for key, value in features_of(sample.fields).items():
                self.kinds[key].add(kind := _kind_of(value))
                if key in self.labels and kind in ("int64", "bytes"):
                    self.labels[key].update(listed(value))
        if len(self.kinds) > _MOST_KEYS:
            raise DataError(
                f"The samples have over {_MOST_KEYS:,} different features, such as "
                f"{next(reversed(self.kinds))} of {sample.name}. {_DOTS} JSON's keys have to be the same "
                "from sample to sample."
            )


def listed(value: Any) -> list[Any]:
    """A label or a list of them, as a list of whole numbers or of names."""
    stored = values_of(value)
    return [each.decode(errors="replace") if stored.kind == "bytes" else each for each in stored.values]


def _kind_of(value: Any) -> str | None:
    try:
        return values_of(value).kind
    except ValueError:
        return AS_TEXT


def plan_for(
    shards: list[str],
    image_field: str | None,
    label_field: str | None,
    classes: list[str],
    left_out: list[str],
) -> Plan:
    label_keys = (label_field.replace("json.", "json/", 1),) if label_field else _LABEL_KEYS
    survey = _Survey(label_keys)
    with progress_bar("Reading shards", unit="sample", delay=1) as bar:
        for shard in shards:
            survey.add_shard(shard, bar, left_out)
    if not survey.count:
        raise DataError(f"{shards[0]} holds no sample. Its files have to be named like 001.jpg and 001.cls.")
    plan = Plan(
        survey.count,
        {key: _joined(kinds) for key, kinds in survey.kinds.items()},
        _image_fields(survey, image_field),
    )
    label_key = next(
        (key for key in label_keys if survey.labels[key] and "float" not in survey.kinds[key]), None
    )
    if (label_field or classes) and not plan.image_fields:
        raise DataError(
            "--label_field and --classes are for samples with images, and these have none. Drop them."
        )
    if (label_field or classes) and not label_key:
        raise DataError(
            f"No sample has a whole number or a name as {label_keys[0]}. Give the right --label_field. "
            f"{suggestion(label_keys[0], survey.kinds)}"
        )
    if plan.image_fields and label_key and survey.labels[label_key] == {-1}:
        _LOG.info("Every %s is -1, as in a test set, so the images get no labels.", label_key)
    elif plan.image_fields and label_key:
        plan = _with_labels(plan, label_key, survey.labels[label_key], classes)
    elif plan.image_fields and survey.has_folders and plan.kinds.keys() <= plan.image_fields:
        warn(
            "The images have no labels. If their folders are classes, unpack them for `official-inputs "
            "convert images`."
        )
    if mixed := [key for key, kind in plan.kinds.items() if kind == AS_TEXT and key != plan.label_key]:
        _LOG.info(
            "%s of mixed or uneven values, such as %s, became text, as JSON.",
            counted(len(mixed), "feature"),
            mixed[0],
        )
    return plan


def _joined(kinds: set[str | None]) -> str | None:
    known = kinds - {None}
    return "float" if known == {"float", "int64"} else AS_TEXT if len(known) > 1 else next(iter(known), None)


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


def _with_labels(plan: Plan, key: str, found: set[Any], classes: list[str]) -> Plan:
    _LOG.info("The label is %s.", key)
    if all(isinstance(each, int) for each in found):
        if classes and max(found) >= len(classes):
            raise DataError(
                f"A sample has the label {max(found)}, and --classes names only 0 to {len(classes) - 1}. Add "
                "the missing names. If the labels count from 1, put a name for 0 first."
            )
        return dataclasses.replace(
            plan, label_key=key, classes=tuple(classes), num_classes=len(classes) or max(found) + 1
        )
    names = {class_lists.class_name(str(each)) for each in found} - {""}
    if classes and (unknown := sorted(names - set(classes))):
        raise DataError(
            f"The samples have the class {unknown[0]!r}, which --classes lacks. Correct the name, or add it "
            "at the end of the list."
        )
    classes = classes or class_lists.in_label_order(names)
    labels = {name: label for label, name in enumerate(classes)}
    return dataclasses.replace(
        plan, label_key=key, classes=tuple(classes), labels=labels, num_classes=len(classes)
    )
