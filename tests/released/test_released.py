"""Today's code opens the files that each release wrote. `python -m compatibility keep` writes such a folder.

The expected values follow from the made-up data in `compatibility/data/`. They hold for every release.
"""

import csv
import json
import pathlib
import shutil

import pytest
import tensorflow as tf

import official_inputs as oi
from compatibility.data import numbered
from compatibility.differences import differences
from compatibility.observing import command, user_warnings
from compatibility.releases import RELEASES
from compatibility.samples import CLICKS, DATA, HUGE_BLOCK_BYTES

# The training steps of the ten records in `data/`, with seed 0 and a batch of 4.
FROM_STEP_0 = [
    [4, 3, 6, 2],
    [9, 1, 0, 7],
    [8, 5, 6, 5],
    [2, 3, 8, 7],
    [4, 1, 0, 9],
    [8, 6, 4, 9],
    [5, 7, 3, 1],
]
FROM_STEP_100 = [
    [4, 7, 8, 1],
    [5, 6, 0, 9],
    [2, 3, 5, 4],
    [9, 2, 8, 1],
    [3, 7, 6, 0],
    [8, 1, 6, 5],
    [3, 7, 4, 0],
    [9, 2, 2, 5],
]
HERE = pathlib.Path(__file__).parent


def kept(name):
    """Runs a test for each release that has a file `name` of its own."""
    having = [release for release in RELEASES if (HERE / release / name).exists()]
    assert having, name
    return pytest.mark.parametrize("released", having, indirect=True)


@pytest.fixture
def released(request, tmp_path):
    """A copy of the release's files. The records are also at `DATA`, where the other files expect them."""
    records = list((HERE / RELEASES[0] / "data").iterdir())
    for path in records:
        tf.io.gfile.copy(str(path), f"{DATA}/{path.name}")
    yield shutil.copytree(HERE / request.param, tmp_path / "released")
    for path in records:
        tf.io.gfile.remove(f"{DATA}/{path.name}")


def versions(paths):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in paths}


def first_batch(files, parser, size, *, rows_per_record=1, **params):
    source = oi.TFRecords(files, rows_per_record=rows_per_record)
    batch = next(iter(oi.InputFn(source, parser, "eval", size, params=params)()))
    return tf.nest.map_structure(lambda tensor: tensor.numpy().tolist(), batch)


@kept("index")
def test_the_index_is_used_as_it_is(released):
    before = versions((released / "index").iterdir())
    source = oi.TFRecords(DATA, index=released / "index")
    assert [int(source[number]) for number in range(len(source))] == list(range(10))
    assert versions((released / "index").iterdir()) == before


@kept("seek_tables")
def test_the_seek_tables_are_used_as_they_are(released, tmp_path):
    index, data = released / "seek_tables", tmp_path / "huge"
    before = versions(index.iterdir())
    data.mkdir()
    numbered.write_huge(data)
    source = oi.TFRecords(data, index=index, block_bytes=HUGE_BLOCK_BYTES)
    batch = next(iter(oi.InputFn(source, numbered.to_number, "eval", 2, start_step=75_000)()))
    assert batch.numpy().tolist() == [150_000, 150_001]
    assert versions(index.glob("*.table.oi-index")) == before


@kept("pipeline.oi")
def test_an_exported_pipeline(released):
    fn = oi.load(released / "pipeline.oi").replace(start_step=100)
    assert (fn.mode, fn.num_examples, fn.steps_per_epoch, fn.fingerprint) == (
        "train",
        10,
        3,
        "2a84289fde2790f3",
    )
    second_host = fn(tf.distribute.InputContext(2, 1, 2)).take(3)
    assert [batch.numpy().tolist() for batch in second_host] == [step[1::2] for step in FROM_STEP_100[:3]]


@kept("graph.pb")
def test_an_exported_graph(released):
    graph = tf.raw_ops.DatasetFromGraph(graph_def=(released / "graph.pb").read_bytes())
    dataset = tf.data.experimental.from_variant(graph, tf.TensorSpec([4], tf.string)).take(3)
    assert [list(map(int, batch.numpy())) for batch in dataset] == FROM_STEP_0[:3]


