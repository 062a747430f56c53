"""Input for DeepLab beside Model Garden's: the same tensors in evaluation, and the rate in training.

python -m benchmarks.segmentation --annotations=instances.json --images=FOLDER
"""

import itertools
import pathlib
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags
from official.vision.configs import semantic_segmentation as configs
from official.vision.dataloaders import segmentation_input
from official.vision.tasks.semantic_segmentation import SemanticSegmentationTask
from PIL import Image
from pycocotools.coco import COCO

import official_inputs as oi
from benchmarks import peers, timing
from official_inputs.files.pictures import as_png
from official_inputs.garden.segmentation import SegmentationTask, SegmentationTaskConfig

ANNOTATIONS = flags.DEFINE_string("annotations", None, "A COCO JSON file.", required=True)
IMAGES = flags.DEFINE_string("images", None, "The folder of its images.", required=True)
BATCH = flags.DEFINE_integer("batch", 8, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "The length of one timing.")

SIZE = 512
CLASSES = 91
COMPARED, RECORDS = 50, 1000
IMAGE_KEY, MASK_KEY = "image/encoded", "image/segmentation/class/encoded"
EVALUATIONS: dict[str, dict[str, Any]] = {
    "Masks resized": {},
    "Masks as stored": {"resize_eval_groundtruth": False, "groundtruth_padded_size": [640, 640]},
    "Stretched": {"preserve_aspect_ratio": False},
    "Centred": {"centered_crop": True},
}


def coco_examples() -> list[dict[str, Any]]:
    """The first images, each with its objects' classes painted into one mask. Crowds are ignored."""
    examples, dataset = [], COCO(ANNOTATIONS.value)
    for image in itertools.islice(dataset.imgs.values(), COMPARED):
        path, height, width = pathlib.Path(IMAGES.value, image["file_name"]), image["height"], image["width"]
        mask = np.zeros((height, width), np.uint8)
        for each in dataset.imgToAnns[image["id"]]:
            mask[dataset.annToMask(each) > 0] = 255 if each["iscrowd"] else each["category_id"]
        encoded = {IMAGE_KEY: path.read_bytes(), MASK_KEY: as_png(Image.fromarray(mask))}
        examples.append(encoded | {"image/height": height, "image/width": width})
    return examples


def differences(files: str, options: dict[str, Any]) -> list[str]:
    """The images compared, their largest difference, and how many values of the labels differ."""
    options = options | {"output_size": [SIZE, SIZE]}
    decode, parse = segmentation_input.Decoder().decode, segmentation_input.Parser(**options).parse_fn(False)
    theirs = oi.InputFn(files, lambda record: parse(decode(record)), "eval", 1)
    ours = oi.InputFn(files, "segmentation", "eval", 1, params=options)
    largest, unequal = 0.0, 0
    for (image, labels), (their_image, their_labels) in zip(ours(), theirs(), strict=True):
        largest = max(largest, np.abs(image - their_image).max())
        unequal += sum(np.count_nonzero(labels[key] != value) for key, value in their_labels.items())
    return [str(ours.num_examples), f"{largest:.1g}", f"{unequal:,}"]


def task_config(files: str) -> SegmentationTaskConfig:
    """The input of Model Garden's `seg_deeplabv3_pascal`."""
    data = configs.DataConfig(input_path=files, global_batch_size=BATCH.value, output_size=[SIZE, SIZE])
    data.override({"aug_scale_min": 0.5, "aug_scale_max": 2.0})
    return SegmentationTaskConfig(
        model=configs.SemanticSegmentationModel(num_classes=CLASSES), train_data=data
    )


def decoding_alone(files: str) -> tf.data.Dataset:
    """What no pipeline can spare."""

    def parse(record: tf.Tensor) -> tf.Tensor:
        example = tf.io.parse_single_example(
            record, dict.fromkeys([IMAGE_KEY, MASK_KEY], tf.io.FixedLenFeature([], tf.string))
        )
        return (
            tf.io.decode_jpeg(example[IMAGE_KEY], 3)[0, 0, 0] + tf.io.decode_png(example[MASK_KEY])[0, 0, 0]
        )

    return oi.InputFn(files, parse, "train", BATCH.value)()


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        examples = coco_examples()
        oi.write(examples, f"{folder}/eval")
        rows = [[name, *differences(f"{folder}/eval-*", each)] for name, each in EVALUATIONS.items()]
        timing.print_table(["Evaluation", "Images", "Largest difference", "Labels that differ"], rows)
        print()

        oi.write(itertools.islice(itertools.cycle(examples), RECORDS), f"{folder}/train", num_shards=8)
        config = task_config(f"{folder}/train-*")
        data, ours = config.train_data, SegmentationTask(config).input_fn(config.train_data)
        pipelines = {
            "Model Garden": lambda: SemanticSegmentationTask(config).build_inputs(data),
            "Ours": ours,
            "Ours, without the kernel": ours.replace(native=False),
            "Hand-written": lambda: peers.parser_by_hand(ours),
            "The limit: decoding alone": lambda: decoding_alone(data.input_path),
        }
        rates, costs = timing.rates_in_turns(pipelines, BATCH.value, turns=TURNS.value, seconds=SECONDS.value)
    timing.print_ratios(f"DeepLab {SIZE}", rates, costs, {"Ours": "Hand-written"})


if __name__ == "__main__":
    app.run(main)
