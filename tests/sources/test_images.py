import errno
import os
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import official_inputs as oi
from official_inputs.errors import InputWarning
from official_inputs.files import pictures
from official_inputs.files.image_set import without_image
from official_inputs.files.storage import storage_of
from official_inputs.prepare import probing, serializer
from official_inputs.sources.indexed import records_of
from official_inputs.sources.opening import Input
from tests.cli.support import run_here
from tests.image_files import JPEG, features, turned, write_files
from tests.support import batches, encode, joined, picture, steps, steps_from, write_records


def fingerprint(path, **options):
    return oi.InputFn(oi.Images(path, **options), None, "train", 2).fingerprint


def records_by_location(*sources):
    return {
        location: record
        for source in sources
        for location, record in zip(
            records_of(source).listed().locate(np.arange(len(source))), source, strict=True
        )
    }


@pytest.fixture
def photos(tmp_path):
    files = {f"photos/{('ant', 'bee', 'cow')[n % 3]}/{n}.jpg": encode(picture(n)) for n in range(11)}
    files |= {"photos/ant/scan.tif": encode(picture(20), "TIFF"), "photos/bee/turned.jpg": turned(6)}
    write_files(tmp_path, files)
    return tmp_path / "photos"


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are decoded."""
    names, probe = [], probing.probe_image

    def noting(treatment, image, **options):
        names.append("/".join(image.path.split("/")[-2:]))
        return probe(treatment, image, **options)

    monkeypatch.setattr(probing, "probe_image", noting)
    return names


def test_it_gives_the_converters_records_once_an_epoch_on_any_hosts_and_from_any_step(
    tmp_path, photos, capsys
):
    odd = {"cow/cut.jpg": JPEG[:-200], "cow/README.txt": "Cows.", os.fsdecode(b"cow/\xe9.jpg"): JPEG}
    write_files(photos, odd)
    run_here(capsys, "convert", "images", f"--input={photos}", f"--output={tmp_path}/out/train")
    records = sorted(oi.TFRecords(tmp_path / "out"), key=lambda record: features(record)["image/filename"])
    with pytest.warns(InputWarning, match="Left out 1 image .* cow/cut.jpg: it is damaged"):
        source = oi.Images(photos)
    assert (list(source), len(records), source.class_names) == (records, 14, ["ant", "bee", "cow"])

    fn, at = oi.InputFn(source, None, "train", 4), records_by_location(source)
    expected = [sorted(map(at.get, fn.records_at(step))) for step in range(7)]
    whole, resumed = steps_from(fn, (0, 4), hosts=2, limit=7)
    assert [sorted(joined(step)) for step in whole + resumed[:3]] == expected + expected[4:]
    given = [at[each] for step in range(7) for each in fn.records_at(step)]
    assert sorted(given[:14]) == sorted(given[14:]) == sorted(records)
    assert (
        np.concatenate([joined(step) for step in steps(oi.InputFn(source, None, "eval", 4), 2)]).tolist()
        == records
    )


@pytest.mark.grappler
def test_the_model_gets_what_pillow_shows(photos):
    source = oi.Images(photos)
    params = {"output_size": [48, 64], "aug_crop": False, "aug_rand_hflip": False, "dtype": "uint8"}
    balanced = source.balanced("image/class/label")
    fn = oi.InputFn(balanced, "classification", "train", 15, params=params, native=True, cache="decoded")
    ((images, labels),) = batches(fn(), 1)
    assert (np.bincount(labels).tolist(), len(set(fn.records_at(0)))) == ([5, 5, 5], 13)
    for (path, _), image, label in zip(fn.records_at(0), images, labels, strict=True):
        shown = ImageOps.exif_transpose(Image.open(path)).resize((64, 48), Image.Resampling.BILINEAR)
        assert np.abs(image.astype(int) - np.asarray(shown)).mean() < 4, path
        assert source.class_names[label] == path.split("/")[-2]


@pytest.mark.parametrize(
    ("clear", "expected"), [(25700, [0, 1, 255, 117]), (100, [255, 1, 100, 117]), (65535, [0, 1, 100, 117])]
)
def test_only_the_transparent_value_of_a_16_bit_png_turns_white(tmp_path, clear, expected):
    samples = Image.fromarray(np.array([[100, 300, 25700, 30000]], np.uint16))
    write_files(tmp_path, {"in/a.png": encode(samples, "PNG", transparency=clear)})
    (encoded,) = features(oi.Images(tmp_path / "in")[0])["image/encoded"]
    assert tf.io.decode_png(encoded, 1).numpy().ravel().tolist() == expected


@pytest.mark.parametrize("size", [1, 100, 110, 127, 128, 1300, 16_300, 16_384, 2**21])
def test_a_wrapped_image_is_the_record_that_protobuf_writes(size):
    def by_protobuf(values):
        example = tf.train.Example()
        for key, value in values.items():
            feature = example.features.feature[key]
            (feature.int64_list if isinstance(value, int) else feature.bytes_list).value.append(value)
        return example.SerializeToString(deterministic=True)

    others = {"age": 3, "a note": b"\n\x20\n\rimage/encoded\x12", "image/width": 4, "zone": b"a" * 130}
    batch = serializer.in_key_order(pa.RecordBatch.from_pylist([{"image/encoded": b"", **others}]))
    head, tail = (
        x[0].as_py() for x in serializer.serialized_around(batch, "image/encoded", np.array([size]))
    )
    assert head + b"x" * size + tail == by_protobuf({"image/encoded": b"x" * size, **others})
    assert without_image(head, tail) == by_protobuf(others)


def test_a_later_start_opens_only_what_has_changed(photos, opened):
    before = list(oi.Images(photos))
    assert len(opened) == 13
    opened.clear()
    assert (list(oi.Images(photos)), opened) == (before, [])

    write_files(photos, {"ape/new.jpg": JPEG, "ant/0.jpg": encode(picture(30))})
    source = oi.Images(photos)
    assert sorted(opened) == ["ant/0.jpg", "ape/new.jpg"]
    labels = {each["image/filename"][0]: each["image/class/label"][0] for each in map(features, source)}
    assert (labels[b"ape/new.jpg"], labels[b"bee/1.jpg"]) == (1, 2)


def test_the_fingerprint_goes_by_content_names_and_labels(tmp_path, photos):
    seen = [fingerprint(photos)]
    os.utime(photos / "ant/0.jpg", (1, 1))
    assert fingerprint(photos) == fingerprint(shutil.copytree(photos, tmp_path / "copy")) == seen[0]
    seen.append(fingerprint(photos, classes=["cow", "bee", "ant"]))
    (photos / "ant/0.jpg").rename(photos / "bee/0.jpg")
    seen.append(fingerprint(photos))
    for name, content in [
        ("bee/0.jpg", JPEG + b"a"),
        ("bee/0.jpg", JPEG + b"b"),
        ("bee/turned.jpg", turned(8)),
    ]:
        (photos / name).write_bytes(content)
        os.utime(photos / name, (1, 1))
        seen.append(fingerprint(photos))
    (photos / "cow/2.jpg").unlink()
    assert len({*seen, fingerprint(photos)}) == 7


def test_a_damaged_lost_or_unwritable_index_changes_nothing(tmp_path, photos, monkeypatch):
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", str(tmp_path / "index"))
    expected = list(oi.Images(photos))
    shutil.rmtree(tmp_path / "index/images")
    assert list(oi.Images(photos)) == expected
    (entry,) = (tmp_path / "index").glob("*.oi-index")
    entry.write_bytes(entry.read_bytes().replace(b"jpeg", b"jpex"))
    assert list(oi.Images(photos)) == expected
    monkeypatch.setenv("OFFICIAL_INPUTS_CACHE", str(entry / "no folder"))
    with pytest.warns(InputWarning, match="The index can't be written"):
        assert list(oi.Images(photos)) == expected


def test_a_changed_file_is_named_or_skipped_and_a_missing_one_never_is(photos, capfd):
    (photos / "ant/scan.tif").unlink()  # A copy would be read in place of these.
    (photos / "bee/turned.jpg").unlink()
    source = oi.Images(photos)
    records = list(source)
    raising, skipping = (oi.InputFn(source, None, "eval", 4, on_error=way)() for way in ("raise", "skip"))
    (path, _), hidden = records_of(source).listed().locate(np.array([0]))[0], photos / ".hidden"
    os.rename(path, hidden)
    with pytest.raises(tf.errors.NotFoundError, match=f"{path}.*No such file"):
        batches(skipping)
    assert f"{path} can't be read. Trying again" in capfd.readouterr().err
    os.rename(hidden, path)

    with open(path, "ab") as file:
        file.write(b"more")
    assert np.concatenate(batches(skipping)).tolist() == records[1:]
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{path}: the image is damaged, or was changed"):
        batches(raising)
    with pytest.raises(oi.DataError, match=f"{path}: the image is damaged"):
        source[0]


def test_a_file_that_cant_be_read_is_not_left_out(photos, monkeypatch):
    refusal = mock.Mock(side_effect=PermissionError(errno.EACCES, "Permission denied"))  # Root may read all.
    monkeypatch.setattr(pictures, "open", refusal, raising=False)
    monkeypatch.setattr(type(storage_of(str(photos))), "open", refusal)
    with pytest.raises(oi.DataError, match=f"{photos}/.* can't be read: Permission denied"):
        oi.Images(photos)


def test_a_saved_mixture_of_balanced_images_and_records_resumes(tmp_path, photos):
    rest, held = oi.Images(photos).holdout(6)
    assert sorted([*rest, *held]) == sorted(oi.Images(photos))
    assert held.class_names == ["ant", "bee", "cow"]
    more = oi.TFRecords(write_records(tmp_path / "more", [b"a", b"b", b"c"], "GZIP"))  # Held in memory.
    mix = oi.Mix([(held.balanced("image/class/label", power=0.5), 2), (more.balanced([0, 0, 1]), 1)])
    fn, at = oi.InputFn(mix, None, "train", 6), records_by_location(held, more)
    oi.save(fn, tmp_path / "saved.oi", num_replicas=2)
    loaded = oi.load(tmp_path / "saved.oi").replace(start_step=48)
    assert loaded.fingerprint == fn.fingerprint
    expected = [sorted(map(at.get, fn.records_at(step))) for step in range(48, 53)]
    assert [sorted(joined(step)) for step in steps(loaded, 1, 2, limit=5)] == expected


def test_a_lists_columns_are_known_without_its_images(tmp_path):
    rows = [f"{n}.jpg,{'ab'[n % 2]},P{n // 3}" for n in range(30)]
    write_files(
        tmp_path, {f"{n}.jpg": JPEG for n in range(30)} | {"t.csv": "\n".join(["path,label,patient", *rows])}
    )
    source = oi.Images(tmp_path / "t.csv")
    expected = [features(record)["patient"][0] for record in source]
    for path in tmp_path.glob("*.jpg"):
        path.unlink()
    assert source.column("patient").tolist() == expected
    rest, held = source.holdout(0.3, group="patient")
    assert len(held)
    assert not set(rest.column("patient")) & set(held.column("patient"))
    with pytest.raises(ValueError, match=rf"record \d+ \({tmp_path}/\d+\.jpg\), and must be"):
        source.balanced([None] * 30)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nowhere", {}, "doesn't exist"),
        ("gs://bucket/photos", {}, "is remote"),
        ("empty", {}, "has no image"),
        ("records", {}, "holds TFRecords.*Give it to oi.TFRecords"),
        ("records/a", {}, "holds TFRecords"),
        ("in", {"classes": ["b"]}, "'a' is not in the class list"),
        ("in", {"classes": ["a", "a"]}, "holds 'a' twice"),
        ("in", {"classes": {"a"}}, "must be a list of names"),
        ("in", {"labels": "many"}, "The choices are: none, one, several"),
        ("in", {"label_column": "x"}, "label_column= goes with a CSV file"),
        ("t.csv", {}, "pass labels='none'.* with label_column="),
    ],
)
def test_mistakes(tmp_path, monkeypatch, name, options, message):
    write_files(
        tmp_path, {"in/a/x.jpg": JPEG, "empty/.hidden": "", "t.csv": "path,age,breed\nin/a/x.jpg,3,a"}
    )
    write_records(tmp_path / "records/a", [b"a"])
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        oi.Images(name, **options)


def test_a_path_is_taken_for_images_only_if_it_is_no_records(tmp_path):
    images = {"set/train/a/x.jpg": JPEG, "set/train/b/x.jpg": JPEG, "set/val/a/x.jpg": JPEG}
    others = {"set/train/all.zip": b"PK", "set/t.csv": "id,label\nval/a/x,a", "out/preview.png": JPEG}
    write_files(tmp_path, images | others | {"both/a/x.jpg": JPEG})
    for name in ("both/data", "records.txt"):
        write_records(tmp_path / name, [b"a"], "GZIP")
    with pytest.warns(InputWarning):
        kinds = [
            type(Input(tmp_path / name).open()) for name in ("set/train", "set/t.csv", "both", "records.txt")
        ]
    assert kinds == [oi.Images, oi.Images, oi.TFRecords, oi.TFRecords]
    assert len(Input(tmp_path / "set", "val", {"classes": ["b", "a"]}).open()) == 1
    with pytest.raises(oi.DataError, match=r"If it lists images, give it to oi\.Images"):
        oi.TFRecords(tmp_path / "set/t.csv")
    with pytest.raises(ValueError, match="is images, and one of 2 paths"):
        Input([tmp_path / "set/train/a", tmp_path / "set/train/b"]).open()
    with pytest.raises(ValueError, match="block_bytes=1 goes with records"):
        Input(tmp_path / "set/val").open(block_bytes=1)
    (tmp_path / "out/train-00000-of-00001").write_bytes(b"damaged from its start")
    with pytest.raises(oi.DataError, match="not a TFRecord file"):
        Input(tmp_path / "out").open()
