import struct

import pytest
import tensorflow as tf
from PIL import Image

from official_inputs.ops import headers
from official_inputs.ops.decoding import decode_image, headers_of
from tests.support import encode, picture

decode = tf.function(lambda data: decode_image(data, 3), input_signature=[tf.TensorSpec([], tf.string)])

WIDE = picture(0, 259, 301)
FORMATS = {
    "JPEG": encode(WIDE),
    "PNG": encode(WIDE, "PNG"),
    "GIF": encode(WIDE, "GIF"),
    "BMP": encode(WIDE, "BMP"),
    "BMP from the top": (bmp := encode(WIDE, "BMP"))[:22] + struct.pack("<i", -259) + bmp[26:],
    "lossy WebP": encode(WIDE, "WEBP"),
    "lossless WebP": encode(WIDE, "WEBP", lossless=True, method=0),
    "extended WebP": encode(WIDE, "WEBP", xmp=b"<x/>"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_the_limit_is_exact_in_every_format(monkeypatch, name):
    assert decode(FORMATS[name]).shape == (259, 301, 3)
    checks = {"JPEG": lambda data: decode_image(data, 3), "PNG": headers.checked_png}
    check = checks.get(name, headers.checked_other)
    monkeypatch.setattr(headers, "MAX_PIXELS", 259 * 301)
    check(tf.constant(FORMATS[name]))
    monkeypatch.setattr(headers, "MAX_PIXELS", 259 * 301 - 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="has 301 by 259 pixels"):
        check(tf.constant(FORMATS[name]))


def test_the_limit_is_pillows_too():
    assert headers.MAX_PIXELS == 2 * Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize(
    ("name", "at", "layout"),
    [("JPEG", FORMATS["JPEG"].index(b"\xff\xc0") + 5, ">HH"), ("PNG", 16, ">II"), ("GIF", 6, "<HH")],
)
def test_a_huge_image_is_refused_from_its_header(name, at, layout):
    sides, data = struct.pack(layout, 65000, 65000), FORMATS[name]
    with pytest.raises(
        tf.errors.OpError, match=r"65000 by 65000 pixels, and the limit is 178,956,970\. Shrink"
    ):
        decode(data[:at] + sides + data[at + len(sides) :])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "The image is empty"),
        (b"II*\0", "no JPEG, PNG, GIF, BMP or WebP: its 4 bytes begin with 49 49 2a 00. For TIFF"),
        (b"RIFF\0\0\0\0WAVEfmt ", "its 16 bytes begin with 52 49 46 46 00 00 00 00. "),
    ],
    ids=["empty", "TIFF", "sound"],
)
def test_bytes_that_are_no_image(data, message):
    with pytest.raises(tf.errors.OpError, match=message):
        decode(data)


@pytest.mark.parametrize("others", [[], ["PNG"], ["JPEG", "BMP"]])
def test_a_huge_png_is_refused_alone_and_in_a_batch(others):
    huge = FORMATS["PNG"][:16] + struct.pack(">ii", 60_000, 50_000) + FORMATS["PNG"][24:]
    files = tf.constant([*map(FORMATS.get, others), huge])
    for check in (lambda: headers_of(files), lambda: decode_image(files[-1], 3)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="has 60000 by 50000 pixels"):
            check()
