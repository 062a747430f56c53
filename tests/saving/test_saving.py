import contextlib
import json
import os
import pathlib
import pickle
import re
import zipfile

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.cli.main import graph_error_cause, run
from official_inputs.compat import keras_data
from official_inputs.files.outputs import Destination
from official_inputs.input_fn import pipeline_of
from official_inputs.saving import archive as stored_form
from official_inputs.saving.writing import save_graph
from tests.cli.support import run_here
from tests.processes import Process
from tests.support import batches, example, numbered, to_number, write_numbered, write_pictures, write_records

DOCS = pathlib.Path(__file__).parents[2] / "docs"
GUIDE, FORMATS = ((DOCS / page).read_text() for page in ("guides/save-a-pipeline.md", "formats.md"))
PLAIN_LINES = re.search(r"TensorFlow alone will do.\n(.*?)```", GUIDE, re.DOTALL)[1]
TOKENS = {"max_seq_length": 12, "static_batch": True}
Context = tf.distribute.InputContext

STRANGER = """
import json, os, pickle, sys, zipfile
import tensorflow as tf
assert not {"official_inputs", "tensorflow_text"} & sys.modules.keys()
sys.modules.update(official_inputs=None, tensorflow_text=None, tests=None)
lines, given = sys.argv[2], {}
for name in ("classification", "translation"):
    os.chdir(f"{sys.argv[1]}/{name}")
    exec(lines)
    datasets = [dataset, *(pipeline.dataset(*at, 1000) for at in [(1, 3), (2, 3), (0, 1)])]
    given[name] = [list(each.take(n).as_numpy_iterator()) for each, n in zip(datasets, [4, 4, 4, 12])]
os.chdir(sys.argv[1])
graph = tf.raw_ops.DatasetFromGraph(graph_def=tf.io.read_file("graph.pb"))
spec = dict.fromkeys(["inputs", "targets", "unique_id"], tf.TensorSpec(None, tf.int32))
given["graph"] = []
try:
    given["graph"].extend(tf.data.experimental.from_variant(graph, spec).as_numpy_iterator())
except tf.errors.OpError as error:
    given["failure"] = error.message
with open("given", "wb") as file:
    pickle.dump(given, file)
"""


