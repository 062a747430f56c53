"""The `segmentation` parser: an image and a label for each pixel, in Model Garden's structure."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.modes import Mode
from official_inputs.ops import decoding, masks
from official_inputs.ops.checks import require
from official_inputs.ops.fitting import Pending, Placement, fitted
from official_inputs.parsers.options import options_from
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.marks import covered_size, segments_of
from official_inputs.parsers.vision.pixels import features_of, parser_by_rows
from official_inputs.parsers.vision.segmentation_options import IMAGE_KEYS, MASK_KEYS, SegmentationOptions
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.parser import Parser


def segmentation(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """An image and a label for each of its pixels, in Model Garden's structure.

    It reads Model Garden's records, which `convert segmentation` writes too, or those of TFDS's `cityscapes`
    or `oxford_iiit_pet`. A mask is an 8-bit PNG whose greys are the labels.

    It gives `(image, labels)`. In `PREDICT` it needs no mask, and gives one dict of `image` and `image_info`.

    | Label | Type and shape | Holds |
    | --- | --- | --- |
    | `masks` | float32 `[height, width, 1]` | Each pixel's label. Padding has `ignore_label` |
    | `valid_masks` | bool `[height, width, 1]` | Where the label is not `ignore_label` |
    | `image_info` | float32 `[4, 2]` | As `[y, x]`: the size before scaling, output size, scale, offset |

    **Where it differs from Model Garden's parser.** In evaluation the labels are the same, and the images to
    within rounding.

    | Case | Model Garden | Here |
    | --- | --- | --- |
    | A mask in colour, or with a coloured palette | Takes the brightness for the label | An error |
    | A mask that has other than 8 bits, or is no PNG | Takes the brightness for the label | An error |
    | `image/height` and `image/width` | Needed, and trusted | Not read. A mask must have its image's size |
    | Scaling after `crop_size` or stretching | Resizes twice | Once, with the crop's edges on stored pixels |
    | The scaled mask's size, in training | Sometimes a pixel less than the image's | The image's |
    """
    options = options_from(SegmentationOptions, params, "The segmentation parser")
    keys = SampleKeys(sample)
    image_key = keys.find("image_field_key", options.image_field_key, IMAGE_KEYS, "bytes_list")
    layer_keys = [
        keys.find("feature_name", each.key or image_key, (), "bytes_list") for each in options.layers
    ]
    mask_key = None
    if mode is not Mode.PREDICT:
        advice = ", or use Mode.PREDICT, which needs no masks"
        mask_key = keys.find("mask_field_key", options.mask_field_key, MASK_KEYS, "bytes_list", advice)
    features = {
        key: tf.io.FixedLenFeature([], tf.string) for key in (image_key, *layer_keys, mask_key) if key
    }

    def parse(one: Inputs, context: Context) -> Any:
        example = features_of(one.records, features)
        view = _MaskedView(example[image_key], options, mode, one.seeds if mode is Mode.TRAIN else None)
        image = view.image([example[key] for key in layer_keys], context)
        if mask_key is None:
            return {"image": image, "image_info": view.image_info}
        labels = view.labels(example[mask_key])
        valid, labels = labels != options.ignore_label, tf.cast(labels, tf.float32)
        return image, {"masks": labels, "valid_masks": valid, "image_info": view.image_info}

    def filled(batch: Any) -> tf.Tensor:
        return covered_size((batch[1] if mask_key else batch)["image_info"])

    is_resized = mode is Mode.TRAIN or options.resize_eval_groundtruth
    return parser_by_rows(
        parse,
        features,
        image_key,
        options,
        takes=("seed",) if mode is Mode.TRAIN else (),
        preview=Preview(image=options.shown, segments=functools.partial(segments_of, is_resized=is_resized)),
        arrival=None if options.centered_crop or options.layers else options.arrival(filled),
    )


class _MaskedView:
    """What the model sees of one record: its image and mask, cropped, scaled, flipped and padded alike.

    Model Garden may resize twice. Here both are one step, but `image_info` describes the second, as there.

    Attributes:
        image_info: Model Garden's rows of [y, x]: the size before scaling and after, the scale, the offset.
    """

    def __init__(
        self,
        image: tf.Tensor | decoding.Pixels,
        options: SegmentationOptions,
        mode: Mode,
        seed: tf.Tensor | None,
    ) -> None:
        self._options, self._mode, self._may_be_shrunk = options, mode, isinstance(image, decoding.Pixels)
        crop_size = options.crop_size if mode is Mode.TRAIN else None
        self._size = crop_size or options.output_size
        wanted = frame = tf.constant(self._size, tf.float32)
        chances = None if seed is None else tf.random.stateless_uniform([6], seed)
        low, high = options.aug_scale_min, options.aug_scale_max
        jitter = None if (low, high) == (1, 1) else chances
        if jitter is not None:
            frame = tf.round(wanted * (low + jitter[1] * (high - low)))
        is_stretched = crop_size or not options.preserve_aspect_ratio

        def scaled_size(stored: tf.Tensor) -> tf.Tensor:
            size = wanted if is_stretched else tf.cast(stored, tf.float32)
            return tf.cast(tf.maximum(tf.round(size * tf.reduce_min(frame / size)), 1.0), tf.int32)

        needed = scaled_size if options.reduce_jpeg else None
        self._pixels, self._stored = decoding.pixels_of(image, options.num_channels, needed)
        self._placement = Placement(scaled=scaled_size(self._stored))
        scaled, offset = tf.cast(self._placement.scaled, tf.float32), tf.zeros([2])
        if jitter is not None:
            offset = tf.floor(tf.maximum(scaled - wanted, 0.0) * jitter[2:4])
            self._placement = self._placement._replace(window=(tf.cast(offset, tf.int32), self._size))
        if chances is not None and options.aug_rand_hflip:
            self._placement = self._placement._replace(flips_after=chances[0] < 0.5)
        if chances is not None and crop_size:
            self._placement = self._placement._replace(box=self._crop_box(chances[4:]))
        # A prediction has to find its way back to the stored size.
        size = wanted if is_stretched and mode is not Mode.PREDICT else tf.cast(self._stored, tf.float32)
        self.image_info = tf.stack([size, wanted, scaled / size, offset])

    def _crop_box(self, chances: tf.Tensor) -> tf.Tensor:
        """A random part of the stored image, which is to the whole as `crop_size` is to `output_size`."""
        share = np.divide(self._options.crop_size, self._options.output_size, dtype=np.float32)
        extent = tf.maximum(tf.cast(tf.round(tf.cast(self._stored, tf.float32) * share), tf.int32), 1)
        room = self._stored - extent
        corner = tf.minimum(tf.cast(tf.cast(room + 1, tf.float32) * chances, tf.int32), room)
        return tf.concat([corner, extent], 0)

    def _of_image_size(self, pixels: tf.Tensor, name: str) -> tf.Tensor:
        size = tf.shape(pixels)[:2]

        def message() -> list[Any]:
            sides = size[1], size[0], self._stored[1], self._stored[0]
            text = f"{name} is {{}} wide and {{}} high, but the image {{}} and {{}}. Resize one, or turn it."
            return [tf.strings.format(text, sides)]

        return require(pixels, tf.reduce_all(size == self._stored), message)

    def _placement_of_pixels(self) -> Placement:
        """The crop is in the stored image's pixels, of which a decoded cache may have kept fewer."""
        if (box := self._placement.box) is None or not self._may_be_shrunk:
            return self._placement
        size = tf.shape(self._pixels)[:2]
        edges = tf.cast(tf.round(tf.stack([box[:2], box[:2] + box[2:]]) * size / self._stored), tf.int32)
        corner = tf.minimum(edges[0], size - 1)
        return self._placement._replace(box=tf.concat([corner, tf.maximum(edges[1] - corner, 1)], 0))

    def image(self, layers: Sequence[tf.Tensor], context: Context) -> Pending | tf.Tensor:
        options = self._options
        pending = Pending(self._pixels, self._placement_of_pixels(), options.form(context, self._size))
        if not layers and not options.centered_crop:
            return pending
        parts = [pending.fitted()]
        for layer, encoded in zip(options.layers, layers, strict=True):
            pixels = self._of_image_size(layer.decoded(encoded), f"The feature {layer.key}")
            parts.append(fitted(pixels, self._placement, layer.pixels.form(context, self._size)))
        image = tf.concat(parts, options.channel_axis) if layers else parts[0]
        if not options.centered_crop:
            return image
        axes = [axis for axis in range(3) if axis != options.channel_axis]
        return tf.roll(image, (self._size - covered_size(self.image_info)) // 2, axes)

    def labels(self, encoded: tf.Tensor) -> tf.Tensor:
        options, size = self._options, self._size
        mask = self._of_image_size(decoded_mask(encoded, options), "The mask")
        if self._mode is Mode.TRAIN:
            mask = masks.placed_mask(mask, self._placement)
        elif options.resize_eval_groundtruth:
            # Model Garden cuts this product off, so its mask may end a line early. Scores should equal its.
            scaled = tf.maximum(tf.cast(self.image_info[0] * self.image_info[2], tf.int32), 1)
            mask = masks.placed_mask(mask, Placement(scaled=scaled))
        else:
            mask = mask if options.preserve_aspect_ratio else masks.placed_mask(mask, self._placement)
            size = options.groundtruth_padded_size
            mask = _within(mask, size)
        labels = labels_in(mask, options, training=self._mode is Mode.TRAIN)
        return masks.padded_mask(labels, size, options.ignore_label, centred=options.centered_crop)


def decoded_mask(encoded: tf.Tensor, options: SegmentationOptions) -> tf.Tensor:
    """The stored values, as `[height, width]`. All are checked, so that failing doesn't depend on a crop."""
    if options.gt_is_matting_map:
        return tf.squeeze(decoding.decode_image(encoded, 1), 2)
    mask, classes, ignored = masks.decode_labels(encoded), options.num_classes, options.ignore_label
    if classes is None or options.mask_values is not None:
        return mask
    highest = masks.highest_label(mask, ignored)
    advice = (
        f", which is neither below num_classes={classes} nor ignore_label={ignored}. Raise num_classes, or "
        "list the values that stand for classes in mask_values."
    )
    return require(mask, highest < classes, lambda: ["The mask has the label ", highest, advice])


def _within(mask: tf.Tensor, size: Sequence[int]) -> tf.Tensor:
    own, advice = tf.shape(mask), f"], which exceeds groundtruth_padded_size={list(size)}. Raise that."
    return require(
        mask, tf.reduce_all(own <= size), lambda: ["The mask has the size [", own[0], ", ", own[1], advice]
    )


def labels_in(mask: tf.Tensor, options: SegmentationOptions, *, training: bool) -> tf.Tensor:
    """What the stored values stand for. They stay uint8 where that holds them, since it is quicker."""
    if options.gt_is_matting_map:
        return tf.cast(mask, tf.float32) / 255 if training else tf.cast(mask > 127, tf.float32)
    if options.mask_values is None:
        return mask if 0 <= options.ignore_label <= 255 else tf.cast(mask, tf.float32)
    labels = np.full(256, options.ignore_label, np.float32)
    labels[list(options.mask_values)] = range(len(options.mask_values))
    return tf.gather(labels, tf.cast(mask, tf.int32))
