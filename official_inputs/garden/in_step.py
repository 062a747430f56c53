"""`preprocess_in_step`: hosts send uint8 images and boxes, and the training step does the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.garden.tasks import known_to
from official_inputs.ops.anchors import batched_targets
from official_inputs.parsers.options import options_from
from official_inputs.parsers.vision.detection import DetectionOptions
from official_inputs.parsers.vision.marks import covered_size
from official_inputs.parsers.vision.pixels import PixelOptions
from official_inputs.parsers.vision.retinanet import RetinaNetOptions

_SCALING = ("mean", "stddev", "rescale")


def is_asked(task_config: Any, data: Any) -> bool:
    """Validation stays on the hosts, so that its figures don't depend on this option."""
    return bool(task_config.get("preprocess_in_step") and data.is_training)


def as_uint8(options: Mapping[str, Any]) -> dict[str, Any]:
    """A parser's `options`, less what the step does."""
    if PixelOptions(**known_to(PixelOptions, options)).dtype == "uint8":
        raise ValueError(
            "task.preprocess_in_step normalises the images, and dtype='uint8' asks for none. Set the "
            "training data's dtype to what the model takes, such as float32."
        )
    return {name: value for name, value in options.items() if name not in _SCALING} | {"dtype": "uint8"}


def for_detection(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `detection` parser's options that give the images and boxes of `retinanet` with `options`."""
    options_from(RetinaNetOptions, options, "The retinanet parser")  # So that a wrong one is named now.
    return as_uint8(known_to(DetectionOptions, options))


def normalised(images: tf.Tensor, options: Mapping[str, Any]) -> tf.Tensor:
    pixels = PixelOptions(**known_to(PixelOptions, options))
    shape = [-1] if pixels.data_format == "channels_last" else [-1, 1, 1]
    mean, stddev = (np.reshape(each, shape).astype(np.float32) for each in pixels.mean_and_stddev())
    return tf.cast((tf.cast(images, tf.float32) - mean) * (1 / stddev), pixels.dtype)


def retinanet_inputs(images: tf.Tensor, labels: Mapping[str, tf.Tensor], options: Mapping[str, Any]) -> Any:
    """From a batch of `for_detection`, to what `retinanet` gives with `options`, but for the anchors."""
    parsed, info = RetinaNetOptions(**options), labels["image_info"]
    thresholds = parsed.unmatched_threshold, parsed.match_threshold
    targets = batched_targets(
        parsed.anchors,
        thresholds,
        parsed.box_coder_weights,
        labels["boxes"],
        tf.cast(labels["classes"], tf.int64),
    )
    # Padding is 0 after normalising, not before.
    filled = covered_size(info)
    lines, columns = (tf.range(side) < filled[:, axis, None] for axis, side in enumerate(parsed.output_size))
    is_image = tf.expand_dims(
        lines[:, :, None] & columns[:, None], 3 if parsed.data_format == "channels_last" else 1
    )
    images = normalised(images, options)
    return tf.where(is_image, images, tf.zeros([], images.dtype)), targets | {"image_info": info}
