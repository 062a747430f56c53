"""The `detection` parser: an image and its padded list of objects, for any model."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, check_bool, check_choice
from official_inputs.modes import Mode
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.imaging import PLAIN, Imaging
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import marks_of
from official_inputs.parsers.vision.objects import Objects, RecordReader
from official_inputs.parsers.vision.scenes import Scene, SceneOptions
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectionOptions(SceneOptions):
    """See docs/detection.md."""

    box_format: str = "yxyx"
    normalized_boxes: bool = False
    include_mask: bool = False
    mask_stride: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("box_format", self.box_format, box_ops.FORMATS)
        check_bool("normalized_boxes", self.normalized_boxes)
        check_bool("include_mask", self.include_mask)
        as_int("mask_stride", self.mask_stride, minimum=1)


def detection(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    options = options_from(DetectionOptions, params, "The detection parser")
    labelled = mode is not Mode.PREDICT
    reader = RecordReader(options, sample, objects=labelled, masks=labelled and options.include_mask)

    @tf.autograph.experimental.do_not_convert
    def parse(
        record: tf.Tensor, seed: tf.Tensor, record_id: tf.Tensor, *, oi_imaging: Imaging = PLAIN
    ) -> Any:
        example = reader.parse(record)
        scene = Scene(
            reader.encoded_image(example), options, seed if mode is Mode.TRAIN else None, oi_imaging
        )
        image, source_id = scene.image(options.output_size), reader.source_id(example, record_id)
        labels = {"image_info": scene.image_info, "source_id": source_id}
        if not labelled:
            return {"image": image, **labels}
        objects = reader.objects(example)
        labels |= _labels(scene, scene.visible(objects, training=mode is Mode.TRAIN), options)
        if mode is Mode.PREDICT_WITH_GT:
            labels["groundtruths"] = scene.groundtruths(objects, source_id)
        return image, labels

    marks = functools.partial(marks_of, box_format=options.box_format, normalized=options.normalized_boxes)
    return Parser(each=parse, _preview=Preview(image=options.shown, marks=marks, labels_objects=True))


def _labels(scene: Scene, objects: Objects, options: DetectionOptions) -> dict[str, tf.Tensor]:
    count, limit = tf.size(objects.classes), options.max_num_instances
    options.warn_of_too_many(count)
    boxes = objects.boxes / box_ops.twice(options.output_size) if options.normalized_boxes else objects.boxes
    labels = {
        "boxes": box_ops.fit_rows(box_ops.in_format(boxes, options.box_format), limit, -1),
        "classes": box_ops.fit_rows(tf.cast(objects.classes, tf.int32), limit, -1),
        "is_crowd": box_ops.fit_rows(tf.cast(objects.is_crowd, tf.int32), limit, 0),
        "area": box_ops.fit_rows(objects.areas, limit, -1),
        "num_detections": tf.minimum(count, limit),
    }
    if options.include_mask:
        labels["masks"] = box_ops.fit_rows(scene.masks(objects.masks[:limit], options.mask_stride), limit, 0)
    return labels
