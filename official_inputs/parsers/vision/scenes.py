"""What the detection parsers share: an image fitted to the model's size, with its objects moved along."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool
from official_inputs.ops import box_augment, colours, decoding, images
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.box_augment import ImageWithBoxes, RandJpegQuality, SsdCropCase, SsdRandomCrop
from official_inputs.ops.checks import require
from official_inputs.ops.fitting import Pending, Placement, placed
from official_inputs.ops.randaugment import RandAugment
from official_inputs.order.hashing import derive
from official_inputs.parsers.options import as_height_and_width, as_interval, augmenter_from, options_from
from official_inputs.parsers.vision.marks import covered_size
from official_inputs.parsers.vision.objects import ObjectOptions, Objects, RecordReader
from official_inputs.parsers.vision.pixels import PixelOptions, parser_by_rows
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.parser import Parser

_AUG_TYPES = {
    "randaug": RandAugment,
    "autoaug": box_augment.AutoAugmentWithBoxes,
    "ssd_random_crop": SsdRandomCrop,
}

# A tile cuts many objects, and a sliver can't be told for what it is. The value of Model Garden's YOLO.
_LEAST_SHARE_IN_TILE = 0.1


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

    Args:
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

    def __init__(self, stored: ImageWithBoxes, options: DistortionOptions, seed: tf.Tensor) -> None:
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

    def _moved(self, boxed: ImageWithBoxes, operations: Any) -> ImageWithBoxes:
        if self._options.aug_type:
            boxed = self._options.aug_type(boxed, derive(self._seed, Draws.AUG_TYPE), operations)
        if not self._options.aug_rand_vflip:
            return boxed
        return tf.cond(
            tf.random.stateless_uniform([], derive(self._seed, Draws.VERTICAL_FLIP)) < 0.5,
            lambda: ImageWithBoxes(tf.reverse(boxed.image, [0]), box_ops.upside_down(boxed.boxes)),
            lambda: boxed,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SceneOptions(DistortionOptions, ObjectOptions):
    """How the detection parsers fit an image to the model. The names are Model Garden's, where it has one.

    Args:
        output_size: A side, or `[height, width]`. The image is scaled to fit, and padded below and to the
            right.
        keep_aspect_ratio: False stretches the image to `output_size`.
        max_num_instances: The length of the lists of objects. An image that has more is an error.
        drop_extra_objects: Keeps the first `max_num_instances` objects of such an image, as Model Garden
            does. The others then count as background, in training and in a score from `groundtruths`.
        skip_crowd_during_training: Leaves crowds out of the training labels.
        aug_rand_hflip: Mirrors half the training images.
        aug_scale_min: The least random scale in training.
        aug_scale_max: The largest. What exceeds the output is cut off at a random place.
        mosaic_frequency: The share of training examples that are mosaics of four images.
    """

    output_size: Any = 640
    keep_aspect_ratio: bool = True
    max_num_instances: int = 100
    drop_extra_objects: bool = False
    skip_crowd_during_training: bool = True
    aug_rand_hflip: bool = False
    aug_scale_min: float = 1.0
    aug_scale_max: float = 1.0
    mosaic_frequency: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_objects()
        self._set("output_size", as_height_and_width("output_size", self.output_size))
        for name in (
            "keep_aspect_ratio",
            "drop_extra_objects",
            "skip_crowd_during_training",
            "aug_rand_hflip",
        ):
            check_bool(name, getattr(self, name))
        as_int("max_num_instances", self.max_num_instances, minimum=1)
        low = as_number("aug_scale_min", self.aug_scale_min, 0, above=True)
        as_number("aug_scale_max", self.aug_scale_max, low)
        as_number("mosaic_frequency", self.mosaic_frequency, 0, 1)

    def check_count(self, objects: Objects) -> None:
        """Fails if the lists can't hold all `objects`. Give it the stored ones, so that no crop decides."""
        if not self.drop_extra_objects:
            count, limit = tf.size(objects.classes), self.max_num_instances
            advice = f" objects, but max_num_instances={limit}. Raise that, or set drop_extra_objects=True."
            require(count, count <= limit, lambda: ["The image has ", count, advice])