@pytest.mark.full_install
@kept("keras_backup")
def test_a_keras_backup_continues_from_its_first_step(released):
    from compatibility.training import keras_fit

    with user_warnings() as warned:
        assert keras_fit(DATA, released / "keras_backup") == FROM_STEP_100
    assert warned == []


@pytest.mark.full_install
@kept("model_dir")
def test_a_model_dir_continues(released, capsys):
    from compatibility.training import garden_train

    with user_warnings() as warned:
        assert garden_train(DATA, released / "model_dir", 7) == FROM_STEP_0
    assert f"restored from checkpoint: {released}/model_dir/ckpt-6" in capsys.readouterr().out
    assert warned == []


@kept("check.json")
def test_check_still_prints_all_of_its_json(released):
    stored, today = (released / "check.json").read_text(), command("check", DATA, "--json")
    assert list(differences(json.loads(stored), json.loads(today), may_grow=True)) == []


@kept("converted/images")
def test_converted_and_shrunk_images(released):
    folders = [released / "converted/images", released / "converted/records"]
    _, labels = first_batch(folders, "classification", 8, output_size=4)
    assert labels == [1, 0, 0, 1] * 2


@kept("converted/coco")
def test_converted_coco_and_voc(released):
    coco, voc = released / "converted/coco", released / "converted/voc"
    params = {"output_size": 32, "max_num_instances": 1, "label_map": f"{coco}/train_label_map.pbtxt"}
    for files in (coco, voc):
        _, labels = first_batch(files, "detection", 3, **params)
        assert labels["classes"] == [[1], [5], [1]]  # VOC's dog is stored as 2, and the map makes it 5.
        assert labels["boxes"] == [[[2, 0, 10, 16]], [[2, 4, 10, 20]], [[2, 8, 10, 24]]]


@pytest.mark.full_install
@kept("converted/csv")
def test_a_converted_table_with_its_schema_and_vocabulary(released, tmp_path):
    stored = released / "converted/csv"
    (tmp_path / "more.csv").write_text("city,size,rooms,note,sold\nRome,60,2,e,yes\nLima,,5,f,no\n")
    flags = [f"--input={tmp_path}/more.csv", f"--vocabulary={stored}/train_vocabulary.json"]
    command("convert", "csv", *flags, f"--output={stored}/validation")
    inputs, sold = first_batch(
        [f"{stored}/train-*", f"{stored}/validation-*"],
        "features",
        6,
        schema=f"{stored}/train_schema.json",
        label="sold",
    )
    assert sold == [1, 0, 1, 0, 1, 0]
    assert inputs["city"] == [1, 3, 1, 2, 3, 0]
    assert inputs["size"] == pytest.approx([-(1.5**0.5), 1.5**0.5, 0, 0, 0, 0])
    assert inputs["size_is_blank"] == [0, 0, 1, 0, 0, 1]


@pytest.mark.full_install
@kept("converted/criteo")
def test_converted_click_logs_and_their_vocabulary(released, tmp_path):
    stored = released / "converted/criteo"
    first_row = "\t".join(["0"] * 14 + ["00000000"] * 26)
    (tmp_path / "more.txt").write_text(f"{first_row}\n" * 2)
    flags = [f"--input={tmp_path}/more.txt", f"--vocabulary={stored}/train_vocabulary.json"]
    command("convert", "criteo", *flags, "--rows_per_record=2", f"--output={stored}/validation")
    inputs, labels = first_batch(
        [f"{stored}/train-*", f"{stored}/validation-*"], "click_logs", 6, rows_per_record=2
    )
    assert labels == [[0], [1], [0], [1], [0], [0]]
    assert inputs["feat_ids"][0][:15] == [*range(13), 14, 17]
    assert inputs["feat_ids"][4] == inputs["feat_ids"][0]


@pytest.mark.full_install
@kept("converted/text")
def test_converted_text_and_its_stamp(released):
    pairs, packed = f"{released}/converted/text/train-*", f"{released}/converted/packed_text/train-*"
    model = f"{released}/converted/text/train.model"
    batch = first_batch(pairs, "translation", 2, sentencepiece_model_path=model)
    assert batch["inputs"] == [[287, 1, 0], [261, 284, 1]]
    assert batch["targets"] == [[283, 1, 0], [262, 285, 1]]
    with pytest.raises((ValueError, tf.errors.OpError), match="SentencePiece model|vocabular"):
        first_batch(packed, "language_model", 1, sentencepiece_model_path=model)


