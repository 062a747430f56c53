"""Detection: COCO's result JSON, in the image's own pixels and the user's own ids."""

import contextlib
import dataclasses
import json
import pathlib
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf
from official.vision.ops import mask_ops
from pycocotools import mask as rle

from official_inputs.errors import counted, warn
from official_inputs.files.suffixes import Suffix
from official_inputs.formats.objects import ObjectPlan
from official_inputs.garden.coco_truth import run_lengths
from official_inputs.garden.detection import MaskRCNNTask, RetinaNetTask
from official_inputs.info.class_lists import some_classes
from official_inputs.info.label_maps import id_offset_in, read_label_map
from official_inputs.inspection.contact_sheet import Tile
from official_inputs.parsers.vision.marks import Mark
from official_inputs.predicting.class_names import stored_names
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.image_predictor import ImagePredictor
from official_inputs.predicting.outputs import text_file
from official_inputs.predicting.predictor import Outputs
from official_inputs.predicting.request import Request
from official_inputs.predicting.scores import Confusions, UnknownClasses
from official_inputs.prepare.boxes import class_ids
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Report
from official_inputs.terminal import printable

_ID_KEYS = ("image/source_id", "image/id")
_SURE = 0.3  # By default, the score from which a box is drawn, and matched with the labels.
_FOR_ANY_BATCH = ("batched", "v2", "v3")  # Model Garden's other kinds of NMS need a fixed batch size.
_EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]
_UNSCORED = ("image/object/is_crowd", "image/object/difficult")
_NAMES_KEY = "image/object/class/text"
_LEAST_OVERLAP = 0.5


