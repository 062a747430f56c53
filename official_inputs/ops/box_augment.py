"""Model Garden's augmentations for detection, stateless. Each keeps the boxes on their objects."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import tensorflow as tf

from official_inputs.errors import as_int, as_number
from official_inputs.ops import autoaugment, images, regions
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.randaugment import WARPS, Draw, Operation
from official_inputs.order.hashing import derive


class ImageWithBoxes(NamedTuple):
    """A uint8 image or mask with its normalised boxes. A box that leaves the image stays, and is empty."""

    image: tf.Tensor
    boxes: tf.Tensor

    def size(self) -> tf.Tensor:
        return tf.shape(self.image)[:2]


def _warping(warp_of: Callable[[tf.Tensor, Draw], regions.Warp]) -> Operation:
    def operation(boxed: ImageWithBoxes, draw: Draw) -> ImageWithBoxes:
        warp, sides = warp_of(boxed.image, draw), box_ops.twice(boxed.size())
        # By box, corner, and y or x. A warp counts from the first pixel's centre, and a box from its edge.
        corners = tf.gather(boxed.boxes * sides, [[0, 1], [0, 3], [2, 1], [2, 3]], axis=1) - 0.5
        (xx, xy, x_shift), (yx, yy, y_shift) = warp
        y, x = corners[..., 0] - y_shift, corners[..., 1] - x_shift
        moved = tf.stack([xx * y - yx * x, yy * x - xy * y], 2) / (xx * yy - xy * yx) + 0.5
        around = tf.concat([tf.reduce_min(moved, 1), tf.reduce_max(moved, 1)], 1) / sides
        boxes = tf.where(box_ops.are_filled(boxed.boxes)[:, None], tf.clip_by_value(around, 0.0, 1.0), 0.0)
        return ImageWithBoxes(regions.warped(boxed.image, warp), boxes)

    return operation


def _shifted_in_boxes(boxed: ImageWithBoxes, draw: Draw) -> ImageWithBoxes:
    """Moves the pixels in some boxes up or down, with Model Garden's probability and distance."""
    seed = tf.cast([draw.fraction * 2**24, 0], tf.int32)
    is_chosen = tf.random.stateless_uniform(tf.shape(boxed.boxes)[:1], seed) < draw.probability / 3
    edges = tf.cast(tf.round(boxed.boxes * box_ops.twice(boxed.size())), tf.int32)

    def shift(image: tf.Tensor, box: tf.Tensor) -> tf.Tensor:
        corner, extent = box[:2], box[2:] - box[:2]
        patch = regions.warped(images.crop(image, corner, extent), regions.shift(y=draw.signed(120)))
        patch = tf.pad(
            patch, [[box[0], boxed.size()[0] - box[2]], [box[1], boxed.size()[1] - box[3]], [0, 0]]
        )
        return tf.ensure_shape(regions.cover(image, corner, extent, patch), image.shape)

    chosen = tf.boolean_mask(edges, is_chosen & box_ops.are_filled(edges))
    _, image = tf.while_loop(
        lambda number, _: number < tf.shape(chosen)[0],
        lambda number, image: (number + 1, shift(image, chosen[number])),
        (0, boxed.image),
    )
    return boxed._replace(image=image)


def _in_place(operation: Operation) -> Operation:
    return lambda boxed, draw: boxed._replace(image=operation(boxed.image, draw))


# Model Garden moves boxes only under the longer names, and leaves them behind under the others.
_MOVES = {name + suffix: _warping(warp) for name, warp in WARPS.items() for suffix in ("", "_BBox")}
_MOVES["TranslateY_Only_BBoxes"] = _shifted_in_boxes

FOR_IMAGES = {name: _in_place(operation) for name, operation in autoaugment.OPERATIONS.items()} | _MOVES
FOR_MASKS = dict.fromkeys(autoaugment.OPERATIONS, lambda boxed, draw: boxed) | _MOVES


