"""Made-up records of each kind that Model Garden's tasks read, and configs that are pointed at them."""

import io
import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

COUNT = 5
HEIGHT, WIDTH = 48, 64
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS]
# Without these, a config would reach for a bucket, a download or a hub.
_REMOTE = ("init_checkpoint", "annotation_file", "hub_module_url")


def point_at_made_up_records(config: Any, folder: str) -> None:
    """Writes records that suit the experiment into `folder`, and takes all other places out of `config`."""
    task = config.task
    task.override({name: "" for name in _REMOTE if task.get(name)})
    config.trainer.preemption_on_demand_checkpoint = False
    os.makedirs(folder, exist_ok=True)
    if "sentencepiece_model_path" in task:
        task.sentencepiece_model_path = _sentencepiece_model(folder)
    vocabulary = os.path.join(folder, "vocabulary.txt")
    with open(vocabulary, "w") as file:
        file.write("\n".join(VOCABULARY) + "\n")
    for name in ("train_data", "validation_data"):
        data, path = task.get(name), os.path.join(folder, name)
        data.override({key: vocabulary for key in ("vocab_file", "vocab_file_path") if key in data})
        data.override({"input_path": path, "tfds_name": "", "tfds_split": ""})
        if "resize_scales" in data:  # DETR's own loader takes nothing but TFDS.
            data.override({"input_path": "", "tfds_split": "train", "tfds_data_dir": folder})
            data.tfds_name = _tfds_scenes(name, folder)
        elif "doc_stride" in data and not data.is_training:
            _write_squad(path)
        else:
            make = next(make for field, make in _KINDS.items() if not field or field in data)
            options = "GZIP" if data.get("file_type") == "tfrecord_compressed" else None
            with tf.io.TFRecordWriter(path, options) as writer:
                for number in range(COUNT):
                    writer.write(make(data, number).SerializeToString())


def _feature(value: Any) -> tf.train.Feature:
    values = [value] if isinstance(value, bytes) else np.ravel(value).tolist()
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
    return tf.train.Feature(**{kind: {"value": values}})


def _example(features: dict[str, Any]) -> tf.train.Example:
    return tf.train.Example(features={"feature": {key: _feature(x) for key, x in features.items()}})


def _pixels(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)


def _encoded(pixels: np.ndarray, image_format: str) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format)
    return buffer.getvalue()


def _sentence(number: int, length: int = 4) -> str:
    return " ".join(WORDS[(number + n) % len(WORDS)] for n in range(length))


def _scene(data: Any, number: int) -> tf.train.Example:
    """An image with a label, a box, that box's mask and a class for each pixel."""
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[12:36, 16 : 32 + 4 * number] = 1
    box = {"ymin": 0.25, "xmin": 0.25, "ymax": 0.75, "xmax": (32 + 4 * number) / WIDTH}
    return _example(
        {
            "image/encoded": _encoded(_pixels(number), "JPEG"),
            "image/height": HEIGHT,
            "image/width": WIDTH,
            "image/source_id": b"%d" % (number + 1),
            "image/class/label": number % 2,
            **{f"image/object/bbox/{side}": value for side, value in box.items()},
            "image/object/class/label": 1,
            "image/object/mask": _encoded(mask, "PNG"),
            "image/segmentation/class/encoded": _encoded(mask, "PNG"),
        }
    )


def _clip(data: Any, number: int) -> tf.train.SequenceExample:
    frames = [_feature(_encoded(_pixels(10 * number + frame), "JPEG")) for frame in range(6)]
    return tf.train.SequenceExample(
        context={"feature": {data.label_field_key: _feature(number % 2)}},
        feature_lists={"feature_list": {data.image_field_key: {"feature": frames}}},
    )


def _volume(data: Any, number: int) -> tf.train.Example:
    image = np.full([*data.input_size, data.num_channels], number, np.float32)
    label = np.zeros([*data.input_size, data.num_classes], data.label_dtype)
    return _example({data.image_field_key: image.tobytes(), data.label_field_key: label.tobytes()})


def _tokens(data: Any, number: int) -> tf.train.Example:
    """BERT's inputs, with the labels of pretraining, classification, tagging and SQuAD."""
    lengths = data.get("seq_bucket_lengths") or [data.seq_length]
    length, masked = lengths[number % len(lengths)], data.get("max_predictions_per_seq", 2)
    return _example(
        {
            "input_ids": 6 + (np.arange(length) + number) % len(WORDS),
            "input_mask": [1] * length,
            "segment_ids": [0] * length,
            "masked_lm_positions": np.arange(masked),
            "masked_lm_ids": [6 + number] * masked,
            "masked_lm_weights": [1.0] * masked,
            "next_sentence_labels": number % 2,
            "label_ids": [number % 2] * (length if "include_sentence_id" in data else 1),
            "start_positions": 1,
            "end_positions": 2,
        }
    )


def _text(data: Any, number: int) -> tf.train.Example:
    lines = "\n".join(_sentence(number + line) for line in range(3)).encode()
    keys = data.get("text_fields") or data.get("text_field_names") or (data.src_lang, data.tgt_lang)
    return _example({"label": number % 2} | dict.fromkeys(keys, lines))


# The first field that a data config has tells its kind.
_KINDS: dict[str, Callable[[Any, int], Any]] = {
    "feature_shape": _clip,
    "label_dtype": _volume,
    "text_fields": _text,
    "text_field_names": _text,
    "src_lang": _text,
    "seq_length": _tokens,
    "seq_bucket_lengths": _tokens,
    "": _scene,
}


def _write_squad(path: str) -> None:
    def paragraph(number: int) -> dict[str, Any]:
        answers = [{"text": WORDS[number], "answer_start": 0}]
        return {
            "context": _sentence(number),
            "qas": [{"id": str(number), "question": "one", "answers": answers}],
        }

    with open(path, "w") as file:
        json.dump({"data": [{"paragraphs": list(map(paragraph, range(COUNT)))}]}, file)


def _sentencepiece_model(folder: str) -> str:
    prefix = os.path.join(folder, "pieces")
    sentences = (_sentence(number) for number in range(len(WORDS)))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=sentences,
        model_prefix=prefix,
        model_type="char",
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1, "minloglevel": 2},
    )
    return f"{prefix}.model"


def _tfds_scenes(name: str, folder: str) -> str:
    objects = {"bbox": tfds.features.BBoxFeature(), "label": np.int64, "is_crowd": np.bool_}
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(), "image/id": np.int64, "objects": tfds.features.Sequence(objects)}
    )
    box = {"bbox": tfds.features.BBox(0.25, 0.25, 0.75, 0.75), "label": 1, "is_crowd": False}
    scenes = [(n, {"image": _pixels(n), "image/id": n, "objects": [box]}) for n in range(COUNT)]
    tfds.dataset_builders.store_as_tfds_dataset(
        f"made_up_{name}", "1.0.0", features, {"train": scenes}, data_dir=folder, disable_shuffling=True
    )
    return f"made_up_{name}"
