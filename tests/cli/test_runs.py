"""A run never scores what it has trained on, goes on with other data, or replaces someone's file."""

import pathlib
import re
import shutil
import threading
import time
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import yaml
from PIL import Image

import official_inputs as oi
from official_inputs.garden import configuration, hardware, running
from official_inputs.garden.reading import source_of
from official_inputs.predicting.model_folder import open_model, stored_config
from official_inputs.predicting.request import Request
from tests.cli.support import EAGER, run_here
from tests.image_files import JPEG, write_files
from tests.support import encode, picture, write_pictures

ONE_BY_ONE = "trainer.steps_per_loop=1,trainer.summary_interval=1"


def photo(number):
    return {f"photos/{'ab'[number % 2]}/{number}.png": encode(picture(number, 16, 16), "PNG")}


def write_photos(numbers):
    for number in numbers:
        write_files(pathlib.Path(), photo(number))


@pytest.fixture(autouse=True)
def _linear_model(tmp_path, monkeypatch):
    def build_model(task):
        model, layers = task.task_config.model, tf_keras.layers
        return tf_keras.Sequential(
            [layers.Flatten(input_shape=model.input_size), layers.Dense(model.num_classes)]
        )

    monkeypatch.setattr(oi.garden.ClassificationTask, "build_model", build_model)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    """Returns what it printed. With `refusal`, it must fail with those words, and leave all files alone."""

    def files():
        return {path: path.read_bytes() for path in pathlib.Path().rglob("*") if path.is_file()}

    def run(*arguments, refusal=None):
        before = files()
        status, out, err = run_here(capsys, *arguments)
        assert status == bool(refusal), err
        if refusal:
            assert refusal in err
            assert files() == before
        return err + out

    return run


@pytest.fixture
def train(command):
    def run(
        data,
        *flags,
        steps=1,
        changes="",
        folder="run",
        experiment="small_classifier",
        refusal=None,
        cache="false",
    ):
        """With no decoded cache, each run has half as much to trace."""
        changes = f"task.train_data.cache={cache},{changes}".rstrip(",")
        overrides = f"{EAGER},{ONE_BY_ONE},trainer.train_steps={steps},{changes}"
        named = f"--experiment={experiment}", f"--train_data={data}", f"--model_dir={folder}"
        return command("train", *named, f"--params_override={overrides}", *flags, refusal=refusal)

    return run


def sides(folder="run"):
    task = stored_config(folder).task
    return source_of(task.train_data), source_of(task.validation_data)


def scores(output):
    return re.findall(r"^Validation (?:data|accuracy|loss): .*", output, re.MULTILINE)


def test_a_config_has_changes_and_preview_shows_the_steps_of_its_run(train, command):
    write_photos(range(12))
    data = {"global_batch_size": 4, "balanced": "image/class/label", "holdout": 2}

    def run(steps, **fields):
        pathlib.Path("c.yaml").write_text(yaml.safe_dump({"task": {"train_data": data | fields}}))
        return train("photos", "--config_file=c.yaml", steps=steps)

    def change_at(step):
        return yaml.safe_load(command("preview", "--model_dir=run", f"--step={step}").splitlines()[-3])

    run(1)
    assert "global_batch_size goes from 4 to 2" in run(2, global_batch_size=2)
    assert [len(change_at(step)["without"]) for step in (0, 1)] == [4, 2]
    spike = change_at(2)
    run(3, global_batch_size=2, changes=[{"step": 3, "global_batch_size": 3}, spike])
    assert not any(each in spike["without"] for each in change_at(2)["without"])


