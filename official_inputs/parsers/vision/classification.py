"""The `classification` parser: `(image, label)` from Model Garden's ImageNet records and their like."""

import dataclasses
import enum
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import as_int, as_number, check_bool, check_choice
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.modes import Mode
from official_inputs.ops import colours, crops, decoding, images
from official_inputs.ops.autoaugment import AutoAugment, three_augment
from official_inputs.ops.batch_fitting import fit_batch, map_and_fit
from official_inputs.ops.checks import rarely, require
from official_inputs.ops.fitting import Form, Pending, Placement
from official_inputs.ops.graphs import traced_once
from official_inputs.ops.mixup import MixupAndCutmix
from official_inputs.ops.randaugment import RandAugment
from official_inputs.ops.regions import RandomErasing
from official_inputs.ops.rows import Shaped, only_row
from official_inputs.order.hashing import chances, derive
from official_inputs.parsers.options import (
    as_height_and_width,
    as_interval,
    as_sizes,
    augmenter_from,
    options_from,
)
from official_inputs.parsers.previews import Preview
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.pixels import PixelOptions
from official_inputs.parsing.built_in import BuiltIn, Context, ImageFunction, Inputs
from official_inputs.parsing.parser import Parser

# Model Garden's, then TensorFlow Datasets'.
LABEL_KEYS = ("image/class/label", "label")


def one_hot_length(labels: Sequence[Sequence[int]]) -> int | None:
    """The number of classes if a sample's `labels` are such vectors, and otherwise None.

    Lists of class numbers vary in length, or hold more than 0 and 1. Only `[0, 1]` could be either, where
    a record may have several labels.
    """
    vectors = [tuple(each) for each in labels if len(each) > 1 and set(each) <= {0, 1}]
    length = statistics.mode(list(map(len, vectors)) or [0])
    alike = [each for each in vectors if len(each) == length]
    is_usual = len(alike) > 0.9 * len(labels)  # An odd record is named when it is parsed.
    return length if is_usual else None