@dataclasses.dataclass(frozen=True, kw_only=True)
class AutoAugmentWithBoxes(autoaugment.AutoAugment):
    """It also has the policy `detection_v0`."""

    known: ClassVar[Mapping[str, Operation]] = FOR_IMAGES


@dataclasses.dataclass(frozen=True, kw_only=True)
class SsdCropCase:
    """One way for `SsdRandomCrop` to crop.

    Args:
        min_object_covered: The crop holds at least this share of some object's box.
        min_box_overlap: An object is dropped if less than this share of its box is in the crop.
        prob_to_apply: The chance that the image is cropped at all.
    """

    min_object_covered: float = 0.0
    min_box_overlap: float = 0.5
    prob_to_apply: float = 0.85

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            as_number(name, value, 0, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SsdRandomCrop:
    """The crop of SSD (Liu et al. 2016). The options and their defaults are Model Garden's.

    The first row of `image_info` is then the crop's size. It doesn't go with `reduce_jpeg`.

    Args:
        ssd_random_crop_params: A list of dicts with the options of `SsdCropCase`, of which each image gets
            one at random. The default has seven, whose `min_object_covered` is 0, 0.1, 0.3, 0.5, 0.7, 0.9 and
            1.
        aspect_ratio_range: The crop's width over its height.
        area_range: The crop's share of the area.
    """

    ssd_random_crop_params: Sequence[SsdCropCase] = tuple(
        SsdCropCase(min_object_covered=share) for share in (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
    )
    aspect_ratio_range: tuple[float, float] = (0.5, 2.0)
    area_range: tuple[float, float] = (0.1, 1.0)

    def __call__(self, boxed: ImageWithBoxes, seed: tf.Tensor, operations: Any = None) -> ImageWithBoxes:
        """It takes a policy's arguments, but treats images and masks alike."""
        cases = tf.constant(list(map(dataclasses.astuple, self.ssd_random_crop_params)), tf.float32)
        choice, chance = tf.unstack(tf.random.stateless_uniform([2], seed))
        covered, overlap, probability = tf.unstack(cases[tf.cast(choice * cases.shape[0], tf.int32)])

        def cropped() -> ImageWithBoxes:
            corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
                tf.shape(boxed.image),
                boxed.boxes[None],
                derive(seed, 1),
                min_object_covered=covered,
                aspect_ratio_range=self.aspect_ratio_range,
                area_range=self.area_range,
                max_attempts=100,
                use_image_if_no_bounding_boxes=True,
            )
            corner, extent = corner[:2], extent[:2]
            shifted = boxed.boxes * box_ops.twice(boxed.size()) - box_ops.twice(corner)
            whole = shifted / box_ops.twice(extent)
            visible = tf.clip_by_value(whole, 0.0, 1.0)
            stays = box_ops.areas(visible) >= overlap * box_ops.areas(whole)
            return ImageWithBoxes(
                images.crop(boxed.image, corner, extent), tf.where(stays[:, None], visible, 0.0)
            )

        return tf.cond(chance < probability, cropped, lambda: boxed)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RandJpegQuality:
    """Compresses some images anew. The options and their defaults are Model Garden's.

    Args:
        min_quality: The lowest JPEG quality, from 0.
        max_quality: The highest, up to 100.
        prob_to_apply: The share of images that are compressed.
    """

    min_quality: int = 20
    max_quality: int = 100
    prob_to_apply: float = 0.6

    def __post_init__(self) -> None:
        as_number("max_quality", self.max_quality, as_int("min_quality", self.min_quality, minimum=0), 100)
        as_number("prob_to_apply", self.prob_to_apply, 0, 1)

    def __call__(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        chance, share = tf.unstack(tf.random.stateless_uniform([2], seed))
        quality = tf.cast(self.min_quality + share * (self.max_quality - self.min_quality), tf.int32)
        return tf.cond(
            chance < self.prob_to_apply, lambda: tf.image.adjust_jpeg_quality(image, quality), lambda: image
        )
