"""Making the converters' input, and reading their records back."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import tensorflow as tf
from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder
from PIL import Image
from pyarrow import parquet

from official_inputs.files.finding import find_files
from tests.support import encode, picture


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
    """Each record as a dict of lists. Raw numbers and packed rows are spelled out, by docs/formats.md."""
    examples = (tf.train.Example.FromString(record).features.feature for record in records(files))
    return [_spelled_out(found) for found in examples]


def _spelled_out(example):
    found = {}
    for key, each in example.items():
        values = [*each.bytes_list.value, *each.int64_list.value, *each.float_list.value]
        name, _, kind = key.partition(":")
        if kind in ("uint8", "uint16", "int32"):
            key, values = name, np.frombuffer(values[0], kind).tolist()
        found[key] = values
    for side in ("inputs", "targets"):
        if lengths := found.pop(f"{side}_lengths", None):
            found[f"{side}_position"] = [place for length in lengths for place in range(length)]
            found[f"{side}_segmentation"] = [n for n, length in enumerate(lengths, 1) for _ in range(length)]
    return found


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def tar(members, mode="w", **options):
    """`members` is a dict of names and contents, or where a name repeats, a list of pairs."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, **options) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            encoded = content if isinstance(content, bytes) else content.encode()
            header = tarfile.TarInfo(name)
            header.size = len(encoded)
            archive.addfile(header, io.BytesIO(encoded))
    return file.getvalue()


def reviews(names, labels):
    """A Parquet file of `text` and `label`, as Hugging Face stores a ClassLabel with these `names`."""
    described = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    columns = {"text": ["a good one"] * len(labels), "label": labels}
    parquet.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps(described)}), file := io.BytesIO()
    )
    return file.getvalue()


def image_sets_of_the_manual():
    """The YOLO set, the masks, the tar shards and the Parquet file that it converts, for `write_files`."""
    photo, mask = encode(picture(0)), Image.new("RGB", (64, 48))
    mask.paste("#804080", (0, 30, 64, 48))
    files = {"pets/data.yaml": "train: images\nnames: [cat]\n"}
    files["imdb/plain_text/train-00000-of-00001.parquet"] = reviews(["neg", "pos"], [0, 1] * 16)
    files["bert/vocab.txt"] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\ngood\none\n"
    for n in range(2):
        samples = {f"{n}{k}.{end}": each for k in range(6) for end, each in (("cls", str(n)), ("jpg", photo))}
        files |= {
            f"pets/images/{n}.jpg": photo,
            f"pets/labels/{n}.txt": "0 0.5 0.5 0.4 0.4\n",
            f"streets/images/{n}.jpg": photo,
            f"streets/masks/{n}.png": encode(mask, "PNG"),
            f"shards/train-00{n}.tar": tar(samples),
        }
    return files
