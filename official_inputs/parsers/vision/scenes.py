"""What the detection parsers share: an image fitted to the model's size, with its objects moved along."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool
from official_inputs.ops import boxes as box_ops
from official_inputs.ops import decoding, images
from official_inputs.ops.fitting import Placement, placed
from official_inputs.ops.imaging import Imaging
from official_inputs.parsers.options import as_sizes
from official_inputs.parsers.vision.objects import ObjectOptions, Objects
from official_inputs.parsers.vision.pixels import PixelOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class SceneOptions(PixelOptions, ObjectOptions):
    """See docs/detection.md. Where Model Garden has a name and a default, they are the same."""

    output_size: Any = 640
    keep_aspect_ratio: bool = True
    max_num_instances: int = 100
    skip_crowd_during_training: bool = True
    aug_rand_hflip: bool = False
    aug_scale_min: float = 1.0
    aug_scale_max: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_objects()
        size = as_sizes("output_size", self.output_size, (1, 2), "a side or [height, width]")
        self._set("output_size", (size[0], size[-1]))
        for name in ("keep_aspect_ratio", "skip_crowd_during_training", "aug_rand_hflip"):
            check_bool(name, getattr(self, name))
        as_int("max_num_instances", self.max_num_instances, minimum=1)
        as_number(
            "aug_scale_max", self.aug_scale_max, as_number("aug_scale_min", self.aug_scale_min, 0, above=True)
        )

    def warn_of_too_many(self, count: tf.Tensor) -> None:
        def warn() -> tf.Tensor:
            advice = f"objects, and only max_num_instances={self.max_num_instances} are kept. Raise it."
            with tf.control_dependencies([tf.print("Warning: an image has", count, advice)]):
                return tf.identity(count)

        tf.cond(count > self.max_num_instances, warn, lambda: count)


class Scene:
    """One image, flipped, scaled, cut to `output_size` and padded, and the same for its boxes and masks.

    Attributes:
        size: The stored image's height and width.
        image_info: Model Garden's rows of [y, x]: that size, the output size, the scale, and the offset.
    """

    def __init__(
        self, encoded: tf.Tensor, options: SceneOptions, seed: tf.Tensor | None, imaging: Imaging
    ) -> None:
        self._options, self._imaging = options, imaging
        chances = None if seed is None else tf.random.stateless_uniform([4], seed)
        self._flips = chances[0] < 0.5 if chances is not None and options.aug_rand_hflip else None
        jitter = None if (options.aug_scale_min, options.aug_scale_max) == (1, 1) else chances
        wanted = frame = tf.constant(options.output_size, tf.float32)
        if jitter is not None:
            low, high = options.aug_scale_min, options.aug_scale_max
            frame = tf.round(wanted * (low + jitter[1] * (high - low)))

        def scaled_size(stored: tf.Tensor) -> tf.Tensor:
            size = tf.cast(stored, tf.float32)
            scaled = tf.round(size * tf.reduce_min(frame / size)) if options.keep_aspect_ratio else frame
            return tf.cast(tf.maximum(scaled, 1.0), tf.int32)

        needed = scaled_size if options.reduce_jpeg else None
        self._stored, _ = imaging.decoded(encoded, options.num_channels, None, needed)
        self.size = decoding.stored_size(encoded, self._stored) if needed else tf.shape(self._stored)[:2]
        self._placement = Placement(flips_before=self._flips, scaled=scaled_size(self.size))
        size, scaled, offset = (
            tf.cast(self.size, tf.float32),
            tf.cast(self._placement.scaled, tf.float32),
            tf.zeros([2]),
        )
        if jitter is not None:
            offset = tf.floor(tf.maximum(scaled - wanted, 0.0) * jitter[2:])
            self._placement = self._placement._replace(
                window=(tf.cast(offset, tf.int32), options.output_size)
            )
        self.image_info = tf.stack([size, wanted, scaled / size, offset])

    def image(self, padded_size: Sequence[int]) -> tf.Tensor:
        return self._options.finish(self._stored, self._placement, self._imaging, padded_size)

    def masks(self, encoded: tf.Tensor, stride: int) -> tf.Tensor:
        """Masks of 0 and 1 that cover the output, with one value for each `stride` pixels."""
        size = self._options.output_size

        def fit(one: tf.Tensor) -> tf.Tensor:
            stored = tf.minimum(decoding.decode_image(one, 1), 1)
            mask = images.padded(tf.cast(placed(stored, self._placement) >= 0.5, tf.uint8), size, 1)
            return mask[stride // 2 :: stride, stride // 2 :: stride, 0]

        shape = [len(range(stride // 2, side, stride)) for side in size]
        return tf.map_fn(fit, encoded, fn_output_signature=tf.TensorSpec(shape, tf.uint8))

    def visible(self, objects: Objects, *, training: bool) -> Objects:
        """The objects that are still in view, with their boxes in the output's pixels."""
        boxes = (
            objects.boxes
            if self._flips is None
            else tf.where(self._flips, box_ops.mirrored(objects.boxes), objects.boxes)
        )
        size, wanted, scale, offset = map(box_ops.twice, tf.unstack(self.image_info))
        boxes = tf.maximum(tf.minimum(boxes * size * scale - offset, wanted), 0.0)
        keep = tf.reduce_all(boxes[:, :2] < boxes[:, 2:], 1)
        if training and self._options.skip_crowd_during_training:
            keep &= ~objects.is_crowd
        return objects._replace(boxes=boxes, areas=objects.pixel_areas(self.size)).where(keep)

    def groundtruths(self, objects: Objects, source_id: tf.Tensor) -> dict[str, tf.Tensor]:
        """All objects in the stored image's pixels, under the names that Model Garden's evaluator takes."""
        count, limit = tf.shape(objects.classes), self._options.max_num_instances
        self._options.warn_of_too_many(count[0])
        return {
            "source_id": source_id,
            "height": tf.cast(self.size[0], tf.int64),
            "width": tf.cast(self.size[1], tf.int64),
            "num_detections": count,
            "image_info": self.image_info,
            "boxes": box_ops.fit_rows(objects.boxes * box_ops.twice(self.size), limit, -1),
            "classes": box_ops.fit_rows(objects.classes, limit, -1),
            "areas": box_ops.fit_rows(objects.pixel_areas(self.size), limit, -1),
            "is_crowds": box_ops.fit_rows(tf.cast(objects.is_crowd, tf.int32), limit, 0),
        }
