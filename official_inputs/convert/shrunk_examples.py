"""Shrinks the image in one `tf.train.Example`, and updates the features that depend on its size."""

import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image

from official_inputs.convert.shrinking import Shrinking
from official_inputs.files.images import depths, pictures
from official_inputs.parsers.vision.classification import IMAGE_KEYS

Features = Mapping[str, tf.train.Feature]
Size = tuple[int, int]

# A normalised box may overhang a little, but one that reaches this far is in pixels.
_NORMALISED_LIMIT = 2
_PNG_DEPTH_AND_COLOUR = slice(24, 26)


def shrunk(record: bytes, shrinking: Shrinking) -> bytes:
    """The record with its image shrunk, or `record` itself if there is nothing to do.

    Raises a `ValueError` if it can't be changed rightly.
    """
    try:
        example = tf.train.Example.FromString(record)
    except DecodeError:
        raise ValueError("it is no tf.train.Example") from None
    features = example.features.feature
    image_key = next((key for key in IMAGE_KEYS if key in features), None)
    images = features[image_key].bytes_list.value if image_key else []
    if len(images) != 1:
        raise ValueError(f"it holds {len(images)} images, not one")
    try:
        picture = pictures.opened(images[0])
        if not shrinking.changes(picture):
            return record
        if bits := depths.dark_bits(images[0], picture):
            raise ValueError(
                f"it uses only {bits} of its 16 bits, and would be nearly black as a JPEG. Convert the "
                "images again with --bits."
            )
        # EXIF orientation is not applied: TensorFlow ignores it, so boxes are for the stored pixels.
        stored = shrinking.applied(pictures.plain(picture))
    except ValueError as error:
        raise ValueError(f"{image_key}: {error}") from None
    if stored.size != picture.size:
        for key in sorted(features.keys() - {image_key}):
            _follow(key, features[key], picture.size, stored.size)
    _describe(features, images[0], stored)
    images[0] = stored.encoded
    return example.SerializeToString(deterministic=True)


def _follow(key: str, feature: tf.train.Feature, old: Size, new: Size) -> None:
    """Scales `feature` from the `old` image size to the `new`, if it is an area or a mask."""
    floats, integers, strings = feature.float_list.value, feature.int64_list.value, feature.bytes_list.value
    words = key.split("/")
    if "bbox" in words and words[-1] != "label" and max([*floats, *integers], default=0) > _NORMALISED_LIMIT:
        raise ValueError(
            f"{key} is in pixels. Divide the boxes by the height and the width, to run from 0 to 1."
        )
    if words[-1] == "area" and "object" in key:  # A negative one stands for none.
        scale = new[0] * new[1] / (old[0] * old[1])
        _replace(floats, [area * scale if area > 0 else area for area in floats])
        _replace(integers, [max(1, round(area * scale)) if area > 0 else area for area in integers])
    elif words[-1] == "mask" and floats and len(floats) % (old[0] * old[1]) == 0:
        # The Object Detection API's numerical masks.
        masks = np.array(floats, np.float32).reshape(-1, old[1], old[0])
        resized = [Image.fromarray(mask).resize(new, Image.Resampling.NEAREST) for mask in masks]
        _replace(floats, np.array(resized).ravel().tolist())
    else:
        try:
            _replace(strings, [_mask(value, old, new) for value in strings])
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None


def _replace(stored: list, values: list) -> None:
    if values:  # Writing to an empty list would change the feature's kind.
        stored[:] = values


def _mask(value: bytes, old: Size, new: Size) -> bytes:
    """`value` resized if it is a mask, that is, a PNG of the image's size. Its ids are never blended."""
    if not value.startswith(b"\x89PNG") or (mask := pictures.opened(value)).size != old:
        return value
    depth, colour = value[_PNG_DEPTH_AND_COLOUR]
    if depth == 16 and colour:
        raise ValueError("it has several channels of 16 bits, and shrinking would keep only 8")
    with pictures.naming_damage():
        return pictures.as_png(mask.resize(new, Image.Resampling.NEAREST))


def _describe(features: Features, old: bytes, new: pictures.Stored) -> None:
    """Updates the image's width, height, format, channels and hash, where the record has them."""
    before, after = pictures.opened(old), pictures.opened(new.encoded)
    numbers = {"image/width": after.width, "image/height": after.height}
    texts = {"image/key/sha256": hashlib.sha256(new.encoded).hexdigest()}
    for side in ("width", "height"):  # Under so short a name, it may be something else's.
        if side in features and features[side].int64_list.value == [getattr(before, side)]:
            numbers[side] = getattr(after, side)
    if before.format != "JPEG":
        texts["image/format"] = new.format
    if before.mode != after.mode:
        numbers["image/channels"] = len(after.getbands())
    for key in numbers.keys() & features.keys():
        _replace(features[key].int64_list.value, [numbers[key]] * len(features[key].int64_list.value))
    for key in texts.keys() & features.keys():
        _replace(features[key].bytes_list.value, [texts[key].encode()] * len(features[key].bytes_list.value))