def pairs(count):
    return [example(inputs=[*range(2, 3 + n % 7), 1], targets=[n + 2, 1]) for n in range(count)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(scope="module")
def photos(folder):
    records = write_pictures(folder / "photos", 50)
    fn = oi.InputFn(records, "classification", "train", 12, params={"output_size": 8}, seed=3)
    oi.save(fn, folder / "classification/train.oi", num_replicas=6)
    return fn


@pytest.fixture(scope="module")
def saved(photos, folder):
    return folder / "classification/train.oi"


@pytest.fixture(scope="module")
def from_stranger(folder, saved):
    """What a process gives that has only TensorFlow, and follows the manual."""
    sound = write_records(folder / "pairs", pairs(50))
    spoilt = write_records(folder / "spoilt", [*pairs(30), b"bad", *pairs(5)])
    common = ["export", "--parser=translation", f"--params={json.dumps(TOKENS)}", "--global_batch_size=12"]
    graph = ["--format=graphdef", "--mode=eval", "--host=1", "--num_hosts=2", "--start_step=1"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("official_inputs.cli.main._set_up_logs", lambda verbose: None)
        assert run([*common, sound, "--num_replicas=6", f"--output={folder}/translation/train.oi"]) == 0
        assert run([*common, spoilt, *graph, f"--output={folder}/graph.pb"]) == 0
    Process("-c", STRANGER, folder, PLAIN_LINES, grappler=False).output()
    return pickle.loads((folder / "given").read_bytes())


def rows_of(given):
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *given)


@pytest.mark.parametrize("name", ["classification", "translation"])
def test_tensorflow_alone_gives_the_same_batches_on_one_and_three_hosts(from_stranger, photos, folder, name):
    fn = (
        photos if name == "classification" else oi.InputFn(folder / "pairs", name, "train", 12, params=TOKENS)
    )
    expected = rows_of(batches(fn.replace(start_step=1000)(), 2))
    *three, one = from_stranger[name]
    assert {len(tf.nest.flatten(batch)[0]) for batch in one} == {2}
    np.testing.assert_equal(rows_of(one), expected)
    for host, given in enumerate(three):
        np.testing.assert_equal(rows_of(given), tf.nest.map_structure(lambda x, h=host: x[h::3], expected))


def test_a_bare_graph_gives_its_hosts_slices_and_names_a_bad_record(from_stranger, folder):
    assert [list(batch["targets"][:, 0] - 2) for batch in from_stranger["graph"]] == [[*range(18, 24)]]
    name, cause = graph_error_cause(from_stranger["failure"]).split("\nThe cause: ")
    assert name.startswith(f"{folder}/spoilt, record 30: the parser fails")
    assert cause == "The feature inputs is missing or empty."


def test_a_loaded_pipeline_works_like_its_original(photos, saved, from_stranger):
    os.utime(photos.records_at(0)[0][0], (1, 1))  # As if it had been copied.
    loaded = oi.load(saved)
    for name in ("mode", "global_batch_size", "seed", "num_examples", "steps_per_epoch", "fingerprint"):
        assert getattr(loaded, name) == getattr(photos, name)
    assert "train.oi" in repr(loaded)
    dataset = loaded.replace(start_step=1000)(Context(3, 2, 6))
    np.testing.assert_equal(batches(dataset, 4), from_stranger["classification"][2])
    assert list(keras_data._origins(dataset.take(1))) == [keras_data.StepFacts(12, hosts=3)]
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert dataset.element_spec[0] == tf.TensorSpec([2, 8, 8, 3])
    assert dataset.options().experimental_distribute.auto_shard_policy.name == "OFF"

    with pytest.raises(ValueError, match="saved with num_replicas=6, but is called for 1"):
        loaded()
    with pytest.raises(ValueError, match="only start_step can be changed, not seed"):
        loaded.replace(seed=1)
    for arguments, message in {(0, 4, 0): "num_hosts=4", (3, 3, 0): "host=3", (0, 1, -1): "step=-1"}.items():
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            loaded._module.dataset(*arguments)


@pytest.mark.grappler
def test_a_stream_with_a_table_and_a_variable_is_saved_whole(tmp_path, two_replicas):
    (tmp_path / "words").write_text("2\n1\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words"), tf.string, -2, tf.int64, -1)
    table, one = tf.lookup.StaticHashTable(words, -1), tf.Variable(1, dtype=tf.int64)
    files = [
        write_records(tmp_path / "a", map(numbered, range(5))),
        write_records(tmp_path / "b", [b"5", b"bad"]),
    ]
    options = tf.distribute.InputOptions(experimental_per_replica_buffer_size=3)
    fn = oi.InputFn(
        oi.Stream(files),
        lambda record: (to_number(record) * one, table.lookup(tf.strings.strip(record))),
        "train",
        4,
        epochs=1,
        shuffle=False,
        cache=True,
        input_options=options,
    )
    oi.save(fn, "ram://saved/stream.oi", num_replicas=2)
    (tmp_path / "words").unlink()
    with two_replicas.scope():
        loaded = oi.load("ram://saved/stream.oi")
        dataset = loaded(Context(2, 0, 2))
    given = [[list(part) for part in batch] for batch in batches(dataset)]
    assert given == [[[0, 1], [-1, 1]], [[2, 3], [0, -1]], [[4], [-1]]]
    with pytest.raises(tf.errors.OpError) as caught:
        batches(loaded(Context(2, 1, 2)))
    assert re.match(f"{files[1]}, record 1: .*\nThe cause: .*bad", graph_error_cause(caught.value.message))
    assert loaded.input_options == options
    with pytest.raises(ValueError, match="has no steps_per_epoch"):
        _ = loaded.steps_per_epoch
    with pytest.raises(ValueError, match="start_step=1 must lie from 0 to 0"):
        loaded.replace(start_step=1)


