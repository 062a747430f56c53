"""Folders of images, for the tests of the converter, the source and the commands."""

import tensorflow as tf
from PIL import Image

from tests.support import encode, picture

JPEG = encode(picture(0))


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def turned(orientation, image_format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(picture(0), image_format, exif=exif)


def features(record):
    found = tf.train.Example.FromString(record).features.feature
    return {key: list(getattr(each, each.WhichOneof("kind")).value) for key, each in found.items()}
