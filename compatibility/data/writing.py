"""What the makers of data share."""

import functools
import io
import pathlib
import shutil
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image


def written_once(write: Callable[[pathlib.Path], None]) -> Callable[[], str]:
    """Turns a function that fills a folder into one that returns the folder, and fills it on first use.

    The folder lies in the workspace, so both sides read the very same files.
    """

    @functools.wraps(write)
    def folder() -> str:
        whole = pathlib.Path("data", write.__name__).absolute()
        if not whole.exists():
            partial = whole.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            write(partial)
            partial.rename(whole)
        return str(whole)

    return folder


def write_records(path: object, records: Iterable[bytes], compression: str | None = None) -> None:
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record)


def example(features: dict[str, Any]) -> bytes:
    """A serialized `tf.train.Example`. An empty list leaves its feature out."""
    proto = tf.train.Example()
    for name, value in features.items():
        if values := value if isinstance(value, list) else [value]:
            kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
            getattr(proto.features.feature[name], kind).value.extend(values)
    return proto.SerializeToString(deterministic=True)


def picture(seed: int, height: int, width: int) -> Image.Image:
    """A smooth colour image that no flip or shift leaves the same."""
    coarse = np.random.RandomState(seed).randint(0, 256, (5, 6, 3)).astype(np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encode(image: Image.Image, image_format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return buffer.getvalue()
