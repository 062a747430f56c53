"""Training input for RetinaNet, with targets made on the host or in the step, beside the peers'.

python -m benchmarks.detection --annotations=instances.json --images=FOLDER
"""

import itertools
from typing import Any

import tensorflow as tf
from absl import app, flags
from official.vision.configs import retinanet as configs
from official.vision.tasks.retinanet import RetinaNetTask

import official_inputs as oi
from benchmarks import peers, timing
from official_inputs.convert import coco, detection, shards
from official_inputs.garden import in_step
from official_inputs.input_fn import pipeline_of

ANNOTATIONS = flags.DEFINE_string("annotations", None, "A COCO JSON file.", required=True)
IMAGES = flags.DEFINE_string("images", None, "The folder of its images.", required=True)
BATCH = flags.DEFINE_integer("batch", 8, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "The length of one timing.")

SIZE = 640
RECORDS = 1000


def write_records(folder: str) -> str:
    """The first images, repeated if they are few. Masks are left out, since neither side reads them."""
    dataset = coco.read_coco(ANNOTATIONS.value, IMAGES.value)
    dataset.images = (dataset.images * (RECORDS // len(dataset.images) + 1))[:RECORDS]
    for annotation in (each for image in dataset.images for each in image.annotations):
        annotation.mask = None
    detection.write_detection_records(
        dataset, shards.Output(f"{folder}/train", [], overwrite=False), detection.Reading(), 8
    )
    return f"{folder}/train-*"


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


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        config = task_config(write_records(folder))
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
        rates, costs = timing.rates_in_turns(pipelines, BATCH.value, turns=TURNS.value, seconds=SECONDS.value)
        by_hand = {name: name.replace("ours", "hand-written") for name in pipelines if name.endswith("ours")}
        timing.print_ratios(f"RetinaNet {SIZE}", rates, costs, by_hand)
        options = pipeline_of(dense).settings.params
        added = [timing.duration(step_cost(light, options, compiled=each)) for each in (True, False)]
    print("The step's part takes {} of processor time an image with XLA, and {} without.".format(*added))


if __name__ == "__main__":
    app.run(main)
