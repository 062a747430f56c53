"""Training input for image classification: ours, the peers', and the limit.

python -m benchmarks.classification --photos=FOLDER [--peers_python=PYTHON]
"""

import contextlib
import io
import itertools
import os
import pathlib
import sys

import tensorflow as tf
from absl import app, flags
from official.vision.configs import image_classification as configs
from official.vision.ops import preprocess_ops
from official.vision.tasks.image_classification import ImageClassificationTask
from PIL import Image

import official_inputs as oi
from benchmarks import peer_process, peers, timing
from official_inputs.cli.main import run

PHOTOS = flags.DEFINE_string(
    "photos", None, "A folder of JPEG files, searched with its subfolders.", required=True
)
SIZE = flags.DEFINE_integer("size", 224, "The side of the output images.")
BATCH = flags.DEFINE_integer("batch", 64, "The batch size.")
TURNS = flags.DEFINE_integer("turns", 5, "How often each pipeline is timed.")
SECONDS = flags.DEFINE_float("seconds", 1.5, "The length of one timing.")

RANDAUGMENT = {"type": "randaug", "randaug": {"num_layers": 2, "magnitude": 9}}
OTHER_LOADERS = ("FFCV", "DALI", "Grain with OpenCV")
MAX_PHOTOS = 2000
SHARDS = 8
# Model Garden's default of 10,000 takes seconds to fill at each turn, and is no faster.
SHUFFLE_BUFFER = 1000
# Photos are repeated up to this many records, so that no pipeline is timed on its epoch boundaries.
MIN_RECORDS = 2000
# Slower input is timed in smaller batches, so that a timing sees enough of them.
SLOW_BATCH, LARGE_BATCH, SLOW_TURNS = 16, 2, 3


def read_photos(folder: str) -> list[bytes]:
    paths = sorted(p for p in pathlib.Path(folder).rglob("[!.]*") if p.suffix.lower() in (".jpg", ".jpeg"))
    # Model Garden's fast path takes nothing but real JPEG.
    photos = [data for path in paths[:MAX_PHOTOS] if (data := path.read_bytes()).startswith(b"\xff\xd8\xff")]
    if not photos:
        raise app.UsageError(f"--photos={folder} holds no JPEG file.")
    return photos


def write_records(photos: list[bytes], folder: str, count: int = MIN_RECORDS) -> str:
    os.makedirs(folder, exist_ok=True)
    with contextlib.ExitStack() as stack:
        names = [f"{folder}/train-{shard:05}-of-{SHARDS:05}" for shard in range(SHARDS)]
        writers = [stack.enter_context(tf.io.TFRecordWriter(name)) for name in names]
        for number in range(max(count, len(photos))):
            example = tf.train.Example()
            example.features.feature["image/encoded"].bytes_list.value.append(photos[number % len(photos)])
            example.features.feature["image/class/label"].int64_list.value.append(number % 1000)
            writers[number % SHARDS].write(example.SerializeToString())
    return f"{folder}/train-*"


def model_garden(files: str, batch: int = 0, **options: object) -> tf.data.Dataset:
    data = configs.DataConfig(input_path=files, is_training=True, global_batch_size=batch or BATCH.value)
    data.override({"shuffle_buffer_size": SHUFFLE_BUFFER} | options)
    model = configs.ImageClassificationModel(num_classes=1000, input_size=[SIZE.value, SIZE.value, 3])
    return ImageClassificationTask(
        configs.ImageClassificationTask(model=model, train_data=data)
    ).build_inputs(data)


def ours(files: str, batch: int = 0, **options: object) -> oi.InputFn:
    params = {"output_size": SIZE.value, "num_classes": 1000, **options}
    return oi.InputFn(files, "classification", oi.Mode.TRAIN, batch or BATCH.value, params=params)


def crop_decode(photo: tf.Tensor) -> tf.Tensor:
    return preprocess_ops.random_crop_image_v2(photo, tf.io.extract_jpeg_shape(photo))[0, 0, 0]


def read_and_crop_decode(files: str) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> tf.Tensor:
        return crop_decode(tf.io.parse_single_example(record, peers.FEATURES)["image/encoded"])

    return peers.chain_by_hand(files, parse, BATCH.value)


def crop_decode_alone(photos: list[bytes]) -> tf.data.Dataset:
    """What no pipeline can spare: decoding a random crop of a JPEG that is in memory already."""
    photos_forever = tf.data.Dataset.from_tensor_slices(photos).repeat()
    return (
        photos_forever.map(crop_decode, num_parallel_calls=16, deterministic=False)
        .batch(BATCH.value)
        .prefetch(2)
    )