def test_a_run_keeps_to_its_split_as_photos_are_added(train, command):
    write_photos(range(60))
    first = train("photos", changes="task.train_data.holdout=0.5")
    assert "Running on the CPU" in first
    evaluate = "train", "--mode=eval", "--model_dir=run"
    predict = "predict", "--validation", "--model_dir=run", "--output=found.csv"
    held = len(sides()[1])

    write_photos(range(60, 70))
    names = {name.decode() for name in oi.Images("photos").holdout(0.5)[1].column("image/filename")}
    new_held = [path for n in range(60, 70) for path in photo(n) if path.removeprefix("photos/") in names]
    assert 0 < len(new_held) < 10
    for arguments in (evaluate, predict):
        command(*arguments, refusal="not those that the run in run held out")
    for path in new_held:
        pathlib.Path(path).unlink()
    assert scores(command(*evaluate)) == scores(first)
    assert f"of {held})" in command(*predict)

    write_photos(range(60, 70))
    more = train("photos", steps=2, changes="task.train_data.holdout=0.5")
    assert f"{10 - len(new_held)} more examples from the next epoch on" in more
    assert f"Validation data: {held + len(new_held)} examples" in more
    changes = "task.train_data.holdout=0.7"
    train("photos", "--allow_changed_input", steps=3, changes=changes, refusal="may have trained on some")


def test_a_new_run_shrinks_and_so_does_its_model_but_an_earlier_one_does_not(train, command):
    noise = np.random.default_rng(0).integers(0, 256, [4, 60, 60, 3], np.uint8)
    write_files(
        pathlib.Path(),
        {f"photos/{'ab'[n % 2]}/{n}.png": encode(Image.fromarray(noise[n]), "PNG") for n in range(4)},
    )
    changes = "task.model.input_size=[8,8,3],task.train_data.holdout=2"

    def seen():
        """What validation and an exported model make of the same photo, and the stored short sides."""
        predictor, _ = open_model(Request(model_dir="run", output="out.csv"))
        sides = [predictor.task.task_config.get(name) for name in ("train_data", "validation_data")]
        fn = predictor.task.input_fn(sides[1])
        ((path, _), _), (images, _) = fn.records_at(0), next(iter(fn()))
        np.testing.assert_array_equal(
            predictor.preprocess_function()([pathlib.Path(path).read_bytes()])[0], images[0]
        )
        return images.numpy().std(), [data.cache_short_side for data in sides]

    train("photos", changes=changes, cache="null")
    shrunk, short_sides = seen()
    assert short_sides == [12, 12]
    stored = yaml.safe_load((path := pathlib.Path("run/params.yaml")).read_text())
    for name in ("train_data", "validation_data"):
        stored["task"][name]["cache"] = False
        del stored["task"][name]["cache_short_side"]
    path.write_text(yaml.safe_dump(stored))
    train("photos", changes=changes, steps=2, cache="null")
    whole, short_sides = seen()
    assert (short_sides, whole > 2 * shrunk) == ([None, None], True)


def test_eval_begins_from_the_folders_config(train, command):
    write_pictures("./a", 40, classes=2)
    write_pictures("./test", 7, classes=2)
    first = train("a", changes="task.train_data.holdout=0.5,task.model.input_size=[8,8,3]")
    evaluate = "train", "--mode=eval", "--model_dir=run"
    assert scores(command(*evaluate, "--experiment=small_classifier", "--train_data=a")) == scores(first)
    shutil.move("a", "moved")
    assert scores(command(*evaluate, "--train_data=moved")) == scores(first)
    assert "Validation data: 7 examples" in command(*evaluate, "--train_data=moved", "--validation_data=test")
    other_split = "--params_override=task.train_data.holdout=0.7"
    command(*evaluate, "--train_data=moved", other_split, refusal="may have trained on some")


def test_a_changed_input_is_refused_also_in_a_finished_folder(train):
    for name, count in (("a", 8), ("b", 9), ("v", 4)):
        write_pictures(f"./{name}", count, classes=2)
    train("a", "--validation_data=v")
    train("b", "--validation_data=v", refusal="--allow_changed_input")
    train(
        "a", "--validation_data=v", steps=2, changes="task.train_data.seed=1", refusal="seed was 0, and is 1"
    )
    assert "Continuing from" in train("b", "--validation_data=v", "--allow_changed_input", steps=2)
    train("a", "--validation_data=v", steps=3, refusal="the records are not the same")


@pytest.mark.parametrize(
    ("validation", "changes"),
    [
        ("photos", "task.validation_data.holdout=0.5"),
        ("photos", "task.train_data.holdout=0.5"),
        ("photos", "task.train_data.holdout=0.3,task.validation_data.holdout=0.6"),
        ("photos/", ""),
        ("link", "task.train_data.holdout=0.5,task.validation_data.holdout=0.5,task.train_data.exact=true"),
    ],
)
def test_an_overlap_is_refused(train, validation, changes):
    write_photos(range(20))
    pathlib.Path("link").symlink_to("photos")
    train("photos", f"--validation_data={validation}", changes=changes, refusal="in the training data too")


