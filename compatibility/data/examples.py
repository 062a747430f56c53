"""`tf.train.Example`s for each built-in parser."""

import numpy as np
from PIL import Image

from compatibility.data.writing import encode, example, picture, write_records, written_once


@written_once
def photos(folder):
    def photo(n):
        image = picture(n, 40 + n % 17, 40 + 3 * n % 23).convert("L" if n % 5 == 4 else "RGB")
        return {
            "image/encoded": encode(image, "PNG" if n % 4 == 3 else "JPEG"),
            "image/class/label": n % 5,
            "raw": picture(n, 12, 10).tobytes(),
            "tags": [n % 5, 1 + n % 2],
        }

    write_records(folder / "photos", (example(photo(n)) for n in range(14)))


@written_once
def scenes(folder):
    def scene(n):
        height, width, objects = 48 + 4 * n, 80 - 3 * n, range(1 + n % 3)
        masks = (picture(n + k, height, width).convert("1", dither=Image.Dither.NONE) for k in objects)
        return {
            "image/encoded": encode(picture(n, height, width), "JPEG"),
            "image/source_id": b"%d" % (100 + n),
            "image/height": height,
            "image/width": width,
            "image/object/bbox/xmin": [0.1 + 0.2 * k for k in objects],
            "image/object/bbox/xmax": [0.55 + 0.2 * k for k in objects],
            "image/object/bbox/ymin": [0.05 * (k + n % 4) for k in objects],
            "image/object/bbox/ymax": [0.9 - 0.1 * k for k in objects],
            "image/object/class/label": [1 + (n + k) % 3 for k in objects],
            "image/object/area": [400.0 + n + k for k in objects],
            "image/object/is_crowd": [int(k == 2) for k in objects],
            "image/object/mask": [encode(mask, "PNG") for mask in masks],
        }

    write_records(folder / "scenes", (example(scene(n)) for n in range(7)))


@written_once
def table(folder):
    def row(n):
        return {
            "age": 20 + n,
            "income": [n * 1.5] * bool(n % 4),
            "city": b"city %d" % (n % 3),
            "visits": list(range(n % 5)),
            "tags": [b"tag"] * (n % 3),
            "thumbnail": bytes(range(n, n + 6)),
            "sold": n % 2,
            "weight": 1 + n / 8,
        }

    write_records(folder / "table", (example(row(n)) for n in range(22)))


def _write_clicks(path, records, rows):
    def record(n):
        ids = np.arange(39) * 10 + (np.arange(rows)[:, None] + n) % 10
        values = np.cos(ids.ravel() + n).round(3).tolist()
        labels = [float((n + row) % 2) for row in range(rows)]
        return example({"feat_ids": ids.ravel().tolist(), "feat_vals": values, "label": labels})

    write_records(path, map(record, range(records)))


@written_once
def clicks(folder):
    _write_clicks(folder / "clicks", 22, rows=1)


@written_once
def clicks_in_fours(folder):
    _write_clicks(folder / "clicks", 12, rows=4)


def _write_pairs(path, numbers):
    def tokens(n, length):
        return [2 + (n + 3 * place) % 40 for place in range(length)] + [1]

    pairs = ({"inputs": tokens(n, n * 7 % 15), "targets": tokens(n + 1, n * 5 % 11)} for n in numbers)
    write_records(path, map(example, pairs))


@written_once
def pairs(folder):
    """Token ids, in sequences of 1 to 15."""
    _write_pairs(folder / "pairs", range(61))


@written_once
def other_pairs(folder):
    _write_pairs(folder / "pairs", range(100, 119))


@written_once
def tfds_folder(folder):
    """Holds the dataset `toy`, with 23 examples in three shards to train on and 5 to test."""
    import tensorflow_datasets as tfds

    class Toy(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(shape=(12, 12, 3)),
                "label": tfds.features.ClassLabel(num_classes=3),
            }
            return self.dataset_info_from_configs(
                features=tfds.features.FeaturesDict(features), supervised_keys=("image", "label")
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(0, 23), "test": self._generate_examples(50, 55)}

        def _generate_examples(self, start, stop):
            for n in range(start, stop):
                yield n, {"image": np.asarray(picture(n, 12, 12)), "label": n % 3}

    Toy(data_dir=folder).download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=3))