class Scene:
    """One image, distorted, flipped, scaled, cut to `output_size` and padded, and so its boxes and masks.

    Args:
        image: Encoded, or from a decoded cache.
        objects: The record's, unless only the image is needed.
        seed: None outside training.
        tile: In a mosaic, the top, left, height and width of the part of the output that the image fills.

    Attributes:
        pixels: The uint8 image before it is placed.
        size: The stored image's height and width, or those of what `ssd_random_crop` left of it.
        image_info: Model Garden's rows of [y, x]: that size, the output size, the scale, and the offset.
    """

    def __init__(
        self,
        image: tf.Tensor | decoding.Pixels,
        objects: Objects | None,
        options: SceneOptions,
        seed: tf.Tensor | None,
        tile: tf.Tensor | None = None,
    ) -> None:
        self._options, self._tile = options, tile
        chances = None if seed is None else tf.random.stateless_uniform([4], seed)
        self._flips = chances[0] < 0.5 if chances is not None and options.aug_rand_hflip else None
        is_fixed = (options.aug_scale_min, options.aug_scale_max) == (1, 1) and tile is None
        jitter = None if is_fixed else chances
        extent = options.output_size if tile is None else tile[2:]
        wanted, frame = tf.cast(extent, tf.float32), tf.constant(options.output_size, tf.float32)
        if jitter is not None:
            low, high = options.aug_scale_min, options.aug_scale_max
            frame = tf.round(frame * (low + jitter[1] * (high - low)))

        def scaled_size(stored: tf.Tensor) -> tf.Tensor:
            size = tf.cast(stored, tf.float32)
            scaled = tf.round(size * tf.reduce_min(frame / size)) if options.keep_aspect_ratio else frame
            if tile is not None:  # It leaves no gap.
                covering = size * tf.reduce_max(wanted / size) if options.keep_aspect_ratio else wanted
                scaled = tf.maximum(scaled, tf.round(covering))
            return tf.cast(tf.maximum(scaled, 1.0), tf.int32)

        needed = scaled_size if options.reduce_jpeg else None
        self.pixels, self.size = decoding.pixels_of(image, options.num_channels, needed)
        self._distortion: Distortion | None = None
        if objects is not None:
            self._objects = objects._replace(areas=objects.pixel_areas(self.size))
            if seed is not None:
                self._distort(seed)

        self.placement = Placement(flips_before=self._flips, scaled=scaled_size(self.size))
        size, scaled = tf.cast(self.size, tf.float32), tf.cast(self.placement.scaled, tf.float32)
        offset = tf.zeros([2])
        if jitter is not None:
            offset = tf.floor(tf.maximum(scaled - wanted, 0.0) * jitter[2:])
            self.placement = self.placement._replace(window=(tf.cast(offset, tf.int32), extent))
        self.image_info = tf.stack([size, wanted, scaled / size, offset])

    def _distort(self, seed: tf.Tensor) -> None:
        objects, options = self._objects, self._options
        if options.skip_crowd_during_training:
            objects = objects.where(~objects.is_crowd)
        self._distortion = Distortion(ImageWithBoxes(self.pixels, objects.boxes), options, seed)
        self.pixels, self._objects = self._distortion.image, objects._replace(boxes=self._distortion.boxes)
        if isinstance(options.aug_type, SsdRandomCrop):
            self.size = tf.shape(self.pixels)[:2]

    def image(self, context: Context, padded_size: Sequence[int]) -> Pending:
        return Pending(self.pixels, self.placement, self._options.form(context, padded_size))

    def visible(self) -> Objects:
        """The objects that are still in view, with their boxes in the output's pixels."""
        boxes = self._objects.boxes
        if self._flips is not None:
            boxes = tf.where(self._flips, box_ops.mirrored(boxes), boxes)
        size, _, scale, offset = map(box_ops.twice, tf.unstack(self.image_info))
        whole = boxes * size * scale - offset
        boxes = self.clipped(whole if self._tile is None else whole + box_ops.twice(self._tile[:2]))
        keep = box_ops.are_filled(boxes)
        if self._tile is not None:
            keep &= box_ops.areas(boxes) >= _LEAST_SHARE_IN_TILE * box_ops.areas(whole)
        return self._objects._replace(boxes=boxes).where(keep)

    def clipped(self, boxes: tf.Tensor) -> tf.Tensor:
        """`boxes`, cut to the output or the tile."""
        start = 0.0 if self._tile is None else box_ops.twice(self._tile[:2])
        return tf.maximum(tf.minimum(boxes, start + box_ops.twice(self.image_info[1])), start)

    def _mask(self, encoded: tf.Tensor) -> tf.Tensor:
        """A mask of 0 and 1 that lies on `pixels`."""
        mask = tf.minimum(decoding.decode_image(encoded, 1), 1)
        return self._distortion.of_mask(mask) if self._distortion else mask

    def masks(self, encoded: tf.Tensor, stride: int) -> tf.Tensor:
        """Masks of 0 and 1 that cover the output, with one value for each `stride` pixels."""
        size = self._options.output_size

        def fit(one: tf.Tensor) -> tf.Tensor:
            mask = tf.cast(placed(self._mask(one), self.placement) >= 0.5, tf.uint8)
            if self._tile is not None:
                mask = tf.pad(mask[:, :, 0], [[self._tile[0], 0], [self._tile[1], 0]])[:, :, None]
            return images.padded(mask, size, 1)[stride // 2 :: stride, stride // 2 :: stride, 0]

        shape = [len(range(stride // 2, side, stride)) for side in size]
        return tf.map_fn(fit, encoded, fn_output_signature=tf.TensorSpec(shape, tf.uint8))

    def traced_back(self, boxes: tf.Tensor) -> tf.Tensor:
        """Where boxes of the output lie in `pixels`, normalised. A flip swaps their left and right edges."""
        size, _, scale, offset = map(box_ops.twice, tf.unstack(self.image_info))
        boxes = boxes if self._tile is None else boxes - box_ops.twice(self._tile[:2])
        boxes = (boxes + offset) / scale / size
        if self._flips is None:
            return boxes
        return tf.where(self._flips & [False, True, False, True], 1 - boxes, boxes)

    def mask_crops(self, encoded: tf.Tensor, boxes: tf.Tensor, side: int) -> tf.Tensor:
        """What each mask has in its box, which is normalised to `pixels`, as a float32 square."""

        def crop(pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            mask = tf.expand_dims(self._mask(pair[0]), 0)
            return tf.reshape(tf.image.crop_and_resize(mask, pair[1], [0], [side, side]), [side, side])

        return tf.map_fn(crop, (encoded, boxes[:, None]), fn_output_signature=tf.TensorSpec([side, side]))

    def groundtruths(self, source_id: tf.Tensor) -> dict[str, tf.Tensor]:
        """All objects in the stored image's pixels, under the names that Model Garden's evaluator takes."""
        objects, limit = self._objects, self._options.max_num_instances
        self._options.check_count(objects)
        return {
            "source_id": source_id,
            "height": tf.cast(self.size[0], tf.int64),
            "width": tf.cast(self.size[1], tf.int64),
            "num_detections": tf.shape(objects.classes),
            "image_info": self.image_info,
            "boxes": box_ops.fit_rows(objects.boxes * box_ops.twice(self.size), limit, -1),
            "classes": box_ops.fit_rows(objects.classes, limit, -1),
            "areas": box_ops.fit_rows(objects.areas, limit, -1),
            # That evaluator has no other way to leave an object out.
            "is_crowds": box_ops.fit_rows(
                tf.cast(objects.is_crowd | objects.is_difficult, tf.int32), limit, 0
            ),
        }


def scene_parser(
    parse_row: Callable[[Inputs, Context], Any], reader: RecordReader, options: SceneOptions, **declared: Any
) -> Parser:
    """`parser_by_rows` for a detection parser."""

    def filled_size(batch: Any) -> tf.Tensor:
        return covered_size((batch[1] if isinstance(batch, tuple) else batch)["image_info"])

    arrival = options.arrival(filled_size)
    return parser_by_rows(parse_row, reader.features, reader.image_key, options, arrival=arrival, **declared)