def test_an_overlap_can_be_allowed_and_a_copy_is_none(train):
    shutil.copy(write_pictures("./a", 8, classes=2), "copy")
    train("a", "--validation_data=./a", refusal="8 validation records in the training data too")
    train("a", "--validation_data=a", changes="task.validation_data.allow_overlap=true")
    train("a", "--validation_data=copy", folder="other")


def write_list(count=24):
    write_photos(range(count))
    rows = [f"{path},{'ab'[n % 2]},P{n // 4}" for n in range(count) for path in photo(n)]
    pathlib.Path("list.csv").write_text("\n".join(["path,label,patient", *rows]))


@pytest.mark.parametrize(("changes", "is_grouped"), [("", True), ("task.train_data.group=false", False)])
def test_people_stay_on_one_side(train, changes, is_grouped):
    write_list()
    output = train("list.csv", changes=changes)
    rest, held = (set(side.column("patient")) for side in sides())
    assert (rest.isdisjoint(held), "the same 'patient'" in output) == (is_grouped, is_grouped)


@pytest.mark.filterwarnings("ignore::official_inputs.errors.InputWarning")
def test_a_config_can_allow_for_damaged_images():
    write_photos(range(4))
    write_files(pathlib.Path(), {f"photos/a/cut{n}.jpg": JPEG[:-200] for n in range(4)})
    data = oi.garden.DataConfig(input_path="photos", is_training=True)
    with pytest.raises(oi.DataError, match="max_left_out"):
        source_of(data)
    assert len(source_of(data.replace(max_left_out=0.5))) == 4


@pytest.mark.parametrize("count", [2, 5, 7, 9])
def test_a_tiny_set_has_both_sides(count):
    config = configuration.load(
        "small_classifier", [], f"task.train_data.input_path={write_pictures('./a', count)}"
    )
    config.prepare("run")
    rest, held = (set(source_of(config.task.get(name))) for name in ("train_data", "validation_data"))
    assert (len(rest), len(held), rest & held) == (count - 1, 1, set())


@pytest.mark.parametrize("data", ["a", "list.csv"])
def test_a_run_from_before_the_split_by_content_resumes_with_its_sides(train, command, data):
    write_list()
    write_pictures("./a", 30, classes=2)
    first = train(data, changes="task.train_data.exact=true,task.train_data.group=false")
    before = list(map(list, sides()))
    params = yaml.safe_load(pathlib.Path("run/params.yaml").read_text())
    for name in ("train_data", "validation_data"):
        new = "exact", "allow_overlap", "max_left_out", "parser_name"
        params["task"][name] = {key: x for key, x in params["task"][name].items() if key not in new}
        params["task"][name] |= {"group": None, "parser": ""}
    pathlib.Path("run/params.yaml").write_text(yaml.safe_dump(params))
    pathlib.Path("run/held_out.json").unlink()

    evaluate = "train", "--mode=eval", "--model_dir=run"
    assert scores(command(*evaluate)) == scores(first)
    command(*evaluate, "--params_override=task.train_data.holdout=0.5", refusal="may have trained on some")
    assert "Continuing from the checkpoint of step 1" in train(data, steps=2)
    assert list(map(list, sides())) == before


@pytest.mark.parametrize("name", ["params.yaml", "model.json"])
def test_someones_file_in_the_model_folder_stays(train, name):
    write_pictures("./a", 8, classes=2)
    pathlib.Path(name).write_text('{"trainer": {"max_to_keep": 1}}')
    train("a", folder=".", refusal="that train didn't write")
    train("a", f"--config_file={name}", "--overwrite", folder=".", refusal="which is an input")


def test_overwrite_replaces_it_and_the_run_then_goes_on(train):
    write_pictures("./a", 8, classes=2)
    pathlib.Path("params.yaml").write_text("mine")
    train("a", "--overwrite", folder=".")
    assert "Continuing from" in train("a", folder=".", steps=2)


