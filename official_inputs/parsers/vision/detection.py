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
from official_inputs.parsers.vision.mosaic import Columns, TrainingViews
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.scenes import Scene, SceneOptions, filled_size
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectionOptions(SceneOptions):
    """See docs/guides/detect-objects.md."""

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
    labelled, scored = mode is not Mode.PREDICT, mode is Mode.PREDICT_WITH_GT
    reader = RecordReader(
        options, sample, objects=labelled, masks=labelled and options.include_mask, scored=scored
    )
    views = TrainingViews(options, reader, options.output_size, functools.partial(_columns, options=options))

    @tf.autograph.experimental.do_not_convert
    def parse(
        record: tf.Tensor, seed: tf.Tensor, record_id: tf.Tensor, *, oi_imaging: Imaging = PLAIN
    ) -> Any:
        example = reader.parse(record)
        source_id = reader.source_id(example, record_id)
        if mode is Mode.TRAIN:
            image, image_info, columns = views(example, record, seed, oi_imaging)
            return image, {"image_info": image_info, "source_id": source_id, **_padded(columns, options)}
        objects = reader.objects(example) if labelled else None
        scene = Scene(reader.encoded_image(example), objects, options, None, oi_imaging)
        image, labels = (
            scene.image(options.output_size),
            {"image_info": scene.image_info, "source_id": source_id},
        )
        if not labelled:
            return {"image": image, **labels}
        labels |= _padded(_columns(scene, options), options)
        return image, labels | ({"groundtruths": scene.groundtruths(source_id)} if scored else {})

    marks = functools.partial(marks_of, box_format=options.box_format, normalized=options.normalized_boxes)
    return Parser(
        each=parse,
        _preview=Preview(image=options.shown, marks=marks, labels_objects=True),
        _partners=views.partners if mode is Mode.TRAIN else 0,
        _arrival=options.arrival(filled_size),
    )


def _columns(scene: Scene, options: DetectionOptions) -> Columns:
    objects = scene.visible()
    boxes = objects.boxes / box_ops.twice(options.output_size) if options.normalized_boxes else objects.boxes
    columns = {
        "boxes": box_ops.in_format(boxes, options.box_format),
        "classes": tf.cast(objects.classes, tf.int32),
        "is_crowd": tf.cast(objects.is_crowd, tf.int32),
        "area": objects.areas,
    }
    if options.include_mask:
        columns["masks"] = scene.masks(objects.masks[: options.max_num_instances], options.mask_stride)
    return columns


def _padded(columns: Columns, options: DetectionOptions) -> dict[str, tf.Tensor]:
    count, limit = tf.size(columns["classes"]), options.max_num_instances
    options.warn_of_too_many(count)
    labels = {
        name: box_ops.fit_rows(rows, limit, 0 if name in ("is_crowd", "masks") else -1)
        for name, rows in columns.items()
    }
    return labels | {"num_detections": tf.minimum(count, limit)}