@kept("converted/packed_text")
def test_packed_text(released):
    batch = first_batch(released / "converted/packed_text", "language_model", 1)
    assert batch["inputs"][0][:5] == [276, 1, 260, 274, 1]
    assert batch["inputs_position"][0][:5] == [0, 1, 0, 1, 2]
    assert batch["inputs_segmentation"][0][:5] == [1, 1, 2, 2, 2]


@kept("column")
def test_a_column_is_used_as_it_is(released, tmp_path):
    index, data = released / "column", tmp_path / "patients"
    before = versions(index.iterdir())
    data.mkdir()
    numbered.write_patients(data)
    patients = oi.TFRecords(data, index=index).column("patient")
    assert list(patients) == [b"P%d" % (number // 3) for number in range(60)]
    assert versions(index.glob("*.column.oi-index")) == before


@kept("local_copy")
def test_a_local_copy_opens(released):
    assert list(map(int, oi.TFRecords(DATA, local_copy=released / "local_copy"))) == list(range(10))


@kept("loader_state.json")
def test_a_loader_continues(released):
    loader = oi.Loader(oi.InputFn(DATA, numbered.to_number, "train", 4))
    loader.load_state_dict(json.loads((released / "loader_state.json").read_text()))
    assert [next(loader).tolist() for _ in range(3)] == FROM_STEP_100[1:4]


@kept("keras_3_backup")
def test_a_keras_3_backup_continues_from_its_first_step(released):
    from compatibility.keras_3 import keras_3_fit

    assert keras_3_fit(DATA, released / "keras_3_backup") == FROM_STEP_100


@pytest.mark.full_install
@kept("model_folder")
def test_a_model_folder_predicts_the_records_that_it_held_out(released, tmp_path):
    folder = released / "model_folder"
    tf.io.gfile.copy(str(folder / "clicks"), CLICKS, overwrite=True)
    command("predict", "--validation", f"--model_dir={folder}/run", f"--output={tmp_path}/held.csv")
    then, now = (
        {row["row"]: float(row["probability"]) for row in csv.DictReader(path.read_text().splitlines())}
        for path in (folder / "held.csv", tmp_path / "held.csv")
    )
    assert list(now) == ["1", "4", "7", "10"]
    assert now == pytest.approx(then, abs=1e-5)


@kept("converted/yolo")
def test_converted_yolo(released):
    _, labels = first_batch(released / "converted/yolo", "detection", 2, output_size=32, max_num_instances=1)
    assert sorted(labels["classes"]) == [[1], [2]]
    assert labels["boxes"] == [[[4, 8, 12, 24]]] * 2


@kept("converted/segmentation")
def test_converted_masks(released):
    _, labels = first_batch(released / "converted/segmentation", "segmentation", 2, output_size=16)
    assert sorted(int(tf.reduce_sum(mask)) for mask in labels["masks"]) == [4 * 16, 8 * 16]


@kept("converted/jsonl")
def test_converted_json_lines(released):
    folder = released / "converted/jsonl"
    inputs, sold = first_batch(folder, "features", 2, schema=f"{folder}/train_schema.json", label="sold")
    assert sold == [1, 0]
    assert (inputs["city"], inputs["size"], inputs["rooms"]) == ([1, 2], [-1, 1], [[12, 20], [31, 0]])


@kept("converted/classified_text")
def test_converted_text_with_classes(released):
    batch = first_batch(released / "converted/classified_text", "text_classification", 2)
    assert batch["input_word_ids"] == [[2, 4, 5, 6, 3], [2, 4, 7, 1, 3]]
    assert batch["label_ids"] == [1, 0]


@kept("converted/token_ids")
def test_converted_token_ids(released):
    batch = first_batch(released / "converted/token_ids", "language_model", 1)
    assert batch["inputs"][0][:7] == [7, 0, 9, 4, 5, 6, 9]