class DetectionPredictor(ImagePredictor):
    task_type, experiments = (RetinaNetTask, MaskRCNNTask), ("small_retinanet", "maskrcnn_resnetfpn_coco")
    options, result = (*ImagePredictor.options, "min_score"), "detections.json"

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        generator = task.task_config.model.detection_generator
        generator.apply_nms = True
        if generator.nms_version not in _FOR_ANY_BATCH:
            generator.nms_version = "batched"
        super().__init__(task, description, request)
        labels = range(task.task_config.model.num_classes)
        self._own_ids = [label - description.id_offset for label in labels]
        self._sure = _SURE if request.min_score is None else request.min_score
        self._unknown = UnknownClasses(len(labels), self.description.name_of)
        self._confusions = Confusions(self._unknown.name_of, "Objects")
        self._boxes, self._sure_boxes, self._empty, self._has_known = 0, 0, 0, False

    @classmethod
    def describe(cls, task: Any) -> Description:
        params = task._options(task.task_config.validation_data)
        params.pop("label_map", None)  # Predicting reads no labels through the parser.
        return Description(parser=task.parser_of(task.task_config.validation_data), params=params)

    @classmethod
    def with_names(cls, task: Any, description: Description) -> Description:
        config, data = task.task_config, task.task_config.train_data
        if label_map := task._options(data).get("label_map"):
            names = {number: name for name, number in read_label_map(label_map).items()}
        else:
            label_map = task.input_fn(data).source.info.files.get(Suffix.LABEL_MAP)
            names = stored_names(task, {}, range(1, config.model.num_classes), objects=True)
        offset = id_offset_in(label_map) if isinstance(label_map, str) else 0
        if data.tfds_name and not label_map:  # The parser adds 1 to TFDS's labels.
            offset = 1
        return dataclasses.replace(description, classes=names, id_offset=offset)

    def conversion(self, report: Report, **options: Any) -> Conversion:
        """Results for a COCO file get its own ids."""
        conversion = super().conversion(report, **options)
        if conversion.name == "coco":
            _, names, offset = class_ids(cast(ObjectPlan, conversion.plan), None)
            if self.description.classes:
                self._use_ids({name: number - offset for number, name in names.items()}, self.input.path)
            else:
                self._own_ids = [label - offset for label in range(len(self._own_ids))]
        return conversion

    def _use_ids(self, ids: dict[str, int], path: str) -> None:
        """Classes that the file lacks get ids above its own, so that they pass for none of those."""
        classes = self.description.classes
        own = {label: ids[name] for name, label in self.label_of.items() if name in ids}
        lacking = [label for label in range(1, len(self._own_ids)) if label not in own]
        spare = {label: number for number, label in enumerate(lacking, max(ids.values(), default=0) + 1)}
        self._own_ids[1:] = [spare.get(n) or own[n] for n in range(1, len(self._own_ids))]
        if named := [classes[label] for label in lacking if label in classes]:
            warn(f"{path} lacks {some_classes(named)}. Results for those get ids above the file's own.")

    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        info = inputs["image_info"]
        found = self.model(
            inputs["image"], anchor_boxes=inputs["anchor_boxes"], image_shape=info[:, 1], training=False
        )
        outputs = {
            "num_detections": tf.cast(found["num_detections"], tf.int32),
            "detection_scores": found["detection_scores"],
            "detection_classes": tf.cast(found["detection_classes"], tf.int32),
            "image_info": info,
        }
        for name in found.keys() & {"detection_boxes", "detection_outer_boxes"}:
            outputs[name] = found[name] / tf.tile(info[:, 2:3], [1, 1, 2])
        return outputs | {name: found[name] for name in found.keys() & {"detection_masks"}}

    def serve(self, inputs: Any) -> dict[str, tf.Tensor]:
        """Under the names that Model Garden's exporter gives them."""
        outputs = self.forward(inputs)
        labels, count = outputs["detection_classes"], outputs["num_detections"]
        is_real = tf.sequence_mask(count, tf.shape(labels)[1])
        labels = tf.where(is_real, labels, 0)
        names = map(self.description.name_of, range(1, len(self._own_ids)))
        return outputs | {
            "detection_classes": tf.gather([-1, *self._own_ids[1:]], labels),
            "detection_class_names": tf.gather(["", *names], labels),
        }

    @contextlib.contextmanager
    def writing(self, examples: Examples, path: str) -> Iterator[None]:
        self._id_of, self._has_labels = _image_ids(examples), has_objects(examples)
        with text_file(path) as file:
            self._append = file.write
            self._append("[")
            yield
            self._append("\n]\n")

    def write(self, example: Example, outputs: Outputs) -> float:
        found = _from_score(outputs, self.request.min_score or 0)
        boxes, masks = _as_xywh(found["detection_boxes"]), _masks(found, outputs["image_info"][0])
        self._empty += not len(boxes)
        self._sure_boxes += int(np.sum(found["detection_scores"] >= self._sure))
        for box, label, score in zip(
            boxes, found["detection_classes"].tolist(), found["detection_scores"], strict=True
        ):
            entry = {
                "image_id": self._id_of(example),
                "category_id": self._own_ids[label],
                "bbox": list(map(_short, box)),
                "score": _short(score),
                "file_name": example.name,
                "category_name": self.description.name_of(label),
            }
            self._append(f"{',' if self._boxes else ''}\n{json.dumps(entry | next(masks, {}))}")
            self._boxes += 1
        pairs = self._pairs(example, outputs)
        for true, predicted in pairs:
            self._confusions.add(true, predicted)
        return sum(true != predicted for true, predicted in pairs)

    def _true_label(self, name: str, stored: int) -> int:
        label = self.label_of.get(name, -1) if self.goes_by_name(name, stored) else stored
        is_known = label in range(len(self._own_ids))
        return label if is_known else self._unknown.label_of(name or self.description.name_of(stored))

    def _pairs(self, example: Example, outputs: Outputs) -> list[tuple[int | None, int | None]]:
        if not self._has_labels:
            return []
        truth = truth_of(example, outputs["image_info"][0], self._true_label)
        self._has_known |= any(label < len(self._own_ids) for label in truth.labels)
        found = _from_score(outputs, self._sure)
        return paired(truth, _as_xywh(found["detection_boxes"]), found["detection_classes"].tolist())

    def tile(self, example: Example, pixels: np.ndarray, outputs: Outputs) -> Tile:
        found, scale, marks = _from_score(outputs, self._sure), np.tile(outputs["image_info"][2], 2), []
        outer = found.get("detection_outer_boxes", found["detection_boxes"])
        for n, label in reversed(list(enumerate(found["detection_classes"].tolist()))):  # The surest on top.
            mask = (
                (found["detection_masks"][n] >= 0.5, outer[n] * scale) if "detection_masks" in found else ()
            )
            text = f"{self.description.name_of(label)} {found['detection_scores'][n]:.0%}"
            marks.append((Mark(label, found["detection_boxes"][n] * scale, *mask), printable(text)))
        caption = f"{counted(len(marks), 'object')} from {self._sure:.0%}"
        if self._has_labels:
            pairs = self._pairs(example, outputs)
            missed, false = (sum(pair[side] is None for pair in pairs) for side in (1, 0))
            confused = sum(true != predicted for true, predicted in pairs) - missed - false
            caption += f", {missed} missed, {false} false, {confused} confused"
        return Tile(pixels, f"{caption}\n{example.short_name}", marks)

    def summary(self) -> list[str]:
        lines, unknown = self._confusions.lines(), self._unknown.names
        if unknown and not self._has_known:
            lines = [self.no_scores(unknown)]
        elif lines:
            lines.insert(0, f"Boxes with a score from {self._sure:g}, matched where they overlap by half:")
            if unknown:
                lines.append(f"The model lacks {some_classes(unknown)}, so it finds none of those objects.")
        empty = f", and none in {counted(self._empty, 'image')}" if self._empty else ""
        lines.append(f"Found {counted(self._boxes, 'object')}{empty}.")
        if unsure := self._boxes - self._sure_boxes:
            lines.append(
                f"The score is below {self._sure:g} for {unsure:,} of them. Those are written, but not "
                "drawn. --min_score sets the least score for both."
            )
        return lines