def class_numbers(stored: tf.Tensor, key: str, length: int | None) -> tf.Tensor:
    """The places of the 1s in the vector `stored`."""
    is_sound = tf.reduce_all((stored == 0) | (stored == 1))
    if length:
        is_sound &= tf.size(stored) == length
    advice = (
        f"], which is not a 0 or a 1 for each of {length or 'the'} classes. If the records hold the classes' "
        "numbers, set stored_one_hot=False."
    )

    def message() -> list[tf.Tensor | str]:
        return [f"{key} is [", tf.strings.reduce_join(tf.as_string(stored[:20]), separator=", "), advice]

    return tf.where(require(stored, is_sound, message) == 1)[:, 0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationOptions(PixelOptions):
    """The options of `classification`. Where Model Garden has a name and a default, they are the same.

    Attributes:
        output_size: A side, or `[height, width]`.
        image_field_key: The feature that holds the image. By default `"image/encoded"` or `"image"`.
        raw_shape: `[height, width]` or `[height, width, channels]`, if that feature holds raw uint8 pixels.
        decode_jpeg_only: Accepted for Model Garden's configs. Either way, each JPEG takes the fast path.
        label_field_key: The feature that holds the label. By default `"image/class/label"` or `"label"`.
        num_classes: A label from this up is an error. One below 0 always is.
        label_offset: Added to each label. -1 suits records that count from 1.
        one_hot: Gives a float32 vector in place of an int32 label. It needs `num_classes`.
        is_multilabel: Gives any number of labels, as a float32 vector of 0 and 1. It needs `num_classes`.
        stored_one_hot: Whether the records hold a 0 or a 1 for each class, and not the classes' numbers. By
            default they are read so if the first records look so. With `is_multilabel`, labels that are all
            `[0, 1]` could be either, so it has to be set.
        aug_crop: Takes a random crop in training, and a centre crop otherwise. False resizes the whole image.
        aug_rand_hflip: Mirrors half the images. Turn it off for digits and text.
        crop_area_range: The random crop's share of the area.
        crop_aspect_ratio_range: The random crop's width over its height.
        center_crop_fraction: The centre crop's share of the short side.
        tf_resize_method: `"bilinear"` or `"bicubic"`.
        color_jitter: Scales brightness, contrast and saturation, each by a random factor within this of 1.
        aug_type: `{"type": "randaug", "randaug": {...}}` with the options of `RandAugment`, or
            `{"type": "autoaug", "autoaug": {...}}` with those of `AutoAugment`.
        three_augment: Makes the image grey, solarises it or blurs it, as in DeiT III.
        repeated_augment: In training, each record gives so many examples in a row, each augmented in its own
            way. An epoch still draws each record once, so with 3, `num_examples` and `steps_per_epoch`
            triple. For DeiT's length of training, keep your number of steps. The copies are the same on any
            number of hosts, and the batch size needn't divide by 3. A `Stream` can't do it.
        random_erasing: A dict with the options of `RandomErasing`. An empty one takes their defaults.
        mixup_and_cutmix: A dict with the options of `MixupAndCutmix`. An empty one takes their defaults. It
            needs `num_classes`, and training labels become float32 vectors. For the same form in evaluation,
            set `one_hot`.
    """

    output_size: Any = 224
    image_field_key: str | None = None
    raw_shape: Any = None
    decode_jpeg_only: bool = True

    label_field_key: str | None = None
    num_classes: int | None = None
    label_offset: int = 0
    one_hot: bool = False
    is_multilabel: bool = False
    stored_one_hot: bool | None = None

    aug_crop: bool = True
    aug_rand_hflip: bool = True
    crop_area_range: Sequence[float] = (0.08, 1.0)
    crop_aspect_ratio_range: Sequence[float] = (3 / 4, 4 / 3)
    center_crop_fraction: float = 0.875
    tf_resize_method: str = "bilinear"

    color_jitter: float = 0.0
    aug_type: Any = None
    three_augment: bool = False
    repeated_augment: int | None = None
    random_erasing: Any = None
    mixup_and_cutmix: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        augmentations = "aug_crop", "aug_rand_hflip", "three_augment"
        for name in ("decode_jpeg_only", "one_hot", "is_multilabel", *augmentations):
            check_bool(name, getattr(self, name))
        if self.repeated_augment is not None:
            self._set("repeated_augment", as_int("repeated_augment", self.repeated_augment, minimum=1))
        if self.stored_one_hot is not None:
            check_bool("stored_one_hot", self.stored_one_hot)
        self._set("output_size", as_height_and_width("output_size", self.output_size))
        if self.raw_shape is not None:
            shape = as_sizes(
                "raw_shape", self.raw_shape, (2, 3), "[height, width] or [height, width, channels]"
            )
            self._set("raw_shape", (*shape, 1)[:3])
            if self.raw_shape[2] > 4:
                raise ValueError(
                    f"raw_shape={list(shape)} must end with the channels, of which there are 1 to 4."
                )
            if self.reduce_jpeg:
                raise ValueError(
                    "reduce_jpeg would be ignored: with raw_shape nothing is decoded. Drop one of them."
                )
        as_int("label_offset", self.label_offset)
        if self.num_classes is not None:
            as_int("num_classes", self.num_classes, minimum=1)
        elif self.one_hot or self.is_multilabel or self.mixup_and_cutmix is not None:
            raise ValueError(
                "one_hot, is_multilabel and mixup_and_cutmix need num_classes, the length of a label."
            )
        self._set("crop_area_range", as_interval("crop_area_range", self.crop_area_range, 1))
        self._set(
            "crop_aspect_ratio_range", as_interval("crop_aspect_ratio_range", self.crop_aspect_ratio_range)
        )
        as_number("center_crop_fraction", self.center_crop_fraction, 0, 1, above=True)
        check_choice("tf_resize_method", self.tf_resize_method, images.RESIZE_METHODS)
        as_number("color_jitter", self.color_jitter, 0)
        self._set("aug_type", augmenter_from(self.aug_type, {"randaug": RandAugment, "autoaug": AutoAugment}))
        for name, kind in (("random_erasing", RandomErasing), ("mixup_and_cutmix", MixupAndCutmix)):
            if getattr(self, name) is not None:
                self._set(name, options_from(kind, getattr(self, name), name))


class _Draws(enum.IntEnum):
    """Gives each augmentation a seed of its own. `Parser.then` takes 0 and below."""

    JITTER = 1
    AUG_TYPE = 2
    ERASING = 3
    MIXING = 4
    THREE_AUGMENT = 5


def classification(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """An image and its label, for a classifier.

    By default it reads Model Garden's ImageNet records, which `convert images` and `oi.Images` give too, or a
    TFDS image dataset. It gives `(image, label)`. In `PREDICT` it gives the image alone, and the records need
    no labels. Labels that are stored as floats are numbers to predict: with `num_classes` unset or 1, it
    gives each as a float32.

    It decodes JPEG, PNG, BMP, GIF and WebP by their content, whether grey, colour or CMYK. Alpha is dropped,
    and an animation gives its first frame. TIFF can't be read, and EXIF orientation is not applied.

    **Augmentation** acts in training only, in this order: the random crop, the flip, `color_jitter`,
    `aug_type`, `three_augment`, `random_erasing` and `mixup_and_cutmix`.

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
    if mode is not Mode.PREDICT:
        advice = ", or use Mode.PREDICT, which needs no labels"
        usual = [options.label_field_key] if options.label_field_key else LABEL_KEYS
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
        is_one_hot, length = _stored_form(options, label_key, keys)

    def read(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The images, raw or encoded, and the labels."""
        batch = tf.io.parse_example(records, features)
        stored, labels = batch[image_key], batch.get(label_key)
        if label_key and not is_number:
            labels = _labels(labels, label_key, options, is_one_hot, length)
            labels.set_shape(records.shape.concatenate(labels.shape[1:]))
        if options.raw_shape:
            stored = decoding.decode_raw(stored, options.raw_shape, options.num_channels)
        return stored, labels

    def decode(record: tf.Tensor, short_side: int | None) -> tuple[tf.Tensor, tf.Tensor | None]:
        stored, label = only_row(read(record[None]))
        if not options.raw_shape:
            return options.whole_image(stored, short_side).values, label
        if short_side and short_side < min(options.raw_shape[:2]):
            stored = images.shrunk(stored, short_side)
        return stored, label

    def parse(inputs: Inputs, context: Context) -> Any:
        stored, labels = read(inputs.records) if tf.is_tensor(inputs.records) else inputs.records
        pixels = _images(stored, options, inputs.seeds if mode is Mode.TRAIN else None, context)
        if labels is None:
            return pixels
        is_vector = options.one_hot and not options.is_multilabel
        return pixels, tf.one_hot(labels, options.num_classes) if is_vector else labels

    def mix(inputs: Inputs, _: Context) -> tuple[tf.Tensor, tf.Tensor]:
        (pixels, labels), seed = inputs.records, derive(inputs.seeds, _Draws.MIXING)
        labels = tf.one_hot(labels, options.num_classes) if labels.shape.rank == 1 else labels
        return options.mixup_and_cutmix(
            pixels, labels, seed, channels_first=options.data_format == "channels_first"
        )

    preview = Preview(image=options.shown, labels_objects=False, label_offset=options.label_offset)
    function = ImageFunction(parse=parse, decode=decode, preview=preview, arrival=options.arrival())
    if mode is not Mode.TRAIN:
        return Parser(each=function)
    arrival = None if options.random_erasing else function.arrival  # Erasing leaves the range of uint8.
    return Parser(
        each=dataclasses.replace(
            function, takes=("seed",), repeats=options.repeated_augment or 1, arrival=arrival
        ),
        batch=BuiltIn(parse=mix, takes=("seed",)) if options.mixup_and_cutmix else None,
    )


def _stored_form(options: ClassificationOptions, key: str, keys: SampleKeys) -> tuple[bool, int | None]:
    """Whether the labels are stored as vectors of 0 and 1, and their length if the sample shows it."""
    labels = keys.values(key)
    length = one_hot_length(labels)
    if options.stored_one_hot is not None:
        return options.stored_one_hot, length
    if options.is_multilabel and length and all(each == [0, 1] for each in labels):
        raise ValueError(
            f"The first records all have [0, 1] in {key}. If that is a 0 or a 1 for each of two classes, set "
            "stored_one_hot=True. If it means both class 0 and class 1, set stored_one_hot=False."
        )
    return bool(length), length


def _images(
    stored: Any, options: ClassificationOptions, seeds: tf.Tensor | None, context: Context
) -> tf.Tensor:
    """A batch as the model takes it, from encoded images or from pixels. With `seeds` it is augmented."""
    is_encoded, native = tf.is_tensor(stored) and stored.dtype == tf.string, context.native
    headers = decoding.headers_of(stored) if is_encoded else None
    if is_encoded or isinstance(stored, Shaped):
        sizes = (stored.shapes if headers is None else headers)[:, :2]
    else:
        sizes = tf.tile(tf.shape(stored)[None, 1:3], [tf.shape(stored)[0], 1])
    placement = _placement(sizes, options, seeds)
    takes_uint8 = options.color_jitter or options.aug_type or options.three_augment
    goes_on = seeds is not None and (takes_uint8 or options.random_erasing)
    form = (
        Form("uint8" if takes_uint8 or options.dtype == "uint8" else "float32")
        if goes_on
        else options.form(context)
    )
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


def _placement(sizes: tf.Tensor, options: ClassificationOptions, seeds: tf.Tensor | None) -> Placement:
    """The crops and flips of a batch. Each depends on its own seed and size alone."""
    boxes = crops.centre_boxes(sizes, options.center_crop_fraction) if options.aug_crop else None
    placement = Placement(box=boxes, scaled=options.output_size, method=options.tf_resize_method)
    if seeds is None:
        return placement
    if options.aug_crop:
        ranges = options.crop_area_range, options.crop_aspect_ratio_range
        placement = placement._replace(
            box=crops.random_boxes(sizes, chances(seeds, crops.CHANCES), *ranges, boxes)
        )
    # The crop scrambles the seed before it draws, so one plain bit of it is a coin of its own.
    return (
        placement._replace(flips_after=tf.reduce_sum(seeds, 1) % 2 == 1)
        if options.aug_rand_hflip
        else placement
    )


def _augmented(image: tf.Tensor, options: ClassificationOptions, seed: tf.Tensor) -> tf.Tensor:
    if options.color_jitter:
        image = colours.jitter(image, options.color_jitter, derive(seed, _Draws.JITTER))
    if options.aug_type:
        image = options.aug_type(image, derive(seed, _Draws.AUG_TYPE))
    if options.three_augment:
        image = three_augment(image, derive(seed, _Draws.THREE_AUGMENT))
    if options.random_erasing:  # With noise that normalising turns into a standard normal one.
        image = options.random_erasing(
            tf.cast(image, tf.float32), derive(seed, _Draws.ERASING), *options.mean_and_stddev()
        )
    return image


class _LabelRule(NamedTuple):
    key: str
    label_offset: int
    num_classes: int | None
    is_multilabel: bool
    is_one_hot: bool
    one_hot_length: int | None


def _labels(
    stored: tf.RaggedTensor, key: str, options: ClassificationOptions, is_one_hot: bool, length: int | None
) -> tf.Tensor:
    """A batch's class numbers, or with `is_multilabel` its vectors."""
    rule = _LabelRule(
        key, options.label_offset, options.num_classes, options.is_multilabel, is_one_hot, length
    )

    def each_by_itself() -> tf.Tensor:
        return _checked_labels(stored.values, stored.row_splits, rule)

    if is_one_hot or options.is_multilabel:
        return each_by_itself()
    labels = stored.values + options.label_offset
    are_sound = tf.reduce_all(stored.row_lengths() == 1) & tf.reduce_all(_is_class(labels, rule))
    return tf.cond(are_sound, lambda: tf.cast(labels, tf.int32), rarely(each_by_itself))


@traced_once
def _checked_labels(values: tf.Tensor, splits: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    def label(row: tf.Tensor) -> tf.Tensor:
        own = values[splits[row] : splits[row + 1]]
        return _label(class_numbers(own, rule.key, rule.one_hot_length) if rule.is_one_hot else own, rule)

    spec = tf.TensorSpec([rule.num_classes]) if rule.is_multilabel else tf.TensorSpec([], tf.int32)
    return tf.map_fn(label, tf.range(tf.size(splits) - 1), fn_output_signature=spec)


def _is_class(labels: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    return tf.cast(labels, tf.uint64) < (rule.num_classes or 2**31)  # Negative numbers become huge.


def _label(stored: tf.Tensor, rule: _LabelRule) -> tf.Tensor:
    labels, classes = stored + rule.label_offset, rule.num_classes
    is_class = _is_class(labels, rule)
    is_sound = tf.reduce_all(is_class)
    if not rule.is_multilabel:
        is_sound &= tf.size(stored) == 1

    def message() -> list[Any]:
        allowed = f"outside 0 to {classes - 1} (num_classes={classes})" if classes else "no class number"
        out_of_range = [
            "The label ",
            tf.strings.reduce_join(tf.as_string(tf.boolean_mask(stored, ~is_class)[:1])),
            f" with label_offset={rule.label_offset} is {allowed}. If the records count classes from 1, "
            "as ImageNet records do, set label_offset=-1 or add one to num_classes.",
        ]
        is_vector = (tf.size(stored) > 1) & tf.reduce_all((stored == 0) | (stored == 1))
        ways_out = "stored_one_hot=True for a 0 or a 1 for each class.", "is_multilabel=True for any number."
        miscounted = [
            "The record has ",
            tf.as_string(tf.size(stored)),
            f" labels in {rule.key}. Each record needs one, or set ",
            tf.where(is_vector, *ways_out),
        ]
        return [tf.where(tf.reduce_all(is_class), *map(tf.strings.join, (miscounted, out_of_range)))]

    labels = tf.cast(require(labels, is_sound, message), tf.int32)
    if rule.is_multilabel:
        return tf.minimum(tf.reduce_sum(tf.one_hot(labels, classes), 0), 1.0)
    return tf.reshape(labels, [])
