"""The `retinanet` parser: Model Garden's dense targets, with a faster way to match anchors."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from official.vision.ops import anchor

from official_inputs.errors import as_int, as_number, check_bool, is_number
from official_inputs.modes import Mode
from official_inputs.ops.anchors import AnchorMatcher
from official_inputs.order.shuffles import ceil_div
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import marks_of
from official_inputs.parsers.vision.mosaic import Columns, TrainingViews
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.scenes import Scene, SceneOptions, scene_parser
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorOptions(SceneOptions):
    """The anchors of `retinanet` and `maskrcnn`, as in Model Garden.

    Args:
        min_level: The first level of the feature pyramid. Level `n` has anchors every `2**n` pixels.
        max_level: The last.
        num_scales: How many sizes of anchors each level has.
        aspect_ratios: The anchors' widths over their heights.
        anchor_size: The side of a level's smallest anchor, in multiples of that level's stride.
        pad: Pads the image to a multiple of `2**max_level`.
    """

    min_level: int = 3
    max_level: int = 7
    num_scales: int = 3
    aspect_ratios: Sequence[float] = (0.5, 1.0, 2.0)
    anchor_size: float = 4.0
    pad: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        as_int("max_level", self.max_level, minimum=as_int("min_level", self.min_level, minimum=0))
        as_int("num_scales", self.num_scales, minimum=1)
        as_number("anchor_size", self.anchor_size, 0, above=True)
        check_bool("pad", self.pad)
        _check_positive("aspect_ratios", self.aspect_ratios)

    @property
    def padded_size(self) -> list[int]:
        stride = 2**self.max_level if self.pad else 1
        return [ceil_div(side, stride) * stride for side in self.output_size]

    @functools.cached_property
    def anchors(self) -> dict[str, np.ndarray]:
        generate = anchor.build_anchor_generator(
            self.min_level, self.max_level, self.num_scales, self.aspect_ratios, self.anchor_size
        )
        with tf.init_scope():
            return {level: boxes.numpy() for level, boxes in generate(tuple(self.padded_size)).items()}

    def anchor_boxes(self) -> dict[str, tf.Tensor]:
        return collections.OrderedDict((level, tf.constant(boxes)) for level, boxes in self.anchors.items())


@dataclasses.dataclass(frozen=True, kw_only=True)
class RetinaNetOptions(AnchorOptions):
    """The options of `retinanet`, with Model Garden's names and defaults.

    Args:
        match_threshold: The IoU from which an anchor is an object's.
        unmatched_threshold: The IoU below which an anchor is background. Between the two, it is ignored.
        box_coder_weights: Four factors for the box targets: of y, x, height and width.
    """

    match_threshold: float = 0.5
    unmatched_threshold: float = 0.5
    box_coder_weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        matched_from = as_number("match_threshold", self.match_threshold, 0, 1)
        as_number("unmatched_threshold", self.unmatched_threshold, 0, matched_from)
        if self.box_coder_weights is not None:
            _check_positive("box_coder_weights", self.box_coder_weights, length=4)


def _check_positive(name: str, values: Any, length: int | None = None) -> None:
    is_list = isinstance(values, list | tuple) and values and len(values) == (length or len(values))
    if not is_list or not all(is_number(value) and value > 0 for value in values):
        raise ValueError(f"{name}={values!r} must be a list of {length or 'some'} numbers above 0.")


def predictor(options: AnchorOptions, sample: Sequence[bytes]) -> Parser:
    """The parser for `PREDICT`, which gives what a model with anchors needs to map its results back."""
    reader = RecordReader(options, sample, objects=False, masks=False)

    def parse(one: Inputs, context: Context) -> dict[str, Any]:
        example = reader.parse(one.records)
        scene = Scene(example[reader.image_key], None, options, None)
        return {
            "image": scene.image(context, options.padded_size),
            "image_info": scene.image_info,
            "source_id": reader.source_id(example, one.numbers),
            "anchor_boxes": options.anchor_boxes(),
        }

    preview = Preview(image=options.shown, labels_objects=True)
    return scene_parser(parse, reader, options, takes=("record_id",), preview=preview)


def retinanet(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """An image and Model Garden's dense targets for RetinaNet.

    It reads the records of `detection`, and augments as that does. It reads no attributes of objects.

    It gives `(image, labels)`, with the labels `cls_targets`, `box_targets`, `cls_weights`, `box_weights`,
    `anchor_boxes` and `image_info`. Outside training it adds `groundtruths`. `PREDICT` gives one dict of
    `image`, `source_id`, `image_info` and `anchor_boxes`.
    """
    options = options_from(RetinaNetOptions, params, "The retinanet parser")
    if mode is Mode.PREDICT:
        return predictor(options, sample)
    reader = RecordReader(options, sample, objects=True, masks=False, scored=mode is not Mode.TRAIN)
    thresholds = options.unmatched_threshold, options.match_threshold
    matcher = AnchorMatcher(options.anchors, thresholds, options.box_coder_weights)
    views = TrainingViews(options, reader, options.padded_size, _columns, lists_objects=False)

    def labels_of(objects: Columns, image_info: tf.Tensor) -> dict[str, Any]:
        return matcher.targets(**objects) | {"anchor_boxes": options.anchor_boxes(), "image_info": image_info}

    def augment(one: Inputs, context: Context) -> Any:
        view = views(reader.parse(one.records), one, context)
        return view.image, labels_of(view.objects, view.image_info)

    def parse(one: Inputs, context: Context) -> Any:
        example = reader.parse(one.records)
        scene = Scene(example[reader.image_key], reader.objects(example), options, None)
        labels = labels_of(_columns(scene), scene.image_info)
        labels["groundtruths"] = scene.groundtruths(reader.source_id(example, one.numbers))
        return scene.image(context, options.padded_size), labels

    marks = functools.partial(marks_of, coder_weights=options.box_coder_weights)
    preview = Preview(image=options.shown, marks=marks, labels_objects=True)
    if mode is Mode.TRAIN:
        return scene_parser(
            augment, reader, options, takes=("seed",), preview=preview, partners=views.partners
        )
    return scene_parser(parse, reader, options, takes=("record_id",), preview=preview)


def _columns(scene: Scene) -> Columns:
    objects = scene.visible()
    return {"boxes": objects.boxes, "classes": objects.classes}