def _from_score(outputs: Outputs, least: float) -> Outputs:
    """The detections that have at least this score, the surest first."""
    scores = outputs["detection_scores"][: outputs["num_detections"]]
    rows = np.argsort(-scores, kind="stable")[: np.sum(scores >= least)]
    return {name: values[rows] for name, values in outputs.items() if name.startswith("detection_")}


def _as_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, [1, 0]], boxes[:, [3, 2]] - boxes[:, [1, 0]]])


def _short(value: np.float32) -> float:
    """With no more digits than float32 has."""
    return float(str(value))


def _masks(found: Outputs, size: np.ndarray) -> Iterator[dict[str, Any]]:
    """Each mask in COCO's run lengths. They are pasted singly, since each has the whole image's size."""
    boxes = _as_xywh(found.get("detection_outer_boxes", found["detection_boxes"]))
    for mask, box in zip(found.get("detection_masks", ()), boxes, strict=False):
        (pasted,) = mask_ops.paste_instance_masks(mask[None], box[None], *map(int, size))
        yield {"segmentation": run_lengths(pasted)}


def _image_ids(examples: Examples) -> Callable[[Example], int | str]:
    """The stored ids, or file names that are numbers, if they differ. Otherwise images count from 1."""

    def typed(value: Any) -> int | str:
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        return int(text) if text.isdecimal() else text

    stems = {typed(pathlib.PurePath(name).stem) for name in examples.files}
    if stems and len(stems) == len(examples.files) and all(isinstance(stem, int) for stem in stems):
        return lambda example: typed(pathlib.PurePath(example.name).stem)
    for key in _ID_KEYS:
        stored = {typed(values[0]) for values in examples.keys.values(key) if values} - {""}
        if stored and len(stored) == len(examples.sample):
            return lambda example: typed(next(iter(example.values(key)), example.name))
    return lambda example: example.number + 1


class Truth(NamedTuple):
    boxes: np.ndarray  # x, y, width and height, in pixels.
    labels: list[int]
    is_ignored: list[bool]  # A crowd, or a difficult object.


def has_objects(examples: Examples) -> bool:
    return any(examples.keys.values(_EDGES[0]))


def truth_of(example: Example, size: np.ndarray, label_of: Callable[[str, int], int]) -> Truth:
    """A record's objects. `label_of` takes each one's stored name and label, which may be "" and -1."""
    stored = zip_longest(example.texts(_NAMES_KEY), example.values("image/object/class/label"))
    labels = [label_of(name or "", -1 if label is None else label) for name, label in stored]
    rows = list(zip(labels, *map(example.values, _EDGES), strict=False))
    corners = np.reshape([row[1:] for row in rows], (-1, 4)) * np.tile(size[::-1], 2)
    unscored = {at for key in _UNSCORED for at, mark in enumerate(example.values(key)) if mark}
    is_ignored = [at in unscored or not row[0] for at, row in enumerate(rows)]
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    return Truth(boxes, labels[: len(rows)], is_ignored)


def paired(truth: Truth, boxes: np.ndarray, labels: list[int]) -> list[tuple[int | None, int | None]]:
    """The true and the predicted class of each match, miss and false alarm. `boxes` come surest first.

    Objects go to detections of their own class first, as in COCO's scoring, and only then to others.
    """
    # pycocotools reads an array's memory as rows, whatever its layout.
    sides = (np.ascontiguousarray(each, float) for each in (boxes, truth.boxes))
    overlaps = np.reshape(rle.iou(*sides, truth.is_ignored), (len(boxes), len(truth.boxes)))
    is_ignored, true = np.array(truth.is_ignored, bool), np.array(truth.labels)
    is_free, waiting = ~is_ignored, dict(enumerate(labels))
    pairs: list[tuple[int | None, int | None]] = []
    for takes_any_class in (False, True):
        for row, label in list(waiting.items()):
            fits = overlaps[row] * (is_free & ((true == label) | takes_any_class))
            if fits.max(initial=0) >= _LEAST_OVERLAP:
                is_free[fits.argmax()] = False
                pairs.append((truth.labels[fits.argmax()], waiting.pop(row)))
    false = [
        label for row, label in waiting.items() if overlaps[row, is_ignored].max(initial=0) < _LEAST_OVERLAP
    ]
    return pairs + [(None, label) for label in false] + [(label, None) for label in true[is_free].tolist()]