def test_a_bare_graph_holds_its_table_s_entries(tmp_path, ten_records):
    (tmp_path / "words").write_text("2\n1\n")
    words = tf.lookup.TextFileInitializer(str(tmp_path / "words"), tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(words, -1)
    fn = oi.InputFn(ten_records, lambda record: table.lookup(tf.strings.strip(record)), "eval", 4)
    spec = save_graph(fn, Destination(tmp_path / "graph.pb", "export"), Context())
    (tmp_path / "words").unlink()
    graph = tf.raw_ops.DatasetFromGraph(graph_def=(tmp_path / "graph.pb").read_bytes())
    assert list(batches(tf.data.experimental.from_variant(graph, spec))[0]) == [-1, 1, 0, -1]


def test_saving_replaces_a_saved_pipeline_and_no_other_file(tmp_path):
    records = write_records(tmp_path / "a", [b"one"])
    fn, notes = oi.InputFn(records, None, "eval", 1), tmp_path / "notes"
    notes.write_text("mine")
    for path in (records, notes):
        with pytest.raises(ValueError, match=r"oi\.save didn't write"):
            oi.save(fn, path)
    assert (list(oi.TFRecords(records)), notes.read_text()) == ([b"one"], "mine")
    for size in (1, 2):
        oi.save(fn.replace(global_batch_size=size), tmp_path / "a.oi")
    with zipfile.ZipFile(tmp_path / "a.oi") as archive:
        assert json.loads(archive.read("header.json"))["global_batch_size"] == 2


def test_data_that_moved_or_changed_is_named(tmp_path):
    records = [b"one", b"two", b"six"]
    paths = [write_records(tmp_path / "data/a", records, "GZIP"), write_records(tmp_path / "data/b", records)]
    fn = oi.InputFn(paths, None, "eval", 2)
    indexes = pipeline_of(fn).reader.indexes()
    in_graph, files = stored_form.files_unchanged(indexes), stored_form.describe_files(indexes)
    assert len(batches(in_graph)) == 1

    def is_named(path, also_in_graph=True):
        with pytest.raises(oi.DataError, match=f"{path} was moved or changed"):
            stored_form.compare_files(files)
        raises = pytest.raises(
            tf.errors.OpError, match=f"{path}( was .* or changed after it was indexed|; No such)"
        )
        with raises if also_in_graph else contextlib.nullcontext():
            batches(in_graph)

    for changed in ([*records, b"ten"], records[:2], [b"one", b"two", b"ten"], [b"onet", b"wo", b"ten"]):
        is_named(write_records(paths[1], changed))
    is_named(write_records(paths[1], [b"ten", *records[1:]]), also_in_graph=False)
    os.remove(paths[1])
    is_named(paths[1])
    is_named(write_records(paths[0], records * 9, "GZIP"))
    with pytest.raises(oi.DataError, match="was moved or changed"):
        oi.save(fn, tmp_path / "late.oi")


def test_the_format_is_pinned_and_other_files_get_a_clear_error(saved, tmp_path):
    stored, path = saved.read_bytes(), tmp_path / "other.oi"
    with zipfile.ZipFile(saved) as archive:
        header = json.loads(archive.read("header.json"))
        assert "saved_model.pb" in archive.namelist()
    assert (header["format"], header["version"], header["added_ops"]) == ("official_inputs pipeline", 1, [])
    assert [field for field in header if f"`{field}`" not in FORMATS.partition("`header.json`")[2]] == []

    def refusal():
        with pytest.raises(oi.DataError, match=str(path)) as caught:
            oi.load(path)
        return str(caught.value)

    assert "can't be read" in refusal()
    for damaged in (b"", stored[:100], stored[:-1], stored[:9000] + b"x" * 9 + stored[9009:]):
        path.write_bytes(damaged)
        assert "cut short or damaged" in refusal()
    path.write_bytes(b"\n\x05graph")
    assert "not a saved pipeline" in refusal()
    for changes, message in [
        ({"version": 2}, "newer release: it has version 2"),
        ({"format": "other"}, "not a saved pipeline"),
        ({"files": {f"{path}.gone": {}}}, "was moved or changed"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("header.json", json.dumps(header | changes))
        assert message in refusal()


def test_what_cannot_be_saved_is_refused(tmp_path):
    source, path = oi.Stream(write_numbered(tmp_path / "data", [4])), tmp_path / "out.oi"
    fn = oi.InputFn(source, lambda record: tf.numpy_function(len, [record], tf.int64), "eval", 4)
    for call, message in [
        (lambda: oi.save(fn, path), "calls back into Python"),
        (lambda: oi.save(fn, path, num_replicas=3), "can't be split over 3 replicas"),
        (lambda: oi.save(fn, tmp_path), "is a folder"),
        (lambda: oi.save(fn.replace(service=oi.Service("localhost:1")), path), "can't have a service"),
        (lambda: oi.save(tf.data.Dataset.range(1), path), "not its dataset"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert not path.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data", "--output is required"),
        ("data --output=x --start_step=5", "--start_step goes with --format=graphdef"),
        ("data --output=x --format=graphdef --host=1", "--host=1 is not one of --num_hosts=1"),
        ("data --output=x --format=graphdef --num_hosts=2 --num_replicas=3", "must be a multiple"),
        pytest.param("--output=x --experiment=digits", "Give --model_dir", marks=pytest.mark.full_install),
    ],
)
def test_wrong_usage_of_the_command(capsys, arguments, message):
    status, _, errors = run_here(capsys, "export", *arguments.split())
    assert status == 2
    assert message in errors
