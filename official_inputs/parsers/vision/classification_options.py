"""The options of the `classification` parser."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from official_inputs.errors import as_int, as_number, check_bool, check_choice
from official_inputs.ops import images
from official_inputs.ops.autoaugment import AutoAugment
from official_inputs.ops.mixup import MixupAndCutmix
from official_inputs.ops.randaugment import RandAugment
from official_inputs.ops.regions import RandomErasing
from official_inputs.parsers.options import (
    as_height_and_width,
    as_interval,
    as_sizes,
    augmenter_from,
    options_from,
)
from official_inputs.parsers.vision.pixels import PixelOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationOptions(PixelOptions):
    """The options of `classification`. Where Model Garden has a name and a default, they are the same.

    Args:
        output_size: A side, or `[height, width]`.
        image_field_key: The feature that holds the image. By default `"image/encoded"` or `"image"`.
        raw_shape: `[height, width]` or `[height, width, channels]`, if that feature holds raw uint8 pixels.
        decode_jpeg_only: Accepted for Model Garden's configs. Either way, each JPEG takes the fast path.
        label_field_key: The feature that holds the label. By default `"image/class/label"` or `"label"`.
        num_classes: A label from this up is an error. One below 0 always is.
        label_offset: Added to each label. -1 suits records that count from 1.
        one_hot: Gives a float32 vector in place of an int32 label. It needs `num_classes`.
        is_multilabel: Gives any number of labels, as a float32 vector of 0 and 1. It needs `num_classes`.
        stored_one_hot: Whether the records hold a 0 or a 1 for each class, and not the classes' numbers. By
            default they are read so if the first records look so. With `is_multilabel`, labels that are all
            `[0, 1]` could be either, so it has to be set.
        with_label: False gives the image alone in any mode, for training with no labels.
        augment: By default on in training only. True is for test-time augmentation, with other draws in each
            of the `epochs`. `preprocess` and exported models never augment.
        views: So many augmentations of each image, as a batch `[rows, views, height, width, channels]`.
            Records that have no label then need none.
        pad_crop: As CIFAR is trained: the whole image is resized, gets a black border of so many pixels, and
            is cropped back at random. It takes the place of `aug_crop`, so evaluation gets the whole image.
        aug_crop: Takes a random crop in training, and a centre crop otherwise. False resizes the whole image.
        aug_rand_hflip: Mirrors half the images. Turn it off for digits and text.
        crop_area_range: The random crop's share of the area.
        crop_aspect_ratio_range: The random crop's width over its height.
        center_crop_fraction: The centre crop's share of the short side.
        tf_resize_method: `"bilinear"` or `"bicubic"`.
        color_jitter: Scales brightness, contrast and saturation, each by a random factor within this of 1.
        aug_type: `{"type": "randaug", "randaug": {...}}` with the options of `RandAugment`, or
            `{"type": "autoaug", "autoaug": {...}}` with those of `AutoAugment`.
        three_augment: Makes the image grey, solarises it or blurs it, as in DeiT III.
        repeated_augment: In training, each record gives so many examples in a row, each augmented in its own
            way. An epoch still draws each record once, so with 3, `num_examples` and `steps_per_epoch`
            triple. For DeiT's length of training, keep your number of steps. The copies are the same on any
            number of hosts, and the batch size needn't divide by 3. A `Stream` can't do it.
        random_erasing: A dict with the options of `RandomErasing`. An empty one takes their defaults.
        mixup_and_cutmix: A dict with the options of `MixupAndCutmix`. An empty one takes their defaults. It
            needs `num_classes`, and training labels become float32 vectors. For the same form in evaluation,
            set `one_hot`.
    """

    output_size: Any = 224
    image_field_key: str | None = None
    raw_shape: Any = None
    decode_jpeg_only: bool = True

    label_field_key: str | None = None
    num_classes: int | None = None
    label_offset: int = 0
    one_hot: bool = False
    is_multilabel: bool = False
    stored_one_hot: bool | None = None
    with_label: bool = True

    augment: bool | None = None
    views: int | None = None
    pad_crop: int = 0
    aug_crop: bool = True
    aug_rand_hflip: bool = True
    crop_area_range: Sequence[float] = (0.08, 1.0)
    crop_aspect_ratio_range: Sequence[float] = (3 / 4, 4 / 3)
    center_crop_fraction: float = 0.875
    tf_resize_method: str = "bilinear"

    color_jitter: float = 0.0
    aug_type: Any = None
    three_augment: bool = False
    repeated_augment: int | None = None
    random_erasing: Any = None
    mixup_and_cutmix: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        augmentations = "aug_crop", "aug_rand_hflip", "three_augment"
        for name in ("decode_jpeg_only", "one_hot", "is_multilabel", "with_label", *augmentations):
            check_bool(name, getattr(self, name))
        if self.repeated_augment is not None:
            self._set("repeated_augment", as_int("repeated_augment", self.repeated_augment, minimum=1))
        for name in ("stored_one_hot", "augment"):
            if getattr(self, name) is not None:
                check_bool(name, getattr(self, name))
        as_int("pad_crop", self.pad_crop, minimum=0)
        if self.views is not None:
            as_int("views", self.views, minimum=1)
            if self.mixup_and_cutmix is not None:
                raise ValueError("views and mixup_and_cutmix don't go together. Leave one out.")
        self._set("output_size", as_height_and_width("output_size", self.output_size))
        if self.raw_shape is not None:
            shape = as_sizes(
                "raw_shape", self.raw_shape, (2, 3), "[height, width] or [height, width, channels]"
            )
            self._set("raw_shape", (*shape, 1)[:3])
            if self.raw_shape[2] > 4:
                raise ValueError(
                    f"raw_shape={list(shape)} must end with the channels, of which there are 1 to 4."
                )
            if self.reduce_jpeg:
                raise ValueError(
                    "reduce_jpeg would be ignored: with raw_shape nothing is decoded. Drop one of them."
                )
        as_int("label_offset", self.label_offset)
        if self.num_classes is not None:
            as_int("num_classes", self.num_classes, minimum=1)
        elif self.one_hot or self.is_multilabel or self.mixup_and_cutmix is not None:
            raise ValueError(
                "one_hot, is_multilabel and mixup_and_cutmix need num_classes, the length of a label."
            )
        self._set("crop_area_range", as_interval("crop_area_range", self.crop_area_range, 1))
        self._set(
            "crop_aspect_ratio_range", as_interval("crop_aspect_ratio_range", self.crop_aspect_ratio_range)
        )
        as_number("center_crop_fraction", self.center_crop_fraction, 0, 1, above=True)
        check_choice("tf_resize_method", self.tf_resize_method, images.RESIZE_METHODS)
        as_number("color_jitter", self.color_jitter, 0)
        self._set("aug_type", augmenter_from(self.aug_type, {"randaug": RandAugment, "autoaug": AutoAugment}))
        for name, kind in (("random_erasing", RandomErasing), ("mixup_and_cutmix", MixupAndCutmix)):
            if getattr(self, name) is not None:
                self._set(name, options_from(kind, getattr(self, name), name))
