"""Photos to predict on. The format `images` lists them, and the model's classes tell what is a label."""

import contextlib
import glob
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files import framing, pictures
from official_inputs.files.finding import is_companion
from official_inputs.files.image_keys import IMAGE_KEY
from official_inputs.files.listing import looks_like_image
from official_inputs.files.split_names import ALL
from official_inputs.formats import images
from official_inputs.formats.images import ImagePlan, ListedImage
from official_inputs.formats.options import options_from
from official_inputs.info.class_lists import class_name, several_labels, some_classes
from official_inputs.prepare.probing import ImageFile, ImageInfo, Treatment, probe_image
from official_inputs.problems import Refusal, Report, Unusable


def named_singly(inputs: Sequence[str]) -> list[ListedImage]:
    """Returns the files that `inputs` name, if they are photos."""
    paths = [
        path for each in inputs for path in ([each] if os.path.exists(each) else sorted(glob.glob(each)))
    ]
    others = [path for path in paths if not looks_like_image(path)]
    if len(others) == len(paths) or any(map(os.path.isdir, paths)):
        return []
    return [] if any(map(framing.begins_like_records, others)) else [ListedImage(p, p, None) for p in paths]


def in_folder(root: str, classes: Collection[str], report: Report, **options: Any) -> list[ListedImage]:
    """Returns all files below `root`. Its folders are labels if any is named like one of the `classes`."""
    plan = _plan(root, report, options | {"labels": "none"})
    listed = [image for image in _in_order(plan) if not is_companion(os.path.basename(image.name))]
    if classes and glob.glob("*.[ct]sv", root_dir=root):
        with contextlib.suppress(Refusal):  # The folder needs no labels, so a doubt about them is no fault.
            if os.path.isfile((labelled := _plan(root, Report(quiet=True), options)).source):
                report.note(f"Taking the labels from {labelled.source}.")
                return _with_labels_of(labelled, listed)
    names = sorted({image.name.partition(os.sep)[0] for image in listed if os.sep in image.name})
    labels: dict[str, tuple[str, ...]] = {name: (class_name(name),) for name in names}
    if options.get("labels") == "several":
        labels |= several_labels(root, set(names), classes, Report(quiet=True))
    if any(label in classes for each in labels.values() for label in each):
        return [image._replace(labels=labels.get(image.name.partition(os.sep)[0])) for image in listed]
    if names and classes:
        report.note(
            f"The folders in {root} are not taken for labels: they would be {some_classes(names)}, and the "
            f"model has {some_classes(list(classes))}. --class_names gives its classes other names."
        )
    return listed


def in_list(
    path: str, classes: Collection[str], report: Report, *, trained_on: str | None = None, **options: Any
) -> list[ListedImage]:
    """Returns the files that a list names, in its order. Unlike in training, a row needs no label.

    The labels are in the column that the model was `trained_on`, if the list has that and no other is asked.
    """
    without_labels = options | {"labels": "none", "label_column": None}
    plan = _plan(path, report, without_labels)
    if options.get("labels") == "none":
        return _in_order(plan)
    if not options.get("label_column") and trained_on in plan.columns:
        options["label_column"] = trained_on
    try:
        labelled = _plan(path, Report(quiet=True), options)
    except DataError:
        # Other columns, such as the patient and the age, are no reason to stop unless one may hold labels.
        texts = {*plan.columns, *(cell for image in plan.images for cell in image.cells)}
        words = {word for text in texts for word in (text, *re.split(r"[|,; ]", text))}
        if options.get("label_column") or any(class_name(word) in classes for word in words):
            raise
        report.note(f"No column of {path} has the model's classes, so there are no scores.")
        return _in_order(plan)
    paths, labels = labelled.options.path_column, labelled.options.label_column
    if paths and labels:
        report.note(f"Taking the paths from the column {paths!r}, and the labels from {labels!r}.")
    return _with_labels_of(labelled, _in_order(plan))


def _plan(path: str, report: Report, options: dict[str, Any]) -> ImagePlan:
    given = {name: value for name, value in options.items() if value is not None}
    values = {"split": ALL, "max_left_out": 1, **given, "input": path}
    return images.plan(options_from(images.Options, values, "images"), report)


def _in_order(plan: ImagePlan) -> list[ListedImage]:
    return sorted(plan.images, key=lambda image: image.place)


def _with_labels_of(plan: ImagePlan, listed: list[ListedImage]) -> list[ListedImage]:
    labels = {image.path: image.labels for image in plan.images}
    return [image._replace(labels=labels.get(image.path)) for image in listed]


def read_photo(bits: int | None, path: str) -> ImageInfo | Unusable:
    """Returns the photo as training would store it. One that keeps its bytes is not decoded here."""
    if not os.path.isfile(path):
        return Unusable("it is a broken link, or no ordinary file")
    try:
        encoded = pictures.read_file(path)
    except Unusable as problem:
        return problem
    if encoded.startswith(b"\xff\xd8") and not pictures.may_look_different(encoded):
        return ImageInfo(pictures.Stored(encoded, "jpeg", (0, 0)))
    return probe_image(Treatment(bits=bits), ImageFile(path, encoded))


def record_with(encoded: bytes) -> bytes:
    example = tf.train.Example()
    example.features.feature[IMAGE_KEY].bytes_list.value.append(encoded)
    return example.SerializeToString()


def by_pillow(record: bytes) -> bytes:
    """Returns a record whose image TensorFlow fails on with one that it decodes, or raises `Unusable`."""
    example = tf.train.Example.FromString(record)
    values = example.features.feature[IMAGE_KEY].bytes_list.value
    result = probe_image(Treatment(), ImageFile(None, values[0]), may_keep=False)
    if isinstance(result, Unusable):
        raise result
    values[0] = result.stored.encoded
    return example.SerializeToString()
