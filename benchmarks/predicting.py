"""`predict` beside Keras's `image_dataset_from_directory` and `model.predict`, on the same folder and model.

python -m benchmarks.predicting --photos=FOLDER

Each is timed in a new process, without its imports and with loading the model. The best of the rounds counts.
"""

import contextlib
import io
import itertools
import os
import pathlib
import time

from absl import app, flags

from benchmarks import timing
from benchmarks.processes import in_new_process, megabytes
from official_inputs.cli.main import run

PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG files.", required=True)
COUNTS = flags.DEFINE_list("counts", ["1000", "10000"], "The numbers of images.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often each is timed, in turn.")


def linked(folder: str, photos: list[pathlib.Path], count: int) -> str:
    for number, photo in zip(range(count), itertools.cycle(photos)):
        os.makedirs(inner := f"{folder}/class {number % 2}", exist_ok=True)
        os.symlink(photo, f"{inner}/{number}.jpg")
    return folder


def command(*arguments: str) -> tuple[float, ...]:
    """Its seconds and those of the CPU, without the imports, and its peak memory."""
    import official_inputs.predicting.running  # noqa: F401

    start, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        if run(list(arguments)):
            raise RuntimeError(f"{arguments[0]} failed.")
    return time.perf_counter() - start, time.process_time() - cpu, megabytes("VmHWM")


def with_keras(folder: str, model_dir: str) -> tuple[float, ...]:
    import tf_keras

    import official_inputs.predicting.running  # noqa: F401
    from official_inputs.predicting.model_folder import open_model
    from official_inputs.predicting.request import Request

    start, cpu = time.perf_counter(), time.process_time()
    predictor, weights = open_model(Request(model_dir=model_dir, output=""))
    weights.restore()
    size = predictor.description.params["output_size"]
    images = tf_keras.utils.image_dataset_from_directory(
        folder, None, batch_size=128, image_size=size, shuffle=False
    )
    predictor.model.predict(images, verbose=0)
    return time.perf_counter() - start, time.process_time() - cpu, megabytes("VmHWM")


def main(_: list[str]) -> None:
    photos = sorted(
        path
        for path in pathlib.Path(PHOTOS.value).resolve().iterdir()
        if path.suffix.lower() in (".jpg", ".jpeg")
    )
    rows = []
    with timing.scratch_folder() as scratch:
        model = f"--model_dir={scratch}/run"
        data, steps = (
            f"--train_data={linked(f'{scratch}/train', photos, 40)}",
            "--params_override=trainer.train_steps=1",
        )
        in_new_process(command, "train", "--experiment=small_classifier", "--mode=train", model, data, steps)
        for count in map(int, COUNTS.value):
            folder = linked(f"{scratch}/{count}", photos, count)
            rounds = [
                (
                    in_new_process(command, "predict", folder, model, f"--output={scratch}/a.csv"),
                    in_new_process(with_keras, folder, f"{scratch}/run"),
                )
                for _ in range(ROUNDS.value)
            ]
            ours, keras = map(min, zip(*rounds, strict=True))
            figures = (f"{s:.1f} s, {cpu:.1f} s of CPU, {peak:,.0f} MB" for s, cpu, peak in (ours, keras))
            rows.append([f"{count:,}", *figures, f"{keras[0] / ours[0]:.2f}"])
    timing.print_table(["Photos", "`predict`", "Keras", "Times Keras's speed"], rows)


if __name__ == "__main__":
    app.run(main)
