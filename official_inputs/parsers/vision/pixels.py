"""The options that say what form a parser's images take."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool, check_choice
from official_inputs.ops.fitting import Form, Placement, fitted
from official_inputs.ops.imaging import Imaging
from official_inputs.parsers.options import per_channel

# ImageNet's, as in Model Garden. For grey images, the means of the three.
_MEAN = {3: (123.675, 116.28, 103.53), 1: (114.495,)}
_STDDEV = {3: (58.395, 57.12, 57.375), 1: (57.63,)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelOptions:
    """The form of the images, for all image parsers.

    Attributes:
        num_channels: 3 for colour, or 1 for grey.
        mean: What is taken off each pixel, on a scale of 0 to 255: one number, or one for each channel. By
            default ImageNet's.
        stddev: What each pixel is then divided by, in the same form. By default ImageNet's.
        rescale: A factor such as `1 / 255`, in place of `mean` and `stddev`.
        dtype: `"float32"`, `"float16"`, `"bfloat16"`, or `"uint8"`, which is not normalised and is the
            fastest.
        data_format: `"channels_last"` or `"channels_first"`.
        reduce_jpeg: Decodes a large JPEG at a half, a quarter or an eighth of its sides, where that leaves as
            many pixels as the output has. It
            [changes the pixels](docs/guides/make-it-faster.md#large-photos), and doesn't go with
            `cache="decoded"`.
    """

    num_channels: int = 3
    mean: float | Sequence[float] | None = None
    stddev: float | Sequence[float] | None = None
    rescale: float | None = None
    dtype: Any = "float32"
    data_format: str = "channels_last"
    reduce_jpeg: bool = False

    def __post_init__(self) -> None:
        if as_int("num_channels", self.num_channels) not in (1, 3):
            raise ValueError(f"num_channels={self.num_channels} must be 1 or 3.")
        self._set("dtype", getattr(self.dtype, "name", getattr(self.dtype, "__name__", self.dtype)))
        check_choice("dtype", self.dtype, ["float32", "float16", "bfloat16", "uint8"])
        check_choice("data_format", self.data_format, ["channels_last", "channels_first"])
        check_bool("reduce_jpeg", self.reduce_jpeg)
        given = [name for name in ("mean", "stddev", "rescale") if getattr(self, name) is not None]
        if given and self.dtype == "uint8":
            raise ValueError(
                f"{given[0]} would be ignored: dtype='uint8' is not normalised. Drop one of them."
            )
        if given[1:] and self.rescale is not None:
            raise ValueError(f"rescale and {given[0]} are two ways to scale the pixels. Give one of them.")
        self.mean_and_stddev()

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def mean_and_stddev(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        channels = self.num_channels
        if self.rescale is not None:
            return (0.0,) * channels, (1 / as_number("rescale", self.rescale, 0, above=True),) * channels
        mean = per_channel("mean", _MEAN[channels] if self.mean is None else self.mean, channels)
        stddev = per_channel("stddev", _STDDEV[channels] if self.stddev is None else self.stddev, channels)
        if min(stddev) <= 0:
            raise ValueError(f"stddev={self.stddev!r} must be above 0.")
        if 0 < max(mean) < 1 and max(stddev) < 1:
            raise ValueError(
                f"mean={self.mean!r} and stddev={self.stddev!r} seem meant for pixels from 0 to 1, but "
                "these run from 0 to 255. Multiply both by 255."
            )
        return mean, stddev

    def finish(
        self,
        image: tf.Tensor,
        placement: Placement,
        imaging: Imaging,
        padded_size: Sequence[int] | None = None,
    ) -> tf.Tensor:
        """A float32 image from 0 to 255, or a uint8 one, placed and in the form that the options ask for."""
        form = Form("uint8" if imaging.as_uint8 else self.dtype, *self.mean_and_stddev(), padded_size)
        image = fitted(image, placement, form, use_kernel=imaging.native)
        stays = imaging.as_uint8 or self.data_format == "channels_last"
        return image if stays else tf.transpose(image, [2, 0, 1])

    def arrival(
        self, filled: Callable[[Any], tf.Tensor] | None = None
    ) -> Callable[[Any, Imaging], Any] | None:
        """For `Parser._arrival`. If images are padded, `filled` gives each one's own height and width."""

        def arrive(batch: Any, imaging: Imaging) -> Any:
            if isinstance(batch, tuple):
                return self._finished(batch[0], filled and filled(batch), imaging), *batch[1:]
            if isinstance(batch, Mapping):
                return {**batch, "image": self._finished(batch["image"], filled and filled(batch), imaging)}
            return self._finished(batch, None, imaging)

        return None if self.dtype == "uint8" else arrive

    def _finished(self, images: tf.Tensor, filled: tf.Tensor | None, imaging: Imaging) -> tf.Tensor:
        rows, height, width, channels = images.shape
        # As one tall image, the batch takes a single pass.
        tall = tf.reshape(images, [-1, width, channels])
        tall = fitted(tall, Placement(), Form(self.dtype, *self.mean_and_stddev()), use_kernel=imaging.native)
        if filled is not None:
            lines = tf.sequence_mask(filled[:, 0], height)[:, :, None]
            columns = tf.sequence_mask(filled[:, 1] * channels, width * channels)[:, None]
            tall = tf.reshape(tall, [-1, height, width * channels])
            tall = tf.where(lines & columns, tall, tf.zeros([], tall.dtype))
        images = tf.reshape(tall, [rows or -1, height, width, channels])
        return images if self.data_format == "channels_last" else tf.transpose(images, [0, 3, 1, 2])

    def shown(self, example: Any) -> np.ndarray:
        """An example's image with `finish` undone, for a preview."""
        inputs = example[0] if isinstance(example, tuple) else example
        image = inputs["image"] if isinstance(inputs, Mapping) else inputs
        image = image if self.data_format == "channels_last" else np.moveaxis(image, 0, -1)
        mean, stddev = (0, 1) if self.dtype == "uint8" else self.mean_and_stddev()
        return image * np.array(stddev, float) + mean
