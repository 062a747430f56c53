"""Image pipelines that keep none of our promises, written to be as fast as we know how."""

import contextlib
import os
import pathlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

import official_inputs as oi
from benchmarks.recipe import MEAN, STDDEV
from official_inputs.input_fn import pipeline_of
from official_inputs.ops.images import crop, resize
from official_inputs.parsing.chains import ChainLink

FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/class/label": tf.io.FixedLenFeature([], tf.int64),
}


def _batched(examples: tf.data.Dataset, parse: Callable[..., Any], batch: int) -> tf.data.Dataset:
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    parsed = examples.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    return parsed.batch(batch, drop_remainder=True).prefetch(2).with_options(options)


def chain_by_hand(files: str | list[str], parse: Callable[[tf.Tensor], Any], batch: int) -> tf.data.Dataset:
    """The usual chain, with a small shuffle buffer, and rows in whatever order they are ready."""
    paths = tf.data.Dataset.list_files(files).repeat()
    records = paths.interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)
    return _batched(records.shuffle(16 * batch), parse, batch)


def parser_by_hand(fn: oi.InputFn) -> tf.data.Dataset:
    """That chain around the plain ops of `fn`'s parser, for work that we couldn't write faster."""
    each, files = (
        ChainLink(pipeline_of(fn).parser.each),
        [index.path for index in pipeline_of(fn).reader.indexes()],
    )

    def parse(record: tf.Tensor) -> Any:
        seed = tf.random.uniform([2], maxval=2**62, dtype=tf.int64)
        return each(record, seed=seed, record_id=seed[0])

    return chain_by_hand(files, parse, fn.global_batch_size)


def _random_crop(shape: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    whole = [[[0.0, 0.0, 1.0, 1.0]]]
    return tf.image.sample_distorted_bounding_box(
        shape, whole, min_object_covered=0.08, area_range=(0.08, 1.0), max_attempts=10
    )[:2]


def _finished(crop: tf.Tensor, size: int) -> tf.Tensor:
    image = resize(crop, [size, size])
    image = tf.cond(tf.random.uniform([]) < 0.5, lambda: tf.reverse(image, [1]), lambda: image)
    rows = (tf.reshape(image, [size, -1]) - np.tile(MEAN, size)) * np.tile(1 / STDDEV, size)
    return tf.reshape(rows, [size, size, 3])


def photos_by_hand(files: str, size: int, batch: int) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, FEATURES)
        jpeg = example["image/encoded"]
        corner, extent = _random_crop(tf.io.extract_jpeg_shape(jpeg))
        crop = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([corner[:2], extent[:2]], 0), channels=3)
        return _finished(crop, size), example["image/class/label"]

    return chain_by_hand(files, parse, batch)


def decoded_photos_by_hand(files: str, size: int, batch: int) -> tf.data.Dataset:
    def decode(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, FEATURES)
        return tf.io.decode_jpeg(example["image/encoded"], channels=3), example["image/class/label"]

    def parse(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        corner, extent = _random_crop(tf.shape(image))
        return _finished(crop(image, corner[:2], extent[:2]), size), label

    cached = tf.data.TFRecordDataset(tf.io.gfile.glob(files)).map(decode, tf.data.AUTOTUNE).cache()
    count = sum(1 for _ in cached)
    return _batched(cached.shuffle(count).repeat(), parse, batch)


def photos_with_keras(photos: list[bytes], folder: str, size: int, batch: int) -> tf.data.Dataset:
    """`image_dataset_from_directory`, which neither augments nor normalises."""
    os.makedirs(f"{folder}/class")
    for number, photo in enumerate(photos):
        pathlib.Path(f"{folder}/class/{number}.jpg").write_bytes(photo)
    with contextlib.redirect_stdout(sys.stderr):
        dataset = tf_keras.utils.image_dataset_from_directory(
            folder, image_size=(size, size), batch_size=batch
        )
    return dataset.take(len(photos) // batch).repeat()