def prepared(files: str, folder: str) -> str:
    with contextlib.redirect_stdout(sys.stderr):
        if run(
            ["convert", "records", f"--input={files}", f"--output={folder}/small/train", "--short_side=288"]
        ):
            raise RuntimeError("The photos could not be prepared.")
    return f"{folder}/small/train-*"


def filled(fn: oi.InputFn) -> tf.data.Dataset:
    """`fn`'s dataset after an epoch, which fills its cache."""
    dataset = fn()
    for _ in dataset.take(fn.steps_per_epoch):
        pass
    return dataset


def phone_photos(photos: list[bytes], count: int) -> list[bytes]:
    """JPEGs of 12 megapixels. They are mosaics, since an enlarged photo would decode faster."""
    tiles, made = itertools.cycle(Image.open(io.BytesIO(each)).resize((504, 378)) for each in photos), []
    for _ in range(count):
        mosaic, encoded = Image.new("RGB", (4032, 3024)), io.BytesIO()
        for corner in itertools.product(range(0, 4032, 504), range(0, 3024, 378)):
            mosaic.paste(next(tiles), corner)
        mosaic.save(encoded, "JPEG", quality=90)
        made.append(encoded.getvalue())
    return made


def compare(
    title: str, pipelines: dict[str, timing.Pipeline], by_hand: dict[str, str], batch: int, turns: int
) -> dict[str, list[float]]:
    rates, costs = timing.rates_in_turns(pipelines, batch, turns=turns, seconds=SECONDS.value)
    timing.print_ratios(title, rates, costs, by_hand)
    return rates


def usual_photos(photos: list[bytes], files: str, folder: str) -> None:
    size, batch, small = SIZE.value, BATCH.value, prepared(files, folder)
    many = list(itertools.islice(itertools.cycle(photos), MIN_RECORDS))
    # Pipelines that are compared stand side by side, and so are timed soon after each other.
    pipelines = {
        "Model Garden": lambda: model_garden(files),
        "Hand-written": lambda: peers.photos_by_hand(files, size, batch),
        "Ours": ours(files),
        "The limit: reading and crop-decoding": lambda: read_and_crop_decode(files),
        "The limit: crop-decoding from memory": lambda: crop_decode_alone(photos),
        "Ours, plain graph": ours(files).replace(native=False),
        "Prepared, ours": ours(small),
        "Prepared, hand-written": lambda: peers.photos_by_hand(small, size, batch),
        "Keras, with no augmentation": lambda: peers.photos_with_keras(many, f"{folder}/keras", size, batch),
    }
    by_hand = {
        "Ours": "Hand-written",
        "Ours, plain graph": "Hand-written",
        "Prepared, ours": "Prepared, hand-written",
    }
    with peer_process.loaders(OTHER_LOADERS, photos, MIN_RECORDS, size, batch) as others:
        first = dict(itertools.islice(pipelines.items(), 3))
        rates = compare(f"Photos to {size}", first | others | pipelines, by_hand, batch, TURNS.value)
    for name in (name for name in rates if name.startswith("The limit") or name in others):
        print(f"{name}. Ours has {timing.ratio(rates['Ours'], rates[name])} that rate.\n")


def main(_: list[str]) -> None:
    photos = read_photos(PHOTOS.value)
    with timing.scratch_folder() as folder:
        files = write_records(photos, f"{folder}/usual")
        usual_photos(photos, files, folder)

        augmented = ours(files, SLOW_BATCH, aug_type=RANDAUGMENT)
        pipelines = {
            "Model Garden": lambda: model_garden(files, SLOW_BATCH, aug_type=RANDAUGMENT),
            "Hand-written, around our parser": lambda: peers.parser_by_hand(augmented),
            "Ours": augmented,
        }
        compare(
            "With RandAugment", pipelines, {"Ours": "Hand-written, around our parser"}, SLOW_BATCH, SLOW_TURNS
        )

        large = write_records(phone_photos(photos, SHARDS), f"{folder}/large", count=8 * SHARDS)
        pipelines = {
            "Model Garden": lambda: model_garden(large, LARGE_BATCH, shuffle_buffer_size=SHARDS),
            "Hand-written": lambda: peers.photos_by_hand(large, SIZE.value, LARGE_BATCH),
            "Ours": ours(large, LARGE_BATCH),
            "Ours, `reduce_jpeg`": ours(large, LARGE_BATCH, reduce_jpeg=True),
        }
        by_hand = dict.fromkeys(["Ours", "Ours, `reduce_jpeg`"], "Hand-written")
        compare("Photos of 12 megapixels", pipelines, by_hand, LARGE_BATCH, SLOW_TURNS)


if __name__ == "__main__":
    app.run(main)
