"""The `detection` parser: an image and its padded list of objects, for any model."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, check_bool, check_choice
from official_inputs.modes import Mode
from official_inputs.ops import boxes as box_ops
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.marks import marks_of
from official_inputs.parsers.vision.mosaic import Columns, TrainingViews
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.scenes import Scene, SceneOptions, scene_parser
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectionOptions(SceneOptions):
    """The options of `detection`.

    Args:
        box_format: `"yxyx"`, `"xyxy"`, `"xywh"` or `"cxcywh"`.
        normalized_boxes: Gives boxes as fractions of the output's size.
        include_mask: Adds each object's mask, of the output's size.
        mask_stride: Masks have one value for so many pixels each way. With 4, their sides are a quarter of
            the output's.
    """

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
    """An image and a padded list of its objects, for any detector.

    It gives `(image, labels)`. `PREDICT_WITH_GT` adds the label `groundtruths`, in the stored image's pixels.
    `PREDICT` gives one dict of `image`, `source_id` and `image_info`.

    | Label | Holds |
    | --- | --- |
    | `boxes` | In the output's pixels, padded with -1 |
    | `classes` | From 1, since 0 is the background. Padded with -1 |
    | `area` | In the stored image's pixels, padded with -1 |
    | `is_crowd` | 1 or 0, padded with 0 |
    | `num_detections` | How many of the objects are real |
    | `source_id` | The image's id |
    | `image_info` | Four rows of `[y, x]`: the stored size, the output size, the scale and the offset |
    | `masks` | With `include_mask`: uint8 0 and 1 |

    Divide a predicted box by the scale to get back to the stored image.

    **The records** may be Model Garden's, the Object Detection API's, Roboflow's, or TFDS's `objects`, whose
    classes move up by one. Only the image, the boxes and the classes have to be there, and in `PREDICT` only
    the image. An image may have no object. This holds for `retinanet` and `maskrcnn` too, as does all below.

    | In a record | What happens |
    | --- | --- |
    | No `area`, `is_crowd`, height or width | They are worked out |
    | Class names and no numbers | Give `label_map` |
    | A box up to a quarter of the image outside it | It is clipped |
    | A box in pixels, inverted or NaN; class 0; lists of unequal length; missing masks | An error |
    | More objects than `max_num_instances` | An error, unless `drop_extra_objects` is set |

    An object that `image/object/difficult` or TFDS's `objects/is_difficult` marks is trained on. In
    `groundtruths` it is among the `is_crowds`, so it is not scored, and false detections inside it are
    excused.

    **Augmentation** acts in training only, in this order: `aug_type`, `color_jitter`, `aug_rand_jpeg`, the
    flips, the random scale and the mosaic. Boxes and masks move with their objects. After a turn or a shear,
    an object's box is the upright one around its moved box. Model Garden leaves the boxes behind in Mask
    R-CNN, and under any policy but `detection_v0`. Here they always move, and those that leave the image are
    dropped.

    **A mosaic** has four tiles, which meet at a random point in the middle half of the output. The example's
    own image fills one of them, chosen at random, and three other records, its partners, fill the rest. So
    each record is still the main image once an epoch.

    - Each image is augmented by itself, enlarged if it would not fill its tile, and cut at a random place.
    - An object is dropped if less than a tenth of its box is in the tile. The main image's objects come
      first, and `source_id` is its id. `image_info` is that of an image of the output's size.
    - A partner's tile stays black if its objects would exceed `max_num_instances`.
    - The pipeline reads four records for every example, however low the frequency. It decodes the partners
      only for a mosaic.
    - If the parser fails on a partner, the example's own record fills all four tiles. The bad record is named
      or skipped when it is the main image.
    """
    options = options_from(DetectionOptions, params, "The detection parser")
    labelled, scored = mode is not Mode.PREDICT, mode is Mode.PREDICT_WITH_GT
    reader = RecordReader(
        options, sample, objects=labelled, masks=labelled and options.include_mask, scored=scored
    )
    views = TrainingViews(options, reader, options.output_size, functools.partial(_columns, options=options))

    def parse(one: Inputs, context: Context) -> Any:
        example = reader.parse(one.records)
        source_id = reader.source_id(example, one.numbers)
        if mode is Mode.TRAIN:
            image, image_info, columns = views(example, one, context)
            return image, {"image_info": image_info, "source_id": source_id, **_padded(columns, options)}
        objects = reader.objects(example) if labelled else None
        if objects is not None:
            options.check_count(objects)
        scene = Scene(example[reader.image_key], objects, options, None)
        image = scene.image(context, options.output_size)
        labels = {"image_info": scene.image_info, "source_id": source_id}
        if not labelled:
            return {"image": image, **labels}
        labels |= _padded(_columns(scene, options), options)
        return image, labels | ({"groundtruths": scene.groundtruths(source_id)} if scored else {})

    marks = functools.partial(marks_of, box_format=options.box_format, normalized=options.normalized_boxes)
    return scene_parser(
        parse,
        reader,
        options,
        takes=("seed", "record_id"),
        preview=Preview(image=options.shown, marks=marks, labels_objects=True),
        partners=views.partners if mode is Mode.TRAIN else 0,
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
    labels = {
        name: box_ops.fit_rows(rows, limit, 0 if name in ("is_crowd", "masks") else -1)
        for name, rows in columns.items()
    }
    return labels | {"num_detections": tf.minimum(count, limit)}
