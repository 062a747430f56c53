"""Training input for RetinaNet, with targets made on the host or in the step, and for Mask R-CNN.

python -m benchmarks.detection --annotations=instances.json --images=FOLDER
"""

import itertools
import json
from typing import Any

import tensorflow as tf
from absl import app, flags
from official.vision.configs import maskrcnn as mask_configs
from official.vision.configs import retinanet as configs
from official.vision.tasks.maskrcnn import MaskRCNNTask
from official.vision.tasks.retinanet import RetinaNetTask

import official_inputs as oi
from benchmarks import peers, timing
from official_inputs.formats import coco
from official_inputs.garden import in_step
from official_inputs.input_fn import pipeline_of
from official_inputs.prepare.conversion import Conversion
from official_inputs.problems import Report

ANNOTATIONS = flags.DEFINE_string("annotations", None, "A COCO JSON file.", required=True)
IMAGES = flags.DEFINE_string("images", None, "The folder of its images.", required=True)
BATCH = flags.DEFINE_integer("batch", 8, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "The length of one timing.")
PARTS = flags.DEFINE_list("parts", "retinanet,maskrcnn,augmentation", "The tables to make.")

SIZE, MASK_RCNN_SIZE = 640, 1024
RECORDS, SHARDS = 1000, 8


def write_records(folder: str, *, masks: bool) -> str:
    """The first images, repeated if they are few."""
    document = coco.read_document(ANNOTATIONS.value)
    images = document["images"][:RECORDS]
    ids, shape = {image["id"] for image in images}, {} if masks else {"segmentation": None}
    annotations = [each | shape for each in document["annotations"] if each["image_id"] in ids]
    prefix = f"{folder}/{'masks' if masks else 'boxes'}"
    with open(path := f"{prefix}.json", "w") as file:
        json.dump(document | {"images": images, "annotations": annotations}, file)
    options = coco.Options(input=path, images=IMAGES.value)
    Conversion("coco", options, Report()).write(f"{prefix}-once", num_shards=1, overwrite=True)
    records = list(oi.TFRecords(f"{prefix}-once-*.tfrecord"))
    for shard in range(SHARDS):
        with tf.io.TFRecordWriter(f"{prefix}-train-{shard}") as writer:
            for number in range(shard, RECORDS, SHARDS):
                writer.write(records[number % len(records)])
    return f"{prefix}-train-*"


def task_config(files: str) -> oi.garden.RetinaNetTaskConfig:
    """The input of Model Garden's `retinanet_resnetfpn_coco`, in float32."""
    parser = configs.Parser(aug_rand_hflip=True, aug_scale_min=0.8, aug_scale_max=1.2)
    data = configs.DataConfig(
        input_path=files, is_training=True, global_batch_size=BATCH.value, dtype="float32", parser=parser
    )
    data.shuffle_buffer_size = RECORDS
    return oi.garden.RetinaNetTaskConfig(
        model=configs.RetinaNet(num_classes=91, input_size=[SIZE, SIZE, 3]), train_data=data
    )


def decoding_alone(files: str) -> tf.data.Dataset:
    """What no pipeline can spare."""

    def parse(record: tf.Tensor) -> tf.Tensor:
        encoded = tf.io.parse_single_example(record, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})
        return tf.io.decode_image(encoded["image/encoded"], 3, expand_animations=False)[0, 0, 0]

    return oi.InputFn(files, parse, "train", BATCH.value)()


def step_cost(fn: oi.InputFn, options: dict[str, Any], *, compiled: bool) -> float:
    """The processor seconds for an image that `preprocess_in_step` adds to a step, here on the CPU."""
    preprocess = tf.function(lambda *batch: in_step.retinanet_inputs(*batch, options), jit_compile=compiled)
    batches = list(fn().take(6))
    _, per_second = timing.batches_per_second(
        (preprocess(*each) for each in itertools.cycle(batches)), SECONDS.value
    )
    return 1 / per_second / BATCH.value


def compare(title: str, pipelines: dict[str, timing.Pipeline], seconds: float) -> None:
    rates, costs = timing.rates_in_turns(pipelines, BATCH.value, turns=TURNS.value, seconds=seconds)
    peers_of = {name: name.replace("ours", "hand-written") for name in pipelines if name.endswith("ours")}
    timing.print_ratios(
        title, rates, costs, {ours: peer for ours, peer in peers_of.items() if peer in pipelines}
    )


def retinanet(folder: str) -> None:
    config = task_config(write_records(folder, masks=False))
    data, task = config.train_data, oi.garden.RetinaNetTask(config)
    dense = task.input_fn(data)
    light = oi.garden.RetinaNetTask(config.replace(preprocess_in_step=True)).input_fn(data)
    pipelines = {
        "Model Garden": lambda: RetinaNetTask(config).build_inputs(data),
        "Dense targets, ours": dense,
        "Dense targets, hand-written": lambda: peers.parser_by_hand(dense),
        "The host's part, ours": light,
        "The host's part, hand-written": lambda: peers.parser_by_hand(light),
        "The limit: decoding alone": lambda: decoding_alone(data.input_path),
    }
    compare(f"RetinaNet {SIZE}", pipelines, SECONDS.value)
    options = pipeline_of(dense).settings.params
    added = [timing.duration(step_cost(light, options, compiled=each)) for each in (True, False)]
    print("The step's part takes {} of processor time an image with XLA, and {} without.\n".format(*added))


def maskrcnn(folder: str) -> None:
    """The input of Model Garden's `maskrcnn_resnetfpn_coco`, in float32."""
    parser = mask_configs.Parser(aug_rand_hflip=True, aug_scale_min=0.8, aug_scale_max=1.25)
    data = mask_configs.DataConfig(
        input_path=write_records(folder, masks=True),
        is_training=True,
        global_batch_size=BATCH.value,
        dtype="float32",
        parser=parser,
        shuffle_buffer_size=RECORDS,
    )
    model = mask_configs.MaskRCNN(num_classes=91, input_size=[MASK_RCNN_SIZE] * 2 + [3], include_mask=True)
    config = oi.garden.MaskRCNNTaskConfig(model=model, train_data=data)
    ours = oi.garden.MaskRCNNTask(config).input_fn(data)
    pipelines = {
        "Model Garden": lambda: MaskRCNNTask(config).build_inputs(data),
        "Ours": ours,
        "Ours, without the kernel": ours.replace(native=False),
    }
    # Batches come slowly, so it takes longer until those that waited in the buffers are gone.
    compare(f"Mask R-CNN {MASK_RCNN_SIZE}", pipelines, 2 * SECONDS.value)


def augmentation(folder: str) -> None:
    config = task_config(write_records(folder, masks=False))
    plain = oi.garden.RetinaNetTask(config).input_fn(config.train_data)
    data = config.train_data.replace(parser={"aug_type": {"type": "randaug"}})
    options = pipeline_of(plain).settings.params
    pipelines = {
        "RandAugment, Model Garden": lambda: RetinaNetTask(config).build_inputs(data),
        "RandAugment, ours": oi.garden.RetinaNetTask(config).input_fn(data),
        "Colour jitter in its place": plain.replace(params=options | {"color_jitter": 0.4}),
        "Mosaic in its place": plain.replace(params=options | {"mosaic_frequency": 1}),
    }
    compare(f"RetinaNet {SIZE}, augmented", pipelines, SECONDS.value)


def main(_: list[str]) -> None:
    parts = {part.__name__: part for part in (retinanet, maskrcnn, augmentation)}
    for name in PARTS.value:
        with timing.scratch_folder() as folder:
            parts[name](folder)


if __name__ == "__main__":
    app.run(main)
