"""The `maskrcnn` parser: Model Garden's targets for region proposals, and masks cropped to their boxes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from official.vision.ops import preprocess_ops

from official_inputs.errors import as_int, as_number, check_bool
from official_inputs.modes import Mode
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.anchors import AnchorMatcher
from official_inputs.ops.fitting import Form, fitted
from official_inputs.order.hashing import derive
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.mosaic import Columns, TrainingViews
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.pixels import PixelOptions
from official_inputs.parsers.vision.retinanet import AnchorOptions, predictor
from official_inputs.parsers.vision.scenes import Draws, Scene, scene_parser
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.chains import Function
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskRcnnOptions(AnchorOptions):
    """The options of `maskrcnn`, with Model Garden's names.

    Args:
        output_size: As for any scene.
        min_level: The first level of the feature pyramid.
        max_level: The last.
        num_scales: How many sizes of anchors each level has.
        anchor_size: The side of a level's smallest anchor, in multiples of that level's stride.
        rpn_match_threshold: The IoU from which an anchor is an object's.
        rpn_unmatched_threshold: The IoU below which an anchor is background.
        rpn_batch_size_per_im: How many anchors of an image count.
        rpn_fg_fraction: The largest share of those that are objects'.
        include_mask: Adds each object's mask, cropped to its box, as a square.
        outer_boxes_scale: In training, masks are cropped to boxes that are so much larger: `gt_outer_boxes`.
        mask_crop_size: The side of that square.
    """

    output_size: Any = 1024
    min_level: int = 2
    max_level: int = 6
    num_scales: int = 1
    anchor_size: float = 8.0
    rpn_match_threshold: float = 0.7
    rpn_unmatched_threshold: float = 0.3
    rpn_batch_size_per_im: int = 256
    rpn_fg_fraction: float = 0.5
    include_mask: bool = False
    outer_boxes_scale: float = 1.0
    mask_crop_size: int = 112

    def __post_init__(self) -> None:
        super().__post_init__()
        matched_from = as_number("rpn_match_threshold", self.rpn_match_threshold, 0, 1)
        as_number("rpn_unmatched_threshold", self.rpn_unmatched_threshold, 0, matched_from)
        as_number("rpn_fg_fraction", self.rpn_fg_fraction, 0, 1)
        for name in ("rpn_batch_size_per_im", "mask_crop_size"):
            as_int(name, getattr(self, name), minimum=1)
        check_bool("include_mask", self.include_mask)
        as_number("outer_boxes_scale", self.outer_boxes_scale, 1)


def maskrcnn(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """An image and Model Garden's targets for Mask R-CNN or Faster R-CNN.

    It reads the records of `detection`, and augments as that does. It gives `(image, labels)`, and the labels
    always have `anchor_boxes` and `image_info`.

    | Mode | Further labels |
    | --- | --- |
    | Training | `rpn_score_targets`, `rpn_box_targets`, `gt_boxes` and `gt_classes` |
    | Training with `include_mask` | Also `gt_masks` and `gt_outer_boxes` |
    | Evaluation | `groundtruths` |

    `PREDICT` gives what `retinanet` does. Unlike Model Garden, it draws the anchors that count from the
    example's seed, like the augmentation.
    """
    options, training = options_from(MaskRcnnOptions, params, "The maskrcnn parser"), mode is Mode.TRAIN
    if mode is Mode.PREDICT:
        return predictor(options, sample)
    reader = RecordReader(options, sample, objects=True, masks=options.include_mask, scored=not training)
    views = TrainingViews(options, reader, options.padded_size, functools.partial(_columns, options=options))
    return scene_parser(
        _for_training(options, views) if training else _for_evaluation(options, reader),
        reader,
        options,
        takes=("seed",) if training else ("record_id",),
        preview=Preview(image=options.shown, labels_objects=True),
        partners=views.partners if training else 0,
    )


def _for_training(options: MaskRcnnOptions, views: TrainingViews) -> Function:
    thresholds = options.rpn_unmatched_threshold, options.rpn_match_threshold
    matcher = AnchorMatcher(options.anchors, thresholds, None)

    def augment(one: Inputs, context: Context) -> Any:
        image, image_info, objects = views(views.reader.parse(one.records), one, context)
        labels = {"anchor_boxes": options.anchor_boxes(), "image_info": image_info}
        labels |= matcher.proposal_targets(
            objects["gt_boxes"],
            derive(one.seeds, Draws.ANCHORS),
            options.rpn_batch_size_per_im,
            options.rpn_fg_fraction,
        )
        labels |= {
            name: box_ops.fit_rows(rows, options.max_num_instances, -1) for name, rows in objects.items()
        }
        return image, labels

    return augment


def _columns(scene: Scene, options: MaskRcnnOptions) -> Columns:
    objects, limit = scene.visible(), options.max_num_instances
    columns = {"gt_boxes": objects.boxes, "gt_classes": objects.classes}
    if not options.include_mask:
        return columns
    outer = objects.boxes[:limit]
    if options.outer_boxes_scale != 1:
        outer = scene.clipped(box_ops.enlarged(outer, options.outer_boxes_scale))
    masks = scene.mask_crops(objects.masks[:limit], scene.traced_back(outer), options.mask_crop_size)
    return columns | {"gt_outer_boxes": outer, "gt_masks": masks}


def _for_evaluation(options: MaskRcnnOptions, reader: RecordReader) -> Function:
    def parse(one: Inputs, context: Context) -> Any:
        example = reader.parse(one.records)
        objects, limit = reader.objects(example), options.max_num_instances
        scene = Scene(example[reader.image_key], objects, options, None)
        truth = scene.groundtruths(reader.source_id(example, one.numbers))
        # Model Garden's two parsers differ in these.
        labels = {"image_info": truth.pop("image_info"), "anchor_boxes": options.anchor_boxes()}
        truth["num_detections"] = truth["num_detections"][0]
        if options.include_mask:
            masks = scene.mask_crops(objects.masks[:limit], objects.boxes[:limit], options.mask_crop_size)
            truth["masks"] = box_ops.fit_rows(masks, limit, -1)
        return _evaluation_image(scene, options, context), labels | {"groundtruths": truth}

    return parse


def _evaluation_image(scene: Scene, options: MaskRcnnOptions, context: Context) -> Any:
    """In Model Garden's form, it has Model Garden's bits, for which it is normalised before it is resized."""
    has_own_form = options.mean_and_stddev() != PixelOptions().mean_and_stddev()
    if has_own_form or options.data_format != "channels_last" or options.dtype == "uint8" or context.as_uint8:
        return scene.image(context, options.padded_size)
    form = Form(options.dtype, padded_size=options.padded_size)
    return fitted(preprocess_ops.normalize_image(scene.pixels), scene.placement, form)
