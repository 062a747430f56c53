"""The `maskrcnn` parser: Model Garden's own, behind our reading and checking of the record."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from official.vision.dataloaders import maskrcnn_input

from official_inputs.errors import as_int, as_number, check_bool
from official_inputs.modes import Mode
from official_inputs.ops.decoding import decode_image
from official_inputs.ops.imaging import PLAIN, Imaging
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.retinanet import AnchorOptions, predictor
from official_inputs.parsing.parser import Parser

# Options of the other detection parsers that Model Garden's parser doesn't have.
_FIXED = (
    "num_channels",
    "mean",
    "stddev",
    "rescale",
    "data_format",
    "keep_aspect_ratio",
    "pad",
    "reduce_jpeg",
)
_OURS = ("num_classes", "label_map", "regenerate_source_id")


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskRcnnOptions(AnchorOptions):
    """See docs/detection.md."""

    output_size: Any = 1024
    min_level: int = 2
    max_level: int = 6
    num_scales: int = 1
    anchor_size: float = 8.0
    rpn_match_threshold: float = 0.7
    rpn_unmatched_threshold: float = 0.3
    rpn_batch_size_per_im: int = 256
    rpn_fg_fraction: float = 0.5
    aug_rand_vflip: bool = False
    include_mask: bool = False
    outer_boxes_scale: float = 1.0
    mask_crop_size: int = 112

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("rpn_match_threshold", "rpn_unmatched_threshold", "rpn_fg_fraction"):
            as_number(name, getattr(self, name), 0, 1)
        for name in ("rpn_batch_size_per_im", "mask_crop_size"):
            as_int(name, getattr(self, name), minimum=1)
        for name in ("aug_rand_vflip", "include_mask"):
            check_bool(name, getattr(self, name))
        as_number("outer_boxes_scale", self.outer_boxes_scale, 1)
        changed = [name for name in _FIXED if getattr(self, name) != getattr(AnchorOptions, name)]
        for name in changed + ["dtype"] * (self.dtype == "uint8"):
            raise ValueError(
                f"The maskrcnn parser can't honour {name}={getattr(self, name)!r}. Leave it out."
            )


def maskrcnn(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """Makes the parser. Its augmentation and sampling of anchors are stateful, and differ between runs."""
    options = options_from(MaskRcnnOptions, params, "The maskrcnn parser")
    if mode is Mode.PREDICT:
        return predictor(options, sample)
    reader = RecordReader(options, sample, objects=True, masks=options.include_mask)
    theirs = {
        f.name: getattr(options, f.name) for f in dataclasses.fields(options) if f.name not in _FIXED + _OURS
    }
    finish = maskrcnn_input.Parser(**theirs | {"output_size": list(options.output_size)}).parse_fn(
        mode is Mode.TRAIN
    )

    @tf.autograph.experimental.do_not_convert
    def decode(
        record: tf.Tensor, record_id: tf.Tensor, *, oi_imaging: Imaging = PLAIN
    ) -> dict[str, tf.Tensor]:
        example = reader.parse(record)
        (image, _), objects = oi_imaging.decoded(reader.encoded_image(example), 3), reader.objects(example)
        size = tf.shape(image)[:2]
        options.warn_of_too_many(tf.size(objects.classes))
        decoded = {
            "image": image,
            "source_id": reader.source_id(example, record_id),
            "height": tf.cast(size[0], tf.int64),
            "width": tf.cast(size[1], tf.int64),
            "groundtruth_boxes": objects.boxes,
            "groundtruth_classes": objects.classes,
            "groundtruth_is_crowd": objects.is_crowd,
            "groundtruth_area": objects.pixel_areas(size),
        }
        if options.include_mask:
            decoded["groundtruth_instance_masks"] = _masks(objects.masks, size)
        return decoded

    return Parser(each=decode, _preview=Preview(image=options.shown, labels_objects=True)).then(each=finish)


def _masks(encoded: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    def decode(one: tf.Tensor) -> tf.Tensor:
        return tf.cast(decode_image(one, 1)[:, :, 0] > 0, tf.float32)

    return tf.cond(
        tf.size(encoded) > 0,
        lambda: tf.map_fn(decode, encoded, fn_output_signature=tf.TensorSpec([None, None])),
        lambda: tf.zeros([0, size[0], size[1]]),
    )
