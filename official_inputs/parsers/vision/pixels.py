"""What all image parsers share: the options for their images' form, and the way through a batch."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool, check_choice
from official_inputs.ops.batch_fitting import fit_batch, map_and_fit
from official_inputs.ops.decoding import Pixels, pixels_of
from official_inputs.ops.fitting import Form, Placement
from official_inputs.parsers.options import per_channel
from official_inputs.parsing.built_in import Context, ImageFunction, Inputs
from official_inputs.parsing.parser import Parser

# ImageNet's, as in Model Garden. For grey images, the means of the three.
_MEAN = {3: (123.675, 116.28, 103.53), 1: (114.495,)}
_STDDEV = {3: (58.395, 57.12, 57.375), 1: (57.63,)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PixelOptions:
    """The form of the images, for all image parsers.

    Args:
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
            [changes the pixels](docs/guides/make-it-faster.md#large-photos), and doesn't go with a
            decoded cache.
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

    def form(self, context: Context, padded_size: Sequence[int] | None = None) -> Form:
        """The form that the options ask for, or the one that images travel in."""
        if context.as_uint8:
            return Form("uint8", padded_size=padded_size)
        return Form(self.dtype, *self.mean_and_stddev(), padded_size, self.data_format == "channels_first")

    def whole_image(self, encoded: tf.Tensor, short_side: int | None) -> Pixels:
        """The image as a decoded cache keeps it."""
        if self.reduce_jpeg:
            raise ValueError(
                "reduce_jpeg would be ignored: a decoded cache keeps whole images. Leave it out, and shrink "
                "them with cache=oi.Decoded(short_side=N)."
            )
        return pixels_of(encoded, self.num_channels, short_side=short_side)

    def arrival(
        self, filled: Callable[[Any], tf.Tensor] | None = None
    ) -> Callable[[Any, Context], Any] | None:
        """For `ImageFunction.arrival`. If images are padded, `filled` gives their own heights and widths."""

        def arrive(batch: Any, context: Context) -> Any:
            def finished(images: tf.Tensor) -> tf.Tensor:
                size = filled(batch) if filled else None
                placement = Placement() if size is None else Placement(window=(tf.zeros_like(size), size))
                form = self.form(context, None if size is None else tuple(images.shape[1:3]))
                return fit_batch(images, placement, form, native=context.native)

            if isinstance(batch, tuple):
                return finished(batch[0]), *batch[1:]
            if isinstance(batch, Mapping):
                return {**batch, "image": finished(batch["image"])}
            return finished(batch)

        return None if self.dtype == "uint8" else arrive

    def shown(self, example: Any) -> np.ndarray:
        """An example's image with its `form` undone, for a preview."""
        inputs = example[0] if isinstance(example, tuple) else example
        image = inputs["image"] if isinstance(inputs, Mapping) else inputs
        image = image if self.data_format == "channels_last" else np.moveaxis(image, -3, -1)
        image = np.hstack(list(image)) if image.ndim == 4 else image  # Several views.
        mean, stddev = (0, 1) if self.dtype == "uint8" else self.mean_and_stddev()
        return image * np.array(stddev, float) + mean


def parser_by_rows(
    parse_row: Callable[[Inputs, Context], Any],
    features: Mapping[str, Any],
    image_key: str,
    options: PixelOptions,
    **declared: Any,
) -> Parser:
    """An image parser that works out each row by itself, and fits a batch's images together.

    Args:
        parse_row: From one record's inputs to its example, in which images may be `Pending`. It gets the
            record's `features` with `features_of`.
        features: What is read of a record.
        image_key: The one of them that a decoded cache keeps as `Pixels`.
        options: The parser's.
        **declared: The other fields of `ImageFunction`.
    """

    def decode(record: tf.Tensor, short_side: int | None) -> dict[str, Any]:
        example = features_of(record, features)
        return example | {image_key: options.whole_image(example[image_key], short_side)}

    def parse(inputs: Inputs, context: Context) -> Any:
        return map_and_fit(lambda one: parse_row(one, context), inputs, native=context.native)

    return Parser(each=ImageFunction(parse=parse, decode=decode, **declared))


def features_of(record: Any, features: Mapping[str, Any]) -> dict[str, Any]:
    """Parses a serialized record. One from a decoded cache is parsed already."""
    return tf.io.parse_single_example(record, features) if tf.is_tensor(record) else record