def test_summaries_are_not_written_among_the_data(train):
    write_pictures("train/a", 8, classes=2)
    train("train", folder=".", refusal="would put summaries into its folder train")


@pytest.mark.parametrize(("changes", "scored"), [("", 15), (",trainer.validation_steps=2", 2)])
@pytest.mark.filterwarnings("ignore:validation_steps=2 leaves out")
def test_validation_scores_all_unless_asked_and_shows_its_progress(train, monkeypatch, changes, scored):
    assert configuration.load("resnet_imagenet", [], "").trainer.validation_steps < 15
    write_pictures("./a", 2)
    write_pictures("./v", 15)
    bars = {}
    monkeypatch.setattr(running, "progress_bar", lambda title, **_: bars.setdefault(title, mock.MagicMock()))
    small = "task.model.input_size=[8,8,3],task.train_data.global_batch_size=2"
    changes = f"{small},task.validation_data.global_batch_size=1{changes}"
    train("a", "--validation_data=v", changes=changes, experiment="resnet_imagenet")
    assert bars["Validating"].update.call_count == scored


def test_the_tpu_flag_is_enough(train, monkeypatch):
    write_pictures("./a", 8, classes=2)
    make = mock.Mock(return_value=tf.distribute.get_strategy())
    monkeypatch.setattr(hardware.distribute_utils, "get_distribution_strategy", make)
    assert "Running on the TPU mine." in train("a", "--tpu=mine")
    assert make.call_args.kwargs.items() >= {"distribution_strategy": "tpu", "tpu_address": "mine"}.items()


@pytest.mark.parametrize(("parsing", "flags"), [(0.2, ["--num_cpus=2"]), (0.0, [])])
def test_the_wait_for_input_is_shown_within_five_points(command, monkeypatch, parsing, flags):
    """A step of 0.1 s. The truth is what the step's own clock has left over."""
    lock, step_times, loop_starts = threading.Lock(), [], []

    def parse_slowly():
        with lock:  # However many threads parse, a global batch takes this long.
            time.sleep(parsing / 2)
        return True

    def step_slowly():
        start = time.perf_counter()
        time.sleep(0.1)
        step_times.append((start, time.perf_counter()))
        return np.float32(0)

    def each(record):
        with tf.control_dependencies([tf.numpy_function(parse_slowly, [], tf.bool)]):
            return tf.zeros([]) + tf.cast(tf.strings.length(record), tf.float32)

    def train_step(self, inputs, **_):
        with tf.control_dependencies([inputs]):
            is_first = tf.distribute.get_replica_context().replica_id_in_sync_group == 0
            loss = tf.cond(is_first, lambda: tf.numpy_function(step_slowly, [], tf.float32), lambda: 0.0)
        return {self.loss: tf.reshape(loss, [])}

    task = oi.garden.ClassificationTask
    monkeypatch.setattr(task, "train_step", train_step)
    monkeypatch.setattr(
        oi.garden.Trainer, "train_loop_begin", lambda _: loop_starts.append(time.perf_counter())
    )
    monkeypatch.setattr(
        task, "make_input_fn", lambda _, data: oi.InputFn("a", oi.Parser(each=each), "train", 2)
    )
    write_pictures("./a", 8, classes=2)
    write_pictures("./v", 2, classes=2)
    loops = "trainer.train_steps=20,trainer.steps_per_loop=10,trainer.summary_interval=10"
    data = (
        "--train_data=a",
        "--validation_data=v",
        f"--params_override={loops},trainer.checkpoint_interval=20",
    )
    output = command(
        "train", "--experiment=small_classifier", "--mode=train", "--model_dir=run", *data, *flags
    )
    assert ("2 logical CPU devices" in output) == bool(flags)

    (events,) = pathlib.Path("run/train").iterdir()
    (scalar,) = (
        float(tf.make_ndarray(value.tensor))
        for event in tf.compat.v1.train.summary_iterator(str(events))
        for value in event.summary.value
        if value.tag == "input_wait"
    )
    truth = 1 - sum(end - start for start, end in step_times[10:]) / (step_times[-1][1] - loop_starts[-1])
    assert scalar == pytest.approx(truth, abs=0.05)
    assert (scalar > 0.2) == bool(parsing)
    assert f"input wait {scalar:.0%}" in output
