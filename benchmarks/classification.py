"""Training input for image classification: ours, Model Garden's, and the limit.

python -m benchmarks.classification --photos=FOLDER
"""

import contextlib
import pathlib

import tensorflow as tf
from absl import app, flags
from official.vision.configs import image_classification as configs
from official.vision.ops import preprocess_ops
from official.vision.tasks.image_classification import ImageClassificationTask

import official_inputs as oi
from benchmarks import timing

PHOTOS = flags.DEFINE_string(
    "photos", None, "A folder of JPEG files, searched with its subfolders.", required=True
)
SIZE = flags.DEFINE_integer("size", 224, "The side of the output images.")
BATCH = flags.DEFINE_integer("batch", 64, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 6, "The length of one timing.")

RANDAUGMENT = {"type": "randaug", "randaug": {"num_layers": 2, "magnitude": 9}}
MAX_PHOTOS = 2000
SHARDS = 8
# Photos are repeated up to this many records, so that no pipeline is timed on its epoch boundaries.
MIN_RECORDS = 2000


def read_photos(folder: str) -> list[bytes]:
    paths = sorted(p for p in pathlib.Path(folder).rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg"))
    # Model Garden's fast path takes nothing but real JPEG.
    photos = [data for path in paths[:MAX_PHOTOS] if (data := path.read_bytes()).startswith(b"\xff\xd8\xff")]
    if not photos:
        raise app.UsageError(f"--photos={folder} holds no JPEG file.")
    return photos


def write_records(photos: list[bytes], folder: str) -> str:
    with contextlib.ExitStack() as stack:
        names = [f"{folder}/train-{shard:05}-of-{SHARDS:05}" for shard in range(SHARDS)]
        writers = [stack.enter_context(tf.io.TFRecordWriter(name)) for name in names]
        for number in range(max(MIN_RECORDS, len(photos))):
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(photos[number % len(photos)])
            example.features.feature["image/class/label"].int64_list.value.append(number % 1000)
            writers[number % SHARDS].write(example.SerializeToString())
    return f"{folder}/train-*"


def model_garden(files: str, **options: object) -> tf.data.Dataset:
    data = configs.DataConfig(input_path=files, is_training=True, global_batch_size=BATCH.value)
    data.override(options)
    model = configs.ImageClassificationModel(num_classes=1000, input_size=[SIZE.value, SIZE.value, 3])
    return ImageClassificationTask(
        configs.ImageClassificationTask(model=model, train_data=data)
    ).build_inputs(data)


def ours(files: str, **options: object) -> tf.data.Dataset:
    params = {"output_size": SIZE.value, "num_classes": 1000, **options}
    return oi.InputFn(files, "classification", oi.Mode.TRAIN, BATCH.value, params=params)()


def crop_decode_alone(photos: list[bytes]) -> tf.data.Dataset:
    """What no pipeline can spare: decoding a random crop of a JPEG that is in memory already."""

    def decode(photo: tf.Tensor) -> tf.Tensor:
        return preprocess_ops.random_crop_image_v2(photo, tf.io.extract_jpeg_shape(photo))[0, 0, 0]

    photos_forever = tf.data.Dataset.from_tensor_slices(photos).repeat()
    return (
        photos_forever.map(decode, num_parallel_calls=16, deterministic=False).batch(BATCH.value).prefetch(2)
    )


def main(_: list[str]) -> None:
    photos = read_photos(PHOTOS.value)
    with timing.scratch_folder() as folder:
        files = write_records(photos, folder)
        pipelines = {
            "garden": lambda: model_garden(files),
            "float32": lambda: ours(files),
            "uint8": lambda: ours(files, dtype="uint8"),
            "garden, RandAugment": lambda: model_garden(files, aug_type=RANDAUGMENT),
            "RandAugment": lambda: ours(files, aug_type=RANDAUGMENT),
            "limit": lambda: crop_decode_alone(photos),
        }
        rates = timing.rates_in_turns(pipelines, BATCH.value, turns=TURNS.value, seconds=SECONDS.value)
    peers = {"float32": "garden", "uint8": "garden", "RandAugment": "garden, RandAugment"}
    rows = [
        [f"Photos to {SIZE.value}, {name}", timing.rate(rates[peer])]
        + [timing.ratio(rates[column], rates[peer]) for column in (name, "limit")]
        for name, peer in peers.items()
    ]
    header = ["Training input", "Model Garden (float32)", "official_inputs", "The limit: crop-decode alone"]
    timing.print_table(header, rows)


if __name__ == "__main__":
    app.run(main)
