"""Training input for RetinaNet with dense targets: ours, the peers', and the limit.

python -m benchmarks.detection --annotations=instances.json --images=FOLDER
"""

import tensorflow as tf
from absl import app, flags
from official.vision.configs import retinanet as configs
from official.vision.tasks.retinanet import RetinaNetTask

import official_inputs as oi
from benchmarks import peers, timing
from official_inputs.convert import coco, detection, shards
from official_inputs.input_fn import pipeline_of

ANNOTATIONS = flags.DEFINE_string("annotations", None, "A COCO JSON file.", required=True)
IMAGES = flags.DEFINE_string("images", None, "The folder of its images.", required=True)
BATCH = flags.DEFINE_integer("batch", 8, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 3, "The length of one timing.")

SIZE = 640
RECORDS = 1000


def write_records(folder: str) -> str:
    """The first images, repeated if they are few. Masks are left out, since neither side reads them."""
    dataset = coco.read_coco(ANNOTATIONS.value, IMAGES.value)
    dataset.images = (dataset.images * (RECORDS // len(dataset.images) + 1))[:RECORDS]
    for annotation in (each for image in dataset.images for each in image.annotations):
        annotation.mask = None
    detection.write_detection_records(dataset, shards.Output(f"{folder}/train", [], overwrite=False), 8)
    return f"{folder}/train-*"


def task_config(files: str) -> configs.RetinaNetTask:
    """The input of Model Garden's `retinanet_resnetfpn_coco`, in float32."""
    parser = configs.Parser(aug_rand_hflip=True, aug_scale_min=0.8, aug_scale_max=1.2)
    data = configs.DataConfig(
        input_path=files, is_training=True, global_batch_size=BATCH.value, dtype="float32", parser=parser
    )
    return configs.RetinaNetTask(
        model=configs.RetinaNet(num_classes=91, input_size=[SIZE, SIZE, 3]), train_data=data
    )


def pixels_alone(files: str) -> tf.data.Dataset:
    """What no pipeline can spare: decoding and resizing."""

    def parse(record: tf.Tensor) -> tf.Tensor:
        encoded = tf.io.parse_single_example(record, {"image/encoded": tf.io.FixedLenFeature([], tf.string)})
        image = tf.io.decode_image(encoded["image/encoded"], 3, expand_animations=False)
        return tf.image.resize(tf.cast(image, tf.float32), [SIZE, SIZE], preserve_aspect_ratio=True)[0, 0, 0]

    return oi.InputFn(files, parse, "train", BATCH.value)()


def main(_: list[str]) -> None:
    with timing.scratch_folder() as folder:
        config = task_config(write_records(folder))
        data, task = config.train_data, oi.garden.RetinaNetTask(config)
        pipelines = {
            "Model Garden": lambda: RetinaNetTask(config).build_inputs(data),
            "Ours": lambda: task.input_fn(data)(),
            "Hand-written tf.data around our parser": lambda: peers.chain_by_hand(
                data.input_path,
                peers.with_random_seed(pipeline_of(task.input_fn(data)).parser.each),
                BATCH.value,
            ),
            "The limit: decode and resize alone": lambda: pixels_alone(data.input_path),
        }
        rates = timing.rates_in_turns(pipelines, BATCH.value, turns=TURNS.value, seconds=SECONDS.value)
    timing.print_ratios(f"RetinaNet {SIZE}, dense targets", rates, dict.fromkeys(pipelines, "Model Garden"))
    by_hand = rates["Hand-written tf.data around our parser"]
    print(f"\nOurs has {timing.ratio(rates['Ours'], by_hand)} the hand-written rate.")


if __name__ == "__main__":
    app.run(main)
