"""Reads and checks a detection record, in any of the layouts that people write."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import as_int, check_bool
from official_inputs.info.label_maps import read_label_map
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.checks import require
from official_inputs.ops.limits import OVERHANG
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.pixels import features_of

# Far from the ids that datasets count up, so that an image whose own can't be used collides with none.
_FALLBACK_IDS = 2**48
# Keys that show labels in a layout that we don't read, which must not pass for images with no object.
_OF_OBJECTS = re.compile("label|box|xmin|class|categor", re.IGNORECASE)
_DIGITS = r"0*\d{1,19}"  # Fits in uint64.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectOptions:
    """How the detection parsers read classes and ids.

    Args:
        num_classes: It counts the background. A class from this up is an error.
        label_map: For records that have class names: a `.pbtxt` file, a `.csv` file of `id,name`, or a dict
            from names to ids.
        regenerate_source_id: Makes `source_id` the record's number, counted from 1. Otherwise it is that only
            if the source's first records don't have distinct whole numbers there, from 0 to 2^63 - 1. Set it
            if stored ids may repeat later on.
    """

    num_classes: int | None = None
    label_map: Any = None
    regenerate_source_id: bool = False

    def check_objects(self) -> None:
        check_bool("regenerate_source_id", self.regenerate_source_id)
        if self.num_classes is not None:
            as_int("num_classes", self.num_classes, minimum=2)


class Objects(NamedTuple):
    """An image's objects, as a table with one row for each."""

    boxes: tf.Tensor  # Normalised.
    classes: tf.Tensor
    is_crowd: tf.Tensor
    is_difficult: tf.Tensor  # VOC's mark for objects that don't count in scoring. False unless asked for.
    areas: tf.Tensor  # In the stored image's pixels, or -1 if the record has none.
    masks: tf.Tensor  # Encoded, or empty strings if they weren't asked for.

    def where(self, keep: tf.Tensor) -> "Objects":
        rows = tf.where(keep)[:, 0]
        return Objects(*(tf.gather(column, rows) for column in self))

    def pixel_areas(self, image_size: tf.Tensor) -> tf.Tensor:
        of_boxes = box_ops.areas(self.boxes) * tf.cast(tf.reduce_prod(image_size), tf.float32)
        return tf.where(self.areas < 0, of_boxes, self.areas)


class _ObjectKeys(NamedTuple):
    image: str
    source_id: str
    boxes: tuple[str, ...]
    classes: str
    names: str
    is_crowd: str
    is_difficult: str
    areas: str
    masks: str
    first_class: int


_GARDEN = _ObjectKeys(
    image="image/encoded",
    source_id="image/source_id",
    boxes=tuple(f"image/object/bbox/{edge}" for edge in ("ymin", "xmin", "ymax", "xmax")),
    classes="image/object/class/label",
    names="image/object/class/text",
    is_crowd="image/object/is_crowd",
    is_difficult="image/object/difficult",
    areas="image/object/area",
    masks="image/object/mask",
    first_class=1,
)
_TFDS = _ObjectKeys(
    image="image",
    source_id="image/id",
    boxes=("objects/bbox",),
    classes="objects/label",
    names="objects/name",
    is_crowd="objects/is_crowd",
    is_difficult="objects/is_difficult",
    areas="objects/area",
    masks="objects/mask",
    first_class=0,
)


