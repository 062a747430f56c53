"""The options of the `segmentation` parser."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool, is_int
from official_inputs.ops import decoding, headers
from official_inputs.ops.checks import asserted
from official_inputs.parsers.options import as_height_and_width, options_from, per_channel
from official_inputs.parsers.vision.pixels import PixelOptions

# Model Garden's, then TensorFlow Datasets'.
IMAGE_KEYS = ("image/encoded", "image", "image_left")
MASK_KEYS = ("image/segmentation/class/encoded", "segmentation_mask", "segmentation_label")
IGNORE_LABEL = 255


@dataclasses.dataclass(frozen=True, kw_only=True)
class DenseFeature:
    """An image of a segmentation record that gives channels, as Model Garden's `DenseFeatureConfig` does.

    Args:
        feature_name: The feature that holds it. Each of `additional_dense_features` needs one.
        num_channels: 1, 3, or 4 for a PNG with alpha. By default 3.
        mean: On a scale of 0 to 255: one number, or one for each channel. By default `image_feature` is
            scaled as the parser's options say, and further images with ImageNet's values.
        stddev: Likewise.
    """

    feature_name: str | None = None
    num_channels: int | None = None
    mean: Any = None
    stddev: Any = None

    @classmethod
    def of(cls, option: str, given: Any) -> "DenseFeature":
        feature = options_from(cls, given, option)
        if feature.num_channels is not None and as_int("num_channels", feature.num_channels) not in (1, 3, 4):
            raise ValueError(f"{option} has num_channels={feature.num_channels}, which must be 1, 3 or 4.")
        return feature

    def parts(self) -> list[dict[str, Any]]:
        """The `PixelOptions` that it sets: for its grey or colours, and for any fourth channel."""
        scaling = {name: value for name in ("mean", "stddev") if (value := getattr(self, name)) is not None}
        if self.num_channels != 4:
            return [scaling | ({"num_channels": self.num_channels} if self.num_channels else {})]
        values = {name: per_channel(name, value, 4) for name, value in scaling.items()}
        return [
            {"num_channels": stop - start} | {name: each[start:stop] for name, each in values.items()}
            for start, stop in ((0, 3), (3, 4))
        ]


class Layer(NamedTuple):
    """Channels that follow the image's. A `key` of None is the image's own."""

    key: str | None
    pixels: PixelOptions
    is_fourth: bool

    def decoded(self, encoded: tf.Tensor) -> tf.Tensor:
        if not self.is_fourth:
            return decoding.decode_image(encoded, self.pixels.num_channels)
        missing = ["num_channels=4 needs a PNG with four channels, and this image is none. Use 3."]
        image = tf.io.decode_png(headers.checked_png(asserted(encoded, decoding.is_png(encoded), missing)))
        return tf.ensure_shape(asserted(image, tf.shape(image)[2] == 4, missing)[:, :, 3:], [None, None, 1])


def layers_of(feature: DenseFeature, like: PixelOptions, **scaling: Any) -> list[Layer]:
    """The feature's channels, in the type and layout of `like`. `scaling` holds where it has none itself."""
    form = {"dtype": like.dtype, "data_format": like.data_format} | scaling
    return [
        Layer(feature.feature_name, PixelOptions(**form | part), is_fourth=index == 1)
        for index, part in enumerate(feature.parts())
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationOptions(PixelOptions):
    """The options of `segmentation`. Where Model Garden has a name and a default, they are the same.

    Args:
        output_size: A side, or `[height, width]`. The image is scaled to fit, and padded below and to the
            right.
        preserve_aspect_ratio: False stretches the image and its mask to `output_size`.
        centered_crop: Pads on all sides alike.
        image_field_key: The feature that holds the image. By default `"image/encoded"`, `"image"` or
            `"image_left"`.
        image_feature: Model Garden's way to give that key, `num_channels`, `mean` and `stddev`: a dict with
            the options of `DenseFeature`. A PNG may have 4 channels here.
        additional_dense_features: A list of such dicts, for further images such as depth. They become further
            channels.
        mask_field_key: The feature that holds the mask. By default `"image/segmentation/class/encoded"`,
            `"segmentation_mask"` or `"segmentation_label"`.
        num_classes: If it is given, a label that is neither below it nor `ignore_label` is an error.
        ignore_label: The label of pixels that don't count.
        mask_values: The stored values that become the labels 0, 1, 2 and so on. All others are ignored.
        gt_is_matting_map: The mask is an opacity. Training gets it from 0 to 1, and evaluation as 0 or 1.
        resize_eval_groundtruth: If false, masks keep their size in evaluation, unless the image is stretched.
        groundtruth_padded_size: The size that such masks are padded to.
        crop_size: In training, first takes a random part of this size, from the image as stretched to
            `output_size`. It is then the output's size.
        aug_rand_hflip: Mirrors half the training examples.
        aug_scale_min: The least random scale in training.
        aug_scale_max: The largest. What exceeds the output is cut off at a random place.
    """

    output_size: Any = 512
    preserve_aspect_ratio: bool = True
    centered_crop: bool = False
    image_field_key: str | None = None
    image_feature: Any = None
    additional_dense_features: Any = None

    mask_field_key: str | None = None
    num_classes: int | None = None
    ignore_label: int = IGNORE_LABEL
    mask_values: Any = None
    gt_is_matting_map: bool = False
    resize_eval_groundtruth: bool = True
    groundtruth_padded_size: Any = None

    crop_size: Any = None
    aug_rand_hflip: bool = False
    aug_scale_min: float = 1.0
    aug_scale_max: float = 1.0

    def __post_init__(self) -> None:
        self._take_image_feature()
        super().__post_init__()
        switches = "preserve_aspect_ratio", "centered_crop", "gt_is_matting_map", "resize_eval_groundtruth"
        for name in (*switches, "aug_rand_hflip"):
            check_bool(name, getattr(self, name))
        low = as_number("aug_scale_min", self.aug_scale_min, 0, above=True)
        as_number("aug_scale_max", self.aug_scale_max, low)
        self._check_sizes()
        self._check_labels()

    def _take_image_feature(self) -> None:
        feature = DenseFeature.of("image_feature", self.image_feature or {})
        self._set("image_feature", feature)
        key = {"image_field_key": feature.feature_name} if feature.feature_name else {}
        for name, value in (key | feature.parts()[0]).items():
            if getattr(self, name) is not getattr(SegmentationOptions, name):
                raise ValueError(f"image_feature and {name} say the same. Give one of them.")
            self._set(name, value)

    def _check_sizes(self) -> None:
        for name in ("output_size", "crop_size", "groundtruth_padded_size"):
            given = getattr(self, name)
            # Model Garden's configs have an empty list for none.
            is_set = name == "output_size" or (given is not None and np.size(given))
            self._set(name, as_height_and_width(name, given) if is_set else None)
        if self.crop_size and np.greater(self.crop_size, self.output_size).any():
            raise ValueError(
                f"crop_size={list(self.crop_size)} must fit into output_size={list(self.output_size)}, to "
                "which the image is resized first."
            )
        if self.crop_size and self.reduce_jpeg:
            raise ValueError("reduce_jpeg would be ignored with crop_size. Drop one of them.")
        if self.resize_eval_groundtruth == bool(self.groundtruth_padded_size):
            raise ValueError(
                "resize_eval_groundtruth=False and groundtruth_padded_size go together: masks then keep "
                "their size, and are padded to that one. Give both or neither."
            )
        if self.centered_crop and not self.resize_eval_groundtruth:
            raise ValueError("centered_crop needs resize_eval_groundtruth=True. Drop one of them.")

    def _check_labels(self) -> None:
        as_int("ignore_label", self.ignore_label)
        if self.num_classes is not None:
            as_int("num_classes", self.num_classes, minimum=1)
        if (values := self.mask_values) is None:
            return
        if self.gt_is_matting_map:
            raise ValueError("mask_values would be ignored: a matting map has no labels. Drop one of them.")
        is_list = np.ndim(values) == 1 and all(is_int(each) and 0 <= each <= 255 for each in values)
        if not is_list or not 0 < len(values) == len(set(values)):
            raise ValueError(f"mask_values={values!r} must be a list of distinct numbers from 0 to 255.")
        if self.num_classes and len(values) > self.num_classes:
            raise ValueError(
                f"num_classes={self.num_classes} is too few for the {len(values)} mask_values. Raise it."
            )

    @functools.cached_property
    def layers(self) -> list[Layer]:
        """The channels that follow the image's grey or colours."""
        # One number for all the image's channels also holds for its fourth.
        scaling = {name: getattr(self, name) for name in ("mean", "stddev", "rescale")}
        for_all = {name: value for name, value in scaling.items() if np.size(value) == 1}
        layers = layers_of(self.image_feature, self, **for_all)[1:]
        if not isinstance(self.additional_dense_features or [], list | tuple):
            raise ValueError("additional_dense_features must be a list of mappings. Put it in brackets.")
        for given in self.additional_dense_features or ():
            feature = DenseFeature.of("additional_dense_features", given)
            if not feature.feature_name:
                raise ValueError("Each of additional_dense_features needs its key, as feature_name.")
            layers += layers_of(feature, self)
        if layers and self.reduce_jpeg:
            raise ValueError("reduce_jpeg can't be used with further channels. Leave it out.")
        return layers

    def shown(self, example: Any) -> np.ndarray:
        image = example[0] if isinstance(example, tuple) else example["image"]
        return super().shown(image.take(range(self.num_channels), self.channel_axis))

    @property
    def channel_axis(self) -> int:
        return 2 if self.data_format == "channels_last" else 0
