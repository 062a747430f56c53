"""The `classification` parser: `(image, label)` from Model Garden's ImageNet records and their like."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.modes import Mode
from official_inputs.ops import colours, crops, decoding, images
from official_inputs.ops.autoaugment import three_augment
from official_inputs.ops.batch_fitting import fit_batch, map_and_fit
from official_inputs.ops.fitting import Form, Pending, Placement
from official_inputs.ops.rows import Shaped, map_rows, only_row
from official_inputs.order.hashing import chances, derive
from official_inputs.parsers.options import (
    options_from,
)
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.class_labels import LABEL_KEYS, labels_of, stored_form
from official_inputs.parsers.vision.classification_options import ClassificationOptions
from official_inputs.parsing.built_in import BuiltIn, Context, ImageFunction, Inputs
from official_inputs.parsing.parser import Parser
from official_inputs.python.records import looks_like_pixels


class _AugmentationSeeds(enum.IntEnum):
    """Gives each augmentation a seed of its own. `Parser.then` takes 0 and below."""

    JITTER = 1
    AUG_TYPE = 2
    ERASING = 3
    MIXING = 4
    THREE_AUGMENT = 5
    VIEWS = 6


def classification(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """An image and its label, for a classifier.

    By default it reads Model Garden's ImageNet records, which `convert images` and `oi.Images` give too, or a
    TFDS image dataset. It gives `(image, label)`. In `PREDICT` it gives the image alone, and the records need
    no labels. Labels that are stored as floats are numbers to predict: with `num_classes` unset or 1, it
    gives each as a float32.

    It decodes JPEG, PNG, BMP, GIF and WebP by their content, whether grey, colour or CMYK. Alpha is dropped,
    and an animation gives its first frame. TIFF can't be read, and EXIF orientation is not applied.

    **Augmentation** acts in training, or as `augment` says, in this order: the random crop, the flip,
    `color_jitter`, `aug_type`, `three_augment`, `random_erasing` and `mixup_and_cutmix`.

    **Where it differs from Model Garden's parser:**

    | | Model Garden | Here |
    | --- | --- | --- |
    | A missing label, or one out of range | Passes as -1, or as it is | An error |
    | A label given twice in a multi-label record | 2 | 1 |
    | Colour jitter | Before resizing | After resizing |
    | What rotating, shearing and translating uncover | A reflection of the image | Grey, as with Pillow |
    | `magnitude_std` | Any value above 0 acts as 1 | The deviation |
    | CutMix's label weight | From the box before it is clipped | From the pixels really replaced |
    | The strength of `three_augment`'s blur | Drawn once, in tracing | Drawn for each image |
    | `repeated_augment` | Interleaves copies of the dataset at random | Exactly so many, side by side |

    Model Garden's classification task ignores `crop_area_range`, `magnitude_std` and `switch_prob`. Ours
    honours them.
    """
    options = options_from(ClassificationOptions, params, "The classification parser")
    keys = SampleKeys(sample)
    image_key = keys.find("image_field_key", options.image_field_key, IMAGE_KEYS, "bytes_list")
    features = {image_key: tf.io.FixedLenFeature([], tf.string)}
    label_key, is_number, is_one_hot, length = None, False, False, None
    usual = [options.label_field_key] if options.label_field_key else LABEL_KEYS
    lacks_labels = options.views and not options.label_field_key and not any(map(keys.kinds.get, usual))
    augments = mode is Mode.TRAIN if options.augment is None else options.augment
    if mode is not Mode.PREDICT and options.with_label and not lacks_labels:
        advice = ", or for images alone set with_label=False"
        has_floats = keys.kinds.get(next(filter(keys.kinds.get, usual), "")) == {"float_list"}
        is_number = has_floats and options.num_classes in (None, 1) and not options.is_multilabel
        kind = "float_list" if is_number else "int64_list"
        label_key = keys.find("label_field_key", options.label_field_key, LABEL_KEYS, kind, advice)
    if is_number and (options.one_hot or options.mixup_and_cutmix or options.label_offset):
        raise ValueError(
            f"{label_key} holds numbers to predict, and one_hot, label_offset and mixup_and_cutmix are for "
            "classes. Leave them out."
        )
    if label_key and is_number:
        features[label_key] = tf.io.FixedLenFeature([], tf.float32)
    elif label_key:
        features[label_key] = tf.io.RaggedFeature(tf.int64)
        is_one_hot, length = stored_form(options, label_key, keys)

    def read(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The images, raw or encoded, and the labels."""
        batch = tf.io.parse_example(records, features)
        stored = batch[image_key]
        if options.raw_shape:
            stored = decoding.decode_raw(stored, options.raw_shape, options.num_channels)
        return stored, checked(batch.get(label_key), records.shape[0])

    def checked(labels: Any, count: int | None) -> tf.Tensor | None:
        if label_key and not is_number:
            labels = labels_of(labels, label_key, options, is_one_hot, length)
            labels.set_shape([count, *labels.shape[1:]])
        return labels

    def on_columns(specs: Mapping[str, tf.TensorSpec]) -> Any:
        names, spec = [image_key, label_key] if label_key else [image_key], specs.get(image_key)
        if not spec or not looks_like_pixels(spec.dtype.as_numpy_dtype, spec.shape.as_list()):
            return None
        if not all(name in specs and specs[name].shape.is_fully_defined() for name in names):
            return None

        def as_records(columns: Mapping[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor | None]:
            pixels, labels = columns[image_key], columns.get(label_key or "")
            if is_number:
                labels = tf.cast(tf.reshape(labels, [-1]), tf.float32)
            elif label_key:
                width = specs[label_key].shape.num_elements()
                labels = tf.RaggedTensor.from_tensor(tf.cast(tf.reshape(labels, [-1, width]), tf.int64))
            (height, width), channels = spec.shape[:2], options.num_channels
            lines = tf.reshape(pixels, [-1, width, spec.shape[2:].num_elements()])
            lines = lines if lines.shape[2] == channels else decoding.with_channels(lines, channels)
            count = pixels.shape[0]
            return tf.reshape(lines, [count or -1, height, width, channels]), checked(labels, count)

        return names, as_records

    def decode(record: tf.Tensor, short_side: int | None) -> tuple[tf.Tensor, tf.Tensor | None]:
        stored, label = only_row(read(record[None]))
        if not options.raw_shape:
            return options.whole_image(stored, short_side).values, label
        if short_side and short_side < min(options.raw_shape[:2]):
            stored = images.shrunk(stored, short_side)
        return stored, label

    def parse(inputs: Inputs, context: Context) -> Any:
        stored, labels = read(inputs.records) if tf.is_tensor(inputs.records) else inputs.records
        make = _views if options.views else _images
        pixels = make(stored, options, inputs.seeds if augments else None, context)
        if labels is None:
            return pixels
        is_vector = options.one_hot and not options.is_multilabel
        return pixels, tf.one_hot(labels, options.num_classes) if is_vector else labels

    def mix(inputs: Inputs, _: Context) -> tuple[tf.Tensor, tf.Tensor]:
        (pixels, labels), seed = inputs.records, derive(inputs.seeds, _AugmentationSeeds.MIXING)
        labels = tf.one_hot(labels, options.num_classes) if labels.shape.rank == 1 else labels
        return options.mixup_and_cutmix(
            pixels, labels, seed, channels_first=options.data_format == "channels_first"
        )

    preview = Preview(image=options.shown, labels_objects=False, label_offset=options.label_offset)
    # Erasing leaves the range of uint8.
    arrival = None if options.views or (augments and options.random_erasing) else options.arrival()
    function = ImageFunction(
        parse=parse,
        decode=decode,
        preview=preview,
        on_columns=on_columns,
        takes=("seed",) if augments else (),
        arrival=arrival,
    )
    if mode is not Mode.TRAIN:
        return Parser(each=function)
    if options.mixup_and_cutmix and not label_key:
        raise ValueError("mixup_and_cutmix mixes labels, and there are none. Leave it out.")
    return Parser(
        each=dataclasses.replace(function, repeats=options.repeated_augment or 1),
        batch=BuiltIn(parse=mix, takes=("seed",)) if options.mixup_and_cutmix else None,
    )


def _is_encoded(stored: Any) -> bool:
    return tf.is_tensor(stored) and stored.dtype == tf.string


def _decoded(stored: Any, options: ClassificationOptions) -> Any:
    if not _is_encoded(stored):
        return stored
    return map_rows(lambda encoded: decoding.decode_image(encoded, options.num_channels), stored)


def _views(
    stored: Any, options: ClassificationOptions, seeds: tf.Tensor | None, context: Context
) -> tf.Tensor:
    """`_images` several times, side by side along the second axis."""
    if not options.reduce_jpeg:
        stored = _decoded(stored, options)
    own = [
        None if seeds is None else derive(seeds, _AugmentationSeeds.VIEWS, view)
        for view in range(options.views or 1)
    ]
    return tf.stack([_images(stored, options, each, context) for each in own], 1)


def _images(
    stored: Any, options: ClassificationOptions, seeds: tf.Tensor | None, context: Context
) -> tf.Tensor:
    """A batch as the model takes it, from encoded images or from pixels. With `seeds` it is augmented."""
    is_encoded, native = _is_encoded(stored), context.native
    headers = decoding.headers_of(stored) if is_encoded else None
    if is_encoded or isinstance(stored, Shaped):
        sizes = (stored.shapes if headers is None else headers)[:, :2]
    else:
        sizes = tf.tile(tf.shape(stored)[None, 1:3], [tf.shape(stored)[0], 1])
    placement = _placement(sizes, options, seeds)
    if options.pad_crop and seeds is not None:
        stored, placement = _padded(stored, placement, options, seeds, native)
        is_encoded = False
    takes_uint8 = options.color_jitter or options.aug_type or options.three_augment
    goes_on = seeds is not None and (takes_uint8 or options.random_erasing)
    if goes_on:
        form = Form("uint8" if takes_uint8 or options.dtype == "uint8" else "float32")
    else:
        form = options.form(context)
    needed = (lambda _: tf.constant(options.output_size)) if options.reduce_jpeg else None

    def cropped(encoded: tf.Tensor, header: tf.Tensor, own: Placement) -> Pending:
        pixels = decoding.decode_image(encoded, options.num_channels, needed, header, own.box)
        return Pending(pixels, own._replace(box=None), form)

    def augmented(image: tf.Tensor, seed: tf.Tensor) -> Pending:
        pixels = tf.ensure_shape(_augmented(image, options, seed), image.shape)
        return Pending(pixels, Placement(), options.form(context))

    if is_encoded:
        batch = map_and_fit(cropped, stored, headers, placement, native=native)
    else:
        batch = fit_batch(stored, placement, form, native=native)
    return map_and_fit(augmented, batch, seeds, native=native) if goes_on else batch


def _padded(
    stored: Any, placement: Placement, options: ClassificationOptions, seeds: tf.Tensor, native: bool
) -> tuple[tf.Tensor, Placement]:
    """The whole images at their size with a black border, and where each is then cropped and flipped."""
    size, border, stored = options.output_size, options.pad_crop, _decoded(stored, options)
    if isinstance(stored, Shaped) or stored.shape[1:3] != size:
        stored = fit_batch(stored, placement._replace(flips_after=None), Form("uint8"), native=native)
    corners = tf.cast(chances(seeds, 2) * (2 * border + 1), tf.int32)
    boxes = tf.concat([corners, tf.zeros_like(corners) + size], 1)
    padded = tf.pad(stored, [[0, 0], [border, border], [border, border], [0, 0]])
    return padded, placement._replace(box=boxes)


def _placement(sizes: tf.Tensor, options: ClassificationOptions, seeds: tf.Tensor | None) -> Placement:
    """The crops and flips of a batch. Each depends on its own seed and size alone."""
    is_cropped = options.aug_crop and not options.pad_crop
    boxes = crops.centre_boxes(sizes, options.center_crop_fraction) if is_cropped else None
    placement = Placement(box=boxes, scaled=options.output_size, method=options.tf_resize_method)
    if seeds is None:
        return placement
    if is_cropped:
        ranges = options.crop_area_range, options.crop_aspect_ratio_range
        placement = placement._replace(
            box=crops.random_boxes(sizes, chances(seeds, crops.CHANCES), *ranges, boxes)
        )
    # The crop scrambles the seed before it draws, so one plain bit of it is a coin of its own.
    if options.aug_rand_hflip:
        return placement._replace(flips_after=tf.reduce_sum(seeds, 1) % 2 == 1)
    return placement


def _augmented(image: tf.Tensor, options: ClassificationOptions, seed: tf.Tensor) -> tf.Tensor:
    if options.color_jitter:
        image = colours.jitter(image, options.color_jitter, derive(seed, _AugmentationSeeds.JITTER))
    if options.aug_type:
        image = options.aug_type(image, derive(seed, _AugmentationSeeds.AUG_TYPE))
    if options.three_augment:
        image = three_augment(image, derive(seed, _AugmentationSeeds.THREE_AUGMENT))
    if options.random_erasing:  # With noise that normalising turns into a standard normal one.
        image = options.random_erasing(
            tf.cast(image, tf.float32), derive(seed, _AugmentationSeeds.ERASING), *options.mean_and_stddev()
        )
    return image
