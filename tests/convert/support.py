"""Reading converted detection records back, with Model Garden's decoder."""

import numpy as np
import tensorflow as tf
from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder

from official_inputs.files.finding import find_files


def records(files):
    return [record for path in find_files(files) for record in tf.compat.v1.io.tf_record_iterator(path)]


def decoded(files, **options):
    decoder = TfExampleDecoder(**options)
    return [tf.nest.map_structure(np.asarray, decoder.decode(record)) for record in records(files)]


def boxes(example):
    """As COCO gives them: left, top, width and height, in pixels."""
    top, left, bottom, right = (example["groundtruth_boxes"] * np.tile(example["image"].shape[:2], 2)).T
    return np.stack([left, top, right - left, bottom - top], 1).round(2).tolist()


def stored(files, key):
    """Each record's values under `image/KEY`."""
    features = (
        tf.train.Example.FromString(record).features.feature[f"image/{key}"] for record in records(files)
    )
    return [[*each.bytes_list.value, *each.int64_list.value] for each in features]


def features(files):
    """Each record as a dict of lists."""
    examples = (tf.train.Example.FromString(record).features.feature for record in records(files))
    return [
        {
            key: [*each.bytes_list.value, *each.int64_list.value, *each.float_list.value]
            for key, each in found.items()
        }
        for found in examples
    ]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