class RecordReader:
    """Reads a detection record's image, id and objects, in the layout that the sample shows."""

    def __init__(
        self,
        options: ObjectOptions,
        sample: Sequence[bytes],
        *,
        objects: bool,
        masks: bool,
        scored: bool = False,
    ) -> None:
        """`objects`, `masks` and `scored` say what is needed. The last adds `is_difficult`."""
        self._options, self._masks, keys = options, masks, SampleKeys(sample)
        self._keys = layout = _TFDS if "image" in keys.kinds and _GARDEN.image not in keys.kinds else _GARDEN
        self._ids = None if options.label_map is None else read_label_map(options.label_map)
        if keys.kinds:
            _check_sample(keys, layout, objects=objects, has_label_map=self._ids is not None)
        if self._ids and options.num_classes and max(self._ids.values()) >= options.num_classes:
            raise ValueError(
                f"num_classes={options.num_classes} is too few for the label map. It counts the background, "
                f"so use {max(self._ids.values()) + 1}."
            )

        def integers(key: str) -> bool:
            return "int64_list" in keys.kinds.get(key, ())

        types = {layout.source_id: tf.int64 if integers(layout.source_id) else tf.string}
        if objects:
            types |= dict.fromkeys(layout.boxes, tf.float32)
            types |= {layout.names: tf.string} if self._ids else {layout.classes: tf.int64}
            types |= {
                layout.is_crowd: tf.int64,
                layout.areas: tf.int64 if integers(layout.areas) else tf.float32,
            }
            if masks:
                types[layout.masks] = tf.string
            if scored and keys.kinds.get(layout.is_difficult, set()) <= {"int64_list"}:
                types[layout.is_difficult] = tf.int64
        self.features = {
            key: tf.io.FixedLenSequenceFeature([], t, allow_missing=True) for key, t in types.items()
        }
        self.image_key = layout.image
        self.features[layout.image] = tf.io.FixedLenFeature([], tf.string)
        stored = [values[0] for values in keys.values(layout.source_id) if values]
        numbers = [int(value) for value in stored if isinstance(value, int) or value.isdigit()]
        are_distinct = (
            len({number for number in numbers if 0 <= number < 2**63}) == len(stored) == len(sample)
        )
        self._uses_stored_ids = are_distinct and not options.regenerate_source_id

    def parse(self, record: Any) -> dict[str, Any]:
        return features_of(record, self.features)

    def source_id(self, example: dict[str, tf.Tensor], record_id: tf.Tensor) -> tf.Tensor:
        """The stored id if the sample's are distinct numbers, and otherwise the record's number from 1."""
        if not self._uses_stored_ids:
            return record_id + 1
        stored = example[self._keys.source_id][:1]
        text = tf.strings.reduce_join(stored if stored.dtype == tf.string else tf.as_string(stored))
        is_number = tf.strings.regex_full_match(text, _DIGITS)
        number = tf.bitcast(tf.strings.to_number(tf.where(is_number, text, "0"), tf.uint64), tf.int64)
        return tf.where(is_number & (number >= 0), number, _FALLBACK_IDS + record_id)

    def objects(self, example: dict[str, tf.Tensor]) -> Objects:
        keys = self._keys
        stored_classes = example[keys.names if self._ids else keys.classes]
        count = self._checked_count(example, tf.size(stored_classes))
        columns = [example[key] for key in keys.boxes]
        boxes = tf.reshape(
            tf.stack([column[: count * 4 // len(columns)] for column in columns], 1), [count, 4]
        )
        return Objects(
            boxes=_checked_boxes(boxes),
            classes=self._classes(stored_classes),
            is_crowd=tf.pad(example[keys.is_crowd], [[0, count]])[:count] > 0,
            is_difficult=self._is_difficult(example, count),
            areas=tf.pad(tf.cast(example[keys.areas], tf.float32), [[0, count]], constant_values=-1)[:count],
            masks=example[keys.masks] if self._masks else tf.fill([count], ""),
        )

    def _is_difficult(self, example: dict[str, tf.Tensor], count: tf.Tensor) -> tf.Tensor:
        if (key := self._keys.is_difficult) not in example:
            return tf.zeros([count], tf.bool)
        marks, size = example[key] > 0, tf.size(example[key])
        fits = (size == count) | ~tf.reduce_any(marks)  # Some tools write a single 0.
        marks = require(marks, fits, lambda: _unequal(key, size, count))
        return tf.pad(marks, [[0, count]])[:count]

    def _checked_count(self, example: dict[str, tf.Tensor], count: tf.Tensor) -> tf.Tensor:
        keys = self._keys
        lists = [*keys.boxes, keys.is_crowd, keys.areas]
        sizes = tf.stack([tf.size(example[key]) for key in lists])
        per_object = [4 // len(keys.boxes)] * len(keys.boxes) + [1, 1]
        is_optional = [False] * len(keys.boxes) + [True, True]
        fits = (sizes == count * per_object) | ((sizes == 0) & is_optional)

        def unequal() -> list[Any]:
            first = tf.argmin(tf.cast(fits, tf.int32))
            return _unequal(tf.gather(lists, first), sizes[first], count)

        count = require(count, tf.reduce_all(fits), unequal)
        if not self._masks:
            return count
        masks = tf.math.count_nonzero(tf.strings.length(example[keys.masks]), dtype=tf.int32)
        advice = f" objects. Masks are missing from {keys.masks}: add them, or turn include_mask off."
        return require(
            count, masks == count, lambda: ["The record has ", masks, " masks for ", count, advice]
        )

    def _classes(self, stored: tf.Tensor) -> tf.Tensor:
        if self._ids:  # A table would have to be initialised on each host, and label maps are short.
            is_named = stored[:, None] == list(self._ids)
            classes = tf.reduce_max(tf.cast(is_named, tf.int64) * list(self._ids.values()), 1)
            advice = " is not in label_map. Add it there."
            return require(
                classes,
                tf.reduce_all(classes > 0),
                lambda: ["The class ", stored[tf.argmin(classes)], advice],
            )
        classes, limit = stored + (1 - self._keys.first_class), self._options.num_classes
        advice = ", but classes count from 1, since 0 is the background. Renumber them, or give a label_map."
        classes = require(
            classes,
            tf.reduce_all(classes > 0),
            lambda: ["An object has class ", tf.reduce_min(classes), advice],
        )
        if limit is None:
            return classes
        too_few = f", but num_classes={limit} counts the background too. Raise it above the highest class."
        return require(
            classes,
            tf.reduce_all(classes < limit),
            lambda: ["An object has class ", tf.reduce_max(classes), too_few],
        )


def _unequal(key: Any, size: tf.Tensor, count: tf.Tensor) -> list[Any]:
    advice = " classes. Lists of unequal length cannot be paired: write the record anew."
    return [key, " has ", size, " values, but the record has ", count, advice]


def _check_sample(keys: SampleKeys, layout: _ObjectKeys, *, objects: bool, has_label_map: bool) -> None:
    if layout.image not in keys.kinds or (
        objects and layout.boxes[0] not in keys.kinds and _OF_OBJECTS.search(" ".join(keys.kinds))
    ):
        raise ValueError(
            f"The records are not laid out for detection, with {layout.image!r} and {layout.boxes[0]!r}. "
            f"They have: {', '.join(sorted(keys.kinds))}."
        )
    has_numbers, has_names = (
        bool(keys.kinds.get(key) and any(keys.values(key))) for key in (layout.classes, layout.names)
    )
    if objects and has_names and not has_numbers and not has_label_map:
        raise ValueError(
            f"The records name their classes in {layout.names!r}, and don't number them. Give a label_map."
        )
    if objects and has_label_map and has_numbers and not has_names:
        raise ValueError(
            f"label_map would be ignored: the records have no names in {layout.names!r}. Leave it out."
        )


def _checked_boxes(boxes: tf.Tensor) -> tf.Tensor:
    is_near = tf.reduce_all(tf.abs(boxes - 0.5) <= 0.5 + OVERHANG, 1)  # False for NaN too.
    is_sound = is_near & tf.reduce_all(boxes[:, :2] <= boxes[:, 2:], 1)

    def message() -> list[Any]:
        first = tf.argmin(tf.cast(is_sound, tf.int32))
        far = tf.where(
            tf.reduce_any(tf.math.is_nan(boxes[first])),
            "holds NaN. Remove that object.",
            "is in pixels, or far outside the image. Divide by the height and the width, to run from 0 to 1.",
        )
        inverted = "is inverted: a minimum is above its maximum. Check for a width in place of xmax."
        values = tf.strings.reduce_join(tf.as_string(boxes[first], precision=3), separator=", ")
        return ["The box (ymin, xmin, ymax, xmax) = (", values, ") ", tf.where(is_near[first], inverted, far)]

    return tf.clip_by_value(require(boxes, tf.reduce_all(is_sound), message), 0.0, 1.0)
