"""Segmentation: a PNG mask for each image, of the image's own size."""

import contextlib
import dataclasses
import os
import pathlib
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import counted
from official_inputs.files.suffixes import Suffix
from official_inputs.garden.segmentation import SegmentationTask
from official_inputs.info.data_info import info_of_files
from official_inputs.inspection.contact_sheet import LabelOverlay, Tile
from official_inputs.inspection.text_tables import aligned
from official_inputs.ops import images
from official_inputs.ops.masks import padded_mask
from official_inputs.parsers.vision.marks import IGNORED, covered_size, label_names
from official_inputs.parsers.vision.segmentation import decoded_mask, labels_in
from official_inputs.parsers.vision.segmentation_options import MASK_KEYS, SegmentationOptions
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.image_predictor import ImagePredictor
from official_inputs.predicting.outputs import csv_file
from official_inputs.predicting.predictor import Outputs
from official_inputs.predicting.request import Request
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Report
from official_inputs.terminal import printable

_INDEX, _CLASSES = "masks.csv", "classes.csv"
_LONGEST_STEM = 200  # In bytes. File systems take names of 255.

# Takes an example, and unless that has no result, its PNG file's bytes and any score.
Add = Callable[..., None]


class SegmentationPredictor(ImagePredictor):
    task_type, experiments, result = SegmentationTask, ("small_segmentation",), "predicted_masks"
    writes_folder = True

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        super().__init__(task, description, request)
        self._options = options = SegmentationOptions(**self.description.params)
        count = min(task.task_config.model.num_classes, 256)  # A mask has no room for more.
        # Masks get the values of those that the model learned from.
        self._values = [0, 255] if options.gt_is_matting_map else list(options.mask_values or range(count))
        self._confusions = np.zeros([len(self._values)] * 2, np.int64)
        self._misfits: list[str] = []
        self._last_iou: float | None = None  # For the tile, which is asked for right after `write`.
        specs = tf.TensorSpec([None] * 3), tf.TensorSpec([4, 2])
        self._result = tf.function(self._labels_and_png, specs, autograph=False)
        self._truth = tf.function(
            lambda encoded: labels_in(decoded_mask(encoded, options), options, training=False),
            [tf.TensorSpec([], tf.string)],
            autograph=False,
        )

    @classmethod
    def describe(cls, task: Any) -> Description:
        data = task.task_config.validation_data
        return Description(parser=task.parser_of(data), params=task._options(data))

    @classmethod
    def with_names(cls, task: Any, description: Description) -> Description:
        info = task.input_fn(task.task_config.train_data).source.info
        classes = label_names(list(info.class_names.values()), description.params)
        files = {"mask_values": info.files[Suffix.MASK_VALUES]} if Suffix.MASK_VALUES in info.files else {}
        return dataclasses.replace(description, classes=classes, files=files)

    def conversion(self, report: Report, **options: Any) -> Conversion:
        """The values of masks mean what they did in training."""
        if self.input.format == "segmentation":
            options["classes"] = self.description.files.get("mask_values")
        return super().conversion(report, **options)

    def batch_size(self, examples: Examples) -> int:
        return min(super().batch_size(examples), max(2**22 // int(np.prod(self._options.output_size)), 1))

    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        logits = self.task.outputs(inputs["image"], self.model)["logits"]
        return {"logits": logits, "image_info": inputs["image_info"]}

    def serve(self, inputs: Any) -> dict[str, tf.Tensor]:
        outputs = self.forward(inputs)
        rows = outputs["logits"], outputs["image_info"]
        masks = tf.map_fn(lambda row: self._result(*row)[1], rows, fn_output_signature=tf.string)
        # TensorFlow Serving's REST interface needs this ending to send bytes.
        return outputs | {"mask_bytes": masks}

    def _covered(self, logits: tf.Tensor, image_info: tf.Tensor) -> tf.Tensor:
        """The logits for each pixel of the model's image that is not padding."""
        size, covered = self._options.output_size, covered_size(image_info)
        top, left = tf.unstack((size - covered) // 2) if self._options.centered_crop else (0, 0)
        resized = tf.image.resize(logits[:, :, : len(self._values)], size)
        return resized[top : top + covered[0], left : left + covered[1]]

    def _labels_and_png(self, logits: tf.Tensor, image_info: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        logits, size = self._covered(logits, image_info), tf.cast(image_info[0], tf.int32)
        if self._options.gt_is_matting_map:
            values = images.to_uint8(255 * tf.image.resize(tf.nn.softmax(logits)[:, :, 1:], size))
            return tf.cast(values[:, :, 0] > 127, tf.int32), tf.io.encode_png(values)
        labels = _likeliest(logits, size)
        return labels, tf.io.encode_png(tf.gather(np.array(self._values, np.uint8), labels)[:, :, None])

    @contextlib.contextmanager
    def writing(self, examples: Examples, path: str) -> Iterator[None]:
        keys = (self._options.mask_field_key, *MASK_KEYS)
        self._key = next((key for key in keys if key in examples.keys.kinds), "")
        self._other_classes = self._compare_classes(examples.paths) if self._key else ""
        self._key = "" if self._other_classes else self._key
        classes = {value: self._name_of(label) for label, value in enumerate(self._values)}
        # Photos that were named one by one have whole paths as their names.
        is_folder = any(map(os.path.isdir, self.request.inputs))
        common = "" if is_folder else _shared_folder(examples.files)
        within = posixpath.join(common, "")
        with mask_folder(path, classes, within=within, scored=bool(self._key)) as self._add:
            yield

    def _compare_classes(self, paths: Sequence[str]) -> str:
        """Why the masks at `paths` can't be scored, if their class list has other labels than the model."""
        if not paths and "mask_values" not in self.description.files:
            return (
                "No scores: the model's folder doesn't tell which value of a mask is which class. Convert "
                "the masks with the training data's classes, and predict on those records."
            )
        names = list(info_of_files(paths).class_names.values())
        for label, name in label_names(names, self.description.params).items():
            if label in self.description.classes and self.label_of.get(name) != label:
                return (
                    f"No scores: label {label} is {name!r} in the input's masks, and "
                    f"{self._name_of(label)!r} in the model. Convert them again, with the training data's "
                    "_mask_values.csv as --classes."
                )
        return ""

    def _name_of(self, label: int) -> str:
        return self.description.classes.get(label) or f"class {self._values[label]}"

    def write(self, example: Example, outputs: Outputs) -> float:
        labels, png = (x.numpy() for x in self._result(outputs["logits"], outputs["image_info"]))
        self._last_iou = None
        if (confusions := self._confusions_of(example, labels)) is not None and confusions.any():
            self._confusions += confusions
            self._last_iou = float(np.nanmean(_ious(confusions)))
        self._add(example, png, *[] if self._last_iou is None else [self._last_iou])
        return 0 if self._last_iou is None else 1 - self._last_iou

    def _confusions_of(self, example: Example, labels: np.ndarray) -> np.ndarray | None:
        """The pixels of each true and predicted class, or None with no true mask that fits."""
        if not (stored := example.values(self._key)):
            return None
        count = len(self._values)
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            true = self._truth(stored[0]).numpy().astype(int)
            counts = true != self._options.ignore_label
            if true.shape == labels.shape and true[counts].max(initial=0) < count:
                pairs = (true * count + labels)[counts]
                return np.bincount(pairs, minlength=count**2).reshape(count, count)
        self._misfits.append(example.name)
        return None

    def write_bad(self, example: Example) -> None:
        self._add(example)

    def tile(self, example: Example, pixels: np.ndarray, outputs: Outputs) -> Tile:
        labels = tf.argmax(self._covered(outputs["logits"], outputs["image_info"]), 2, tf.int32)
        labels = padded_mask(labels, pixels.shape[:2], IGNORED, centred=self._options.centered_crop)
        names = {label: self._name_of(label) for label in range(len(self._values))}
        segments = LabelOverlay.of(labels.numpy()[:, :, 0], names)
        first = segments.caption if self._last_iou is None else f"mean IoU {self._last_iou:.2f}"
        return Tile(pixels, f"{first}\n{example.short_name}", [], segments)

    def summary(self) -> list[str]:
        if self._other_classes:
            return [self._other_classes]
        if self._misfits:  # Scores of the rest would leave out just what the model can't do.
            return [
                f"No scores: for {counted(len(self._misfits), 'image')}, such as {self._misfits[0]}, the "
                "mask doesn't fit the image or the model's classes. `official-inputs check` lists them."
            ]
        if not (pixels := self._confusions).any():
            return []
        ious, rows = _ious(pixels), [["Class", "Pixels", "IoU", "Most often taken for"]]
        for label in np.flatnonzero(~np.isnan(ious)).tolist():
            wrong = np.where(np.arange(len(ious)) == label, 0, pixels[label])
            other = printable(self._name_of(int(wrong.argmax())))
            taken_for = f"{other} ({wrong.max() / pixels[label].sum():.1%})" if wrong.any() else ""
            rows.append(
                [printable(self._name_of(label)), f"{pixels[label].sum():,}", f"{ious[label]:.4f}", taken_for]
            )
        totals = f"Mean IoU: {np.nanmean(ious):.4f}", f"Pixel accuracy: {pixels.trace() / pixels.sum():.4f}"
        return [*aligned(rows), "", *totals]


def _shared_folder(paths: Sequence[str]) -> str:
    try:
        return posixpath.commonpath([posixpath.dirname(path) for path in paths]) if paths else ""
    except ValueError:  # Only some are absolute.
        return ""


def _likeliest(logits: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """The label of each pixel, once `logits` are resized to `size`.

    For a large photo, all classes at once would take gigabytes. So it takes singly those that win somewhere.
    """
    winners, _ = tf.unique(tf.reshape(tf.argmax(logits, 2, tf.int32), [-1]))

    def better(best: tuple[tf.Tensor, tf.Tensor], label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        scores = tf.image.resize(logits[:, :, label, None], size)[:, :, 0]
        return tf.maximum(scores, best[0]), tf.where(scores > best[0], label, best[1])

    start = tf.fill(size, -np.inf), tf.zeros(size, tf.int32)
    return tf.foldl(better, winners, start, parallel_iterations=1)[1]


def _ious(confusions: np.ndarray) -> np.ndarray:
    """NaN for a class that is neither there nor predicted."""
    union = confusions.sum(0) + confusions.sum(1) - confusions.diagonal()
    return confusions.diagonal() / np.where(union, union, np.nan)


@contextlib.contextmanager
def mask_folder(folder: str, classes: Mapping[int, str], *, within: str, scored: bool) -> Iterator[Add]:
    """Yields a function that adds a mask to the local `folder`. Names lose the beginning `within`."""
    taken = {_INDEX, _CLASSES}

    def add(example: Example, png: bytes | None = None, *score: float) -> None:
        name = "" if png is None else _free_name(_stem(example, within), taken)
        add_row([example.name, name, *score])
        if name:
            path = pathlib.Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png or b"")

    with csv_file(posixpath.join(folder, _CLASSES), ["value", "name"]) as add_row:
        for row in classes.items():
            add_row(row)
    header = ["file", "mask", "mean_iou"] if scored else ["file", "mask"]
    with csv_file(posixpath.join(folder, _INDEX), header) as add_row:
        yield add


def _stem(example: Example, within: str) -> str:
    """The name without its extension, as a path that stays inside the folder, whatever a record holds."""
    if example.place and example.name == "{}, record {}".format(*example.place):
        return f"{posixpath.basename(example.place[0])}-{example.place[1]}"
    name = posixpath.splitext(posixpath.normpath(example.name).removeprefix(within))[0]
    parts = (part for part in re.split(r"[/\\]", name) if part.strip("."))
    return "/".join(map(_safe, parts)) or str(example.number)


def _safe(part: str) -> str:
    shortened = part.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
    # A folder must not get the name of a file.
    return re.sub(r"[\x00-\x1f:]|\.(?=(png|csv)$)", "_", shortened, flags=re.IGNORECASE)


def _free_name(stem: str, taken: set[str]) -> str:
    name, copy = f"{stem}.png", 1
    while name.casefold() in taken:  # Some file systems ignore case.
        copy += 1
        name = f"{stem}-{copy}.png"
    taken.add(name.casefold())
    return name
