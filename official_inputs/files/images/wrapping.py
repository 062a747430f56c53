"""The bytes before and after an image in its record, from which a graph joins the record."""

from collections.abc import Mapping
from typing import Any

from official_inputs.files.examples import record_of
from official_inputs.files.images.image_features import IMAGE_KEY

# A protocol buffer's first and second field, where they hold a length and then so many bytes.
_FIRST, _SECOND = b"\x0a", b"\x12"
_KEY = _FIRST + bytes([len(IMAGE_KEY)]) + IMAGE_KEY.encode()


def _opening(tag: bytes, length: int) -> bytes:
    digits = bytearray(tag)
    while length > 127:
        digits.append(length & 127 | 128)
        length >>= 7
    return bytes(digits) + bytes([length])


def _before_image(num_bytes: int) -> bytes:
    """The image's entry among the features, up to its own bytes. It is built from the inside."""
    head = _opening(_FIRST, num_bytes)
    head = _opening(_FIRST, len(head) + num_bytes) + head
    head = _KEY + _opening(_SECOND, len(head) + num_bytes) + head
    return _opening(_FIRST, len(head) + num_bytes) + head


_NO_IMAGE = _before_image(0)


def _without_opening(field: bytes) -> bytes:
    return field[next(n for n in range(1, len(field)) if field[n] < 128) + 1 :]


def wrapping_of(example: Mapping[str, Any], num_bytes: int) -> tuple[bytes, bytes]:
    """The head and the tail of `record_of(example)`, if its image, which is empty, had `num_bytes`."""
    before, _, tail = _without_opening(record_of(example)).partition(_NO_IMAGE)
    head = before + _before_image(num_bytes)
    return _opening(_FIRST, len(head) + num_bytes + len(tail)) + head, tail


def without_image(head: bytes, tail: bytes, num_bytes: int) -> bytes:
    """The record with all its other features."""
    features = _without_opening(head).removesuffix(_before_image(num_bytes)) + tail
    return _opening(_FIRST, len(features)) + features
