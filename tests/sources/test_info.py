"""`source.info`, and what happens where two sets meet."""

import json
import pickle

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.info.data_info import DataInfo, difference
from tests.cli.support import EAGER, run_here
from tests.image_files import write_files
from tests.support import encode, example, picture, write_records

LABEL = "image/class/label"


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def convert(capsys):
    def run(command):
        status, _, err = run_here(capsys, "convert", *command.split())
        assert not status, err

    return run


@pytest.fixture
def photos(tmp_path):
    folders = {"train": ["ant", "bee", "cow"], "val": ["ant", "cow"], "more": ["bee", "dog"]}
    names = [f"{folder}/{name}/{n}.jpg" for folder, each in folders.items() for name in each for n in (0, 1)]
    write_files(tmp_path, {name: encode(picture(n)) for n, name in enumerate(names)})


def older_set(folder, name, classes):
    """Records as earlier releases wrote them: with a class list, and no info file."""
    write_records(folder / f"{name}-00000-of-00001.tfrecord", [example(label=[0]), example(label=[1])])
    (folder / f"{name}_classes.txt").write_text("\n".join(classes))
    return str(folder / f"{name}-*")


@pytest.mark.parametrize(
    ("first", "second", "found"),
    [
        ("ant bee cow", "ant bee", None),
        ("ant bee", "ant bee cow", None),
        ("ant bee", "Ant Bee", None),
        ("ant bee", "0 1", None),
        ("ant bee", "", None),
        ("crane crane", "crane crane owl", None),
        ("ant bee cow", "ant cow", "label 1 is 'bee' in the first, and 'cow' in the second"),
        ("0 1 2", "0 2", "label 1 is '1' in the first, and '2' in the second"),
        ("a A", "A", "label 0 is 'a' in the first, and 'A' in the second"),
        ("- ant -", "- - ant", "'ant' has the label 1 in the first, and 2 in the second"),
    ],
)
def test_class_lists_agree_unless_a_label_or_a_name_has_two_meanings(first, second, found):
    lists = [{n: name for n, name in enumerate(each.split()) if name != "-"} for each in (first, second)]
    assert difference(*(DataInfo(names=names) for names in lists)) == found


def test_tokenizers_and_bits_are_compared(tmp_path):
    documents = {"a": {"model": ["x"]}, "b": {"model": ["x"], "padding": 8}, "c": {"model": ["y"]}}
    write_files(tmp_path, {f"{name}.json": json.dumps(each) for name, each in documents.items()})
    a, b, c = (DataInfo(files={"_tokenizer.json": str(tmp_path / f"{name}.json")}) for name in documents)
    assert difference(a, b) is None
    assert "give other ids" in difference(a, c)
    assert "12 bits in the first, and 16" in difference(DataInfo(bits=12), DataInfo(bits=16))


def test_every_kind_of_source_has_the_info_of_its_files(tmp_path):
    few, all_ = older_set(tmp_path, "a", ["ant", "bee"]), older_set(tmp_path, "b", ["ant", "bee", "cow"])
    source = oi.TFRecords(all_)
    kinds = [
        oi.TFRecords([few, all_]),
        oi.TFRecords(all_, local_copy=tmp_path / "copies"),
        source.select([1]),
        source.balanced("label"),
        oi.Mix([(few, 1), (source, 1)]),
        oi.Stream([few, all_]),
    ]
    assert [each.info.class_names for each in kinds] == [{0: "ant", 1: "bee", 2: "cow"}] * len(kinds)


def test_records_that_differ_are_refused_wherever_they_meet(tmp_path):
    first, second = older_set(tmp_path, "a", ["ant", "bee", "cow"]), older_set(tmp_path, "b", ["ant", "cow"])
    fn = oi.InputFn(first, None, "train", 2)
    for meet in (
        lambda: oi.TFRecords(f"{tmp_path}/*-of-*"),
        lambda: oi.Stream([first, second]),
        lambda: oi.Mix([(first, 1), (second, 1)]),
        lambda: fn.replace(source=second, mode="eval"),
    ):
        with pytest.raises(oi.DataError, match=r"label 1 is 'bee' in the first, and 'cow'.* --like=PREFIX"):
            meet()


