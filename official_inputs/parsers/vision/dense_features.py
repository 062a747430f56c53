"""Model Garden's dense features: images of one size that are joined into the channels of one input."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import as_int
from official_inputs.ops import decoding, headers
from official_inputs.ops.checks import asserted
from official_inputs.parsers.options import options_from, per_channel
from official_inputs.parsers.vision.pixels import PixelOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class DenseFeature:
    """An image of a segmentation record that gives channels, as Model Garden's `DenseFeatureConfig` does.

    Attributes:
        feature_name: The feature that holds it. Each of `additional_dense_features` needs one.
        num_channels: 1, 3, or 4 for a PNG with alpha. By default 3.
        mean, stddev: On a scale of 0 to 255: one number, or one for each channel. By default `image_feature`
            is scaled as the parser's options say, and further images with ImageNet's values.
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
