"""What the detection parsers do to a training image before they fit it to the model's size."""

import dataclasses
import enum
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_number, check_bool
from official_inputs.ops import box_augment, colours
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.box_augment import Boxed, RandJpegQuality, SsdCropCase, SsdRandomCrop
from official_inputs.ops.randaugment import RandAugment
from official_inputs.order.hashing import derive
from official_inputs.parsers.options import as_interval, augmenter_from, options_from
from official_inputs.parsers.vision.pixels import PixelOptions

_AUG_TYPES = {
    "randaug": RandAugment,
    "autoaug": box_augment.AutoAugmentWithBoxes,
    "ssd_random_crop": SsdRandomCrop,
}


class Draws(enum.IntEnum):
    """Gives each random choice a seed of its own. The flip and the scale take the example's seed itself."""

    AUG_TYPE = 1
    JITTER = 2
    JPEG = 3
    VERTICAL_FLIP = 4
    ANCHORS = 5
    MOSAIC = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistortionOptions(PixelOptions):
    """What the detection parsers do to a training image before they scale it.

    Attributes:
        aug_type: `{"type": KIND, KIND: {...}}`, as in Model Garden. The kind is `"randaug"` with the options
            of `RandAugment`, `"autoaug"` with those of `AutoAugment`, or `"ssd_random_crop"` with those of
            `SsdRandomCrop`. Distances count in the decoded image's pixels.
        color_jitter: Scales brightness, contrast and saturation, each by a random factor within this of 1.
        aug_rand_jpeg: A dict with the options of `RandJpegQuality`. An empty one takes their defaults.
        aug_rand_vflip: Turns half the images upside down.
    """

    aug_type: Any = None
    color_jitter: float = 0.0
    aug_rand_jpeg: Any = None
    aug_rand_vflip: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        augmenter = augmenter_from(self.aug_type, _AUG_TYPES)
        self._set("aug_type", _checked(augmenter) if isinstance(augmenter, SsdRandomCrop) else augmenter)
        as_number("color_jitter", self.color_jitter, 0)
        if self.aug_rand_jpeg is not None:
            self._set("aug_rand_jpeg", options_from(RandJpegQuality, self.aug_rand_jpeg, "aug_rand_jpeg"))
        check_bool("aug_rand_vflip", self.aug_rand_vflip)
        if self.reduce_jpeg and isinstance(self.aug_type, SsdRandomCrop):
            raise ValueError(
                "reduce_jpeg decodes only as many pixels as the whole image needs, and ssd_random_crop "
                "enlarges a part of it. Drop one of them."
            )


def _checked(crop: SsdRandomCrop) -> SsdRandomCrop:
    name, cases = "ssd_random_crop_params", crop.ssd_random_crop_params
    if not isinstance(cases, list | tuple) or not cases:
        raise ValueError(f"{name}={cases!r} must be a list such as [{{'min_object_covered': 0.5}}].")
    return SsdRandomCrop(
        ssd_random_crop_params=[
            case if isinstance(case, SsdCropCase) else options_from(SsdCropCase, case, name) for case in cases
        ],
        aspect_ratio_range=as_interval("aspect_ratio_range", crop.aspect_ratio_range),
        area_range=as_interval("area_range", crop.area_range, 1),
    )


class Distortion:
    """One draw of the options, which moves an image, its boxes and its masks alike.

    Attributes:
        image: The uint8 result.
        boxes: Normalised to that.
    """

    def __init__(self, stored: Boxed, options: DistortionOptions, seed: tf.Tensor) -> None:
        self._stored, self._options, self._seed = stored, options, seed
        image, self.boxes = self._moved(stored, box_augment.FOR_IMAGES)
        if options.color_jitter:
            image = colours.jitter(image, options.color_jitter, derive(seed, Draws.JITTER))
        if options.aug_rand_jpeg:
            image = options.aug_rand_jpeg(image, derive(seed, Draws.JPEG))
        image.set_shape([None, None, options.num_channels])
        self.image = image

    def of_mask(self, mask: tf.Tensor) -> tf.Tensor:
        """Moves a `[height, width, 1]` mask of 0 and 1."""
        if not self._options.aug_type:
            return self._moved(self._stored._replace(image=mask), {}).image
        # Shifts count in pixels, of which `reduce_jpeg` leaves the image fewer.
        size = self._stored.size()
        is_alike = tf.reduce_all(tf.shape(mask)[:2] == size)
        sized = tf.cond(is_alike, lambda: mask, lambda: tf.image.resize(mask, size, "nearest"))
        moved = self._moved(self._stored._replace(image=sized), box_augment.FOR_MASKS).image
        return tf.cast(moved == 1, tf.uint8)  # What comes in from outside is grey.

    def _moved(self, boxed: Boxed, operations: Any) -> Boxed:
        if self._options.aug_type:
            boxed = self._options.aug_type(boxed, derive(self._seed, Draws.AUG_TYPE), operations)
        if not self._options.aug_rand_vflip:
            return boxed
        return tf.cond(
            tf.random.stateless_uniform([], derive(self._seed, Draws.VERTICAL_FLIP)) < 0.5,
            lambda: Boxed(tf.reverse(boxed.image, [0]), box_ops.upside_down(boxed.boxes)),
            lambda: boxed,
        )
