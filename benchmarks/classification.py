"""Training input for image classification: ours, the peers', and the limit.

python -m benchmarks.classification --photos=FOLDER
"""

import contextlib
import importlib.util
import pathlib
import sys

import tensorflow as tf
from absl import app, flags
from official.vision.configs import image_classification as configs
from official.vision.ops import preprocess_ops
from official.vision.tasks.image_classification import ImageClassificationTask

import official_inputs as oi
from benchmarks import peers, timing
from official_inputs.cli.main import run

PHOTOS = flags.DEFINE_string(
    "photos", None, "A folder of JPEG files, searched with its subfolders.", required=True
)
SIZE = flags.DEFINE_integer("size", 224, "The side of the output images.")
BATCH = flags.DEFINE_integer("batch", 64, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 3, "The length of one timing.")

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


def prepared(files: str, folder: str) -> str:
    if run(["convert", "records", f"--input={files}", f"--output={folder}/small/train", "--short_side=288"]):
        raise RuntimeError("The photos could not be prepared.")
    return f"{folder}/small/train-*"


def main(_: list[str]) -> None:
    photos, size, batch = read_photos(PHOTOS.value), SIZE.value, BATCH.value
    with timing.scratch_folder() as folder:
        files = write_records(photos, folder)
        with contextlib.redirect_stdout(sys.stderr):
            small = prepared(files, folder)
        # Pipelines that are compared stand side by side, and so are timed soon after each other.
        pipelines = {
            "Ours, prepared at short side 288, uint8": lambda: ours(small, dtype="uint8"),
            "Model Garden": lambda: model_garden(files),
            "Ours": lambda: ours(files),
            "Hand-written tf.data": lambda: peers.photos_by_hand(files, size, batch),
            "Ours, uint8": lambda: ours(files, dtype="uint8"),
            "The limit: crop-decode alone": lambda: crop_decode_alone(photos),
        }
        if importlib.util.find_spec("grain"):
            pipelines["Grain"] = lambda: peers.photos_with_grain(files, f"{folder}/grain", size, batch)
        augmented = {
            "Model Garden, RandAugment": lambda: model_garden(files, aug_type=RANDAUGMENT),
            "Ours, RandAugment": lambda: ours(files, aug_type=RANDAUGMENT),
        }
        rates = timing.rates_in_turns(pipelines | augmented, batch, turns=TURNS.value, seconds=SECONDS.value)
    baselines = dict.fromkeys(pipelines, "Model Garden") | dict.fromkeys(
        augmented, "Model Garden, RandAugment"
    )
    timing.print_ratios(f"Photos to {size}", rates, baselines)
    print(f"\nOurs has {timing.ratio(rates['Ours'], rates['Hand-written tf.data'])} the hand-written rate.")


if __name__ == "__main__":
    app.run(main)