def test_images_are_mapped_by_name(photos):
    fn = oi.InputFn(oi.Images("train"), None, "train", 2)
    validation = oi.Images("val")
    assert fn.replace(source=validation).source.column(LABEL).tolist() == [0, 0, 2, 2]
    assert validation.column(LABEL).tolist() == [0, 0, 1, 1]
    subset = pickle.loads(pickle.dumps(validation.select([0, 2, 3]).select([1])))
    mapped = fn.replace(source=subset).source
    assert (mapped.column("image/filename").tolist(), mapped.column(LABEL).tolist()) == ([b"cow/0.jpg"], [2])
    with pytest.raises(oi.DataError, match="dog"):  # The model has no such class.
        fn.replace(source=oi.Images("more"))

    mix = oi.Mix([(validation, 1), (oi.Images("more"), 1)])
    assert mix.info.class_names == {0: "ant", 1: "cow", 2: "bee", 3: "dog"}
    assert [each.column(LABEL).tolist() for each in mix.sources] == [[0, 0, 1, 1], [2, 2, 3, 3]]
    assert fn.replace(source=oi.Mix([(validation, 1)])).source.info.class_names == fn.source.info.class_names


def test_tables_are_compared_by_their_vocabularies(tmp_path, convert):
    write_files(tmp_path, {"a.csv": "town,y\nRome,0\nRome,1\nOslo,1\n", "b.csv": "town,y\nOslo,0\nOslo,1\n"})
    flags = "--categorical=town --label=y --min_count=1"
    convert(f"csv --input=a.csv --output=data/train {flags}")
    convert("csv --input=b.csv --output=data/validation")
    convert(f"csv --input=b.csv --output=other/validation {flags}")
    fn = oi.InputFn("data/train-*", None, "train", 2)
    assert fn.source.info.vocabularies == {"town": ["Rome", "Oslo"]}
    assert fn.replace(source="data/validation-*").source.column("town").tolist() == [2, 2]
    with pytest.raises(oi.DataError, match="column 'town', id 1 is 'Rome' in the first, and 'Oslo'"):
        fn.replace(source="other/validation-*")


def test_other_scaling_is_a_difference():
    first, second = (DataInfo(columns=[{"name": "age", "kind": "scaled", "offset": n}]) for n in (40, 41.5))
    assert first.scaling == {"age": (40, 1)}
    assert "are 40 and 1 in the first, and 41.5 and 1" in difference(first, second)


def test_even_a_tiny_set_says_that_it_is_shuffled(photos, convert):
    convert("images --input=val --output=data/few")
    with pytest.raises(ValueError, match="has shuffled these records"):
        oi.TFRecords("data/few-*").balanced([1, 2, 1, 3])


def test_a_model_knows_the_bits_and_the_classes_of_its_data(tmp_path, photos, convert, capsys):
    for n in range(6):
        (folder := tmp_path / "deep" / ("ant", "bee")[n % 2]).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(n).integers(2048 * (n % 2 + 1), size=(16, 16), dtype=np.uint16)
        Image.fromarray(pixels).save(folder / f"{n}.png")
    convert("images --input=deep --output=data/deep --bits=12")
    convert("images --input=val --output=other/val")

    fn = oi.InputFn("data/deep-*", "classification", "eval", 6, params={"output_size": 16})
    files = [(tmp_path / "deep" / name.decode()).read_bytes() for name in fn.source.column("image/filename")]
    np.testing.assert_array_equal(fn.preprocess(files), next(iter(fn()))[0])

    train = ["train", "--experiment=small_classifier", "--model_dir=run", "--train_data=data/deep-*"]
    train.append(f"--params_override={EAGER},trainer.train_steps=1")
    status, _, err = run_here(capsys, *train, "--validation_data=other/val-*")
    assert (status, "label 1 is 'bee' in the first, and 'cow' in the second" in err) == (1, True)
    assert run_here(capsys, *train, "--mode=train")[0] == 0

    def predicted(name):
        status, _, err = run_here(capsys, "predict", name, "--model_dir=run", "--output=o.csv", "--overwrite")
        assert not status, err
        return sorted(line.split(",")[:3] for line in (tmp_path / "o.csv").read_text().splitlines()[1:])

    of_records = predicted("data/deep-*")
    for name in ("data/deep_classes.txt", "data/deep_info.json"):  # The model's folder knows enough.
        (tmp_path / name).unlink()
    assert predicted("deep") == of_records
    assert run_here(capsys, "export", "--format=model", "--model_dir=run", "--output=served")[0] == 0
    photos = [(tmp_path / "deep" / name).read_bytes() for name, *_ in of_records]
    served = tf.saved_model.load("served").signatures["serving_default"](tf.constant(photos))
    expected = [float(row[2]) for row in of_records]
    np.testing.assert_allclose(served["probabilities"].numpy().max(1), expected, atol=1e-4)
    status, _, err = run_here(
        capsys, "train", "--mode=eval", "--model_dir=run", "--validation_data=other/val-*"
    )
    assert (status, "label 1 is 'bee' in the first, and 'cow' in the second" in err) == (1, True), err
