import gzip
import io
import json
import pickle
import re
import tarfile
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs import limits
from official_inputs.files import tar_samples
from tests.cli.support import run_here
from tests.convert.support import features, records, tar, write_files
from tests.support import encode, picture

PHOTOS = [encode(picture(n)) for n in range(4)]


def samples(*numbers):
    return {
        name: content
        for n in numbers
        for name, content in ((f"{n}.cls", str(n % 3)), (f"{n}.jpg", PHOTOS[n]))
    }


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


MEMBERS = samples(0, 1, 2, 3)
WHOLE = tar(MEMBERS)
THIRD_HEADER = 1536 + -(-len(PHOTOS[0]) // 512) * 512


@pytest.fixture
def convert(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(files, *flags, given=("a.tar",)):
        write_files(tmp_path, {"a.tar": files} if isinstance(files, bytes) else files)
        inputs = (f"--input={each}" for each in given)
        return run_here(capsys, "convert", "webdataset", *inputs, "--output=out/train", *flags)

    return run


def column(key, files="out"):
    return [each.get(key) for each in features(files)]


def test_the_classification_parser_needs_no_option(convert):
    status, out, _ = convert(WHOLE, "--num_shards=2")
    assert (status, "Wrote 4 samples" in out, "num_classes=3" in out) == (0, True, True)
    assert [len(features(f"out/train-0000{n}-*")) for n in range(2)] == [2, 2]
    image, label = oi.make_parser("classification", {}, "eval").each(tf.constant(records("out")[2]))
    assert (image.shape, int(label)) == ((224, 224, 3), 2)


HALVES = {"s/t-08.tar": tar(samples(0, 1)), "s/t-09.tar": tar(samples(2, 3)), "s/t-08_stats.json": "{}"}
SHOUTED = {f"./{name.upper()}": each for name, each in MEMBERS.items()}
FROM_A_MAC = [pair for name, each in MEMBERS.items() for pair in ((f"._{name}", "x"), (name, each))]
FROM_WINDOWS = {name: f"\ufeff{each}.0\r\n" if "cls" in name else each for name, each in MEMBERS.items()}


@pytest.mark.parametrize(
    ("files", "given"),
    [
        (HALVES, ["s"]),
        (HALVES, ["s/*"]),
        (HALVES, ["s/t-{08..09}.tar"]),
        (HALVES, ["s/t-{09..08}.tar"]),
        (HALVES, ["s/t-0{8,9}.tar"]),
        (HALVES, ["s/t-08.tar", "s/t-09.tar"]),
        ({"a": HALVES["s/t-08.tar"] + HALVES["s/t-09.tar"]}, ["a"]),
        *(({"a.tar": tar(MEMBERS, f"w:{kind}")}, ["a.tar"]) for kind in ("gz", "bz2", "xz")),
        ({"a.tar": tar(SHOUTED, format=tarfile.GNU_FORMAT)}, ["a.tar"]),
        ({"a.tar": tar(FROM_A_MAC)}, ["a.tar"]),
        ({"a.tar": tar(FROM_WINDOWS)}, ["a.tar"]),
    ],
)
def test_shards_as_people_make_and_name_them(convert, files, given):
    status, out, errors = convert(files, given=given)
    assert (status, "Left out" in out) == (0, False), errors
    assert column("image/encoded") == [[photo] for photo in PHOTOS]
    assert (column("image/class/label"), column("__key__")) == (
        [[0], [1], [2], [0]],
        [[b"0"], [b"1"], [b"2"], [b"3"]],
    )


A, B = tar({"a.txt": "x"}), tar({"b.txt": "x"})


@pytest.mark.parametrize(
    ("files", "given", "keys"),
    [
        ({"s/train-00.tar": A, "s/val-00.tar": B}, "s", "a b"),
        ({"s/train-00.tar": A, "s/val-00.tar": B}, "s/*-00.tar", "a b"),
        ({"train/00.tar": A, "val/00.tar": B}, "*/00.tar", "a b"),
        ({"train/00.tar": A, "val/00.tar": B}, "{train,val}/00.tar", "a b"),
        (tar({"train/a.txt": "x", "val/b.txt": "x"}), "a.tar", "train/a val/b"),
        (tar({"a.json": '{"split": "train"}', "b.json": '{"split": "val"}'}), "a.tar", "a b"),
    ],
    ids=["folder", "pattern", "folders", "braces", "within", "json"],
)
def test_one_split_is_read_at_a_time(convert, files, given, keys):
    status, _, errors = convert(files, given=[given])
    assert (status, "--split=all" in errors) == (1, True)
    both = [[key] for key in keys.encode().split()]
    for split, expected in {"validation": both[1:], "all": both}.items():
        convert({}, f"--split={split}", "--overwrite", given=[given])
        assert column("__key__") == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0-of-2", "1-of-2", "0-of-1"], "two exports"),
        (["0-of-3", "2-of-3"], "a-1-of-3.tar is missing"),
        (["000", "002"], "a-001.tar is missing"),
    ],
)
def test_a_folder_holds_one_whole_export(convert, names, message):
    files = {f"s/a-{name}.tar": A for name in names}
    assert message in convert(files, given=["s"])[2]
    assert convert({}, given=list(files)[:2])[0] == 0


def test_the_tar_files_are_opened_twice(convert, monkeypatch):
    monkeypatch.setattr(tar_samples, "open_file", spy := mock.Mock(wraps=tar_samples.open_file))
    convert(tar({"a.cls": "1", "a.jpg": PHOTOS[0], "a.json": '{"split": "train"}'}))
    assert (column("image/class/label"), spy.call_count) == ([[1]], 2)


def test_timestamps_as_floats_are_kept(convert):
    times = [1.7e9 + n + 0.5 for n in range(100)]
    convert(tar({f"{n}.json": json.dumps({"at": at, "x": n / 4}) for n, at in enumerate(times)}))
    assert [float(text) for (text,) in column("json/at")] == times
    assert column("json/x") == [[n / 4] for n in range(100)]


def test_arrays_as_numpy_loads_them(convert):
    grid = np.arange(6).reshape(2, 3)
    arrays = [grid.T, grid.astype(">i2"), grid.astype(np.float16), grid > 2, grid / 2, np.uint64(7)]
    convert(tar({f"a.{n}.npy" if n else "a.npy": saved(np.save, each) for n, each in enumerate(arrays[:3])}))
    assert [column(key) for key in ("npy", "1.npy", "2.npy")] == [[x.ravel().tolist()] for x in arrays[:3]]
    convert(tar({f"{n}.npy": saved(np.save, each) for n, each in enumerate(arrays)}), "--overwrite")
    assert column("npy") == [each.ravel().tolist() for each in arrays]


def test_an_array_that_claims_a_huge_shape_is_damage(convert):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)}
    huge = saved(np.lib.format.write_array_header_1_0, header)
    _, out, _ = convert(tar({"a.npy": huge, "b.npy": saved(np.save, [1])}))
    assert ("a: its npy can't be read: it is too short" in out, column("npy")) == (True, [[1]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", bytes(2**17), "bytes unpacked"),
        ("a.txt.gz", gzip.compress(bytes(2**17)), "bytes unpacked"),
        ("a.npz", saved(np.savez_compressed, np.zeros(2**17, bool)), "bytes unpacked"),
        ("a.json", "[" * 30_000 + "]" * 30_000, "levels of nesting"),
        ("a.json", "[" * 65 + "]" * 65, "levels of nesting"),
        ("a.json", '{"a":' * 65 + "1" + "}" * 65, "levels of nesting"),
    ],
    ids=["member", "gzip", "npz", "very deep", "lists", "objects"],
)
def test_a_file_past_a_limit_is_refused(convert, monkeypatch, name, content, message):
    monkeypatch.setattr(limits, "MEMBER", limits.MEMBER._replace(most=2**16))
    status, _, errors = convert(tar({name: content}))
    assert (status, message in errors) == (1, True), errors


def test_a_shard_in_remote_storage(convert):
    with tf.io.gfile.GFile("ram://tars/a.tar", "wb") as file:
        file.write(WHOLE)
    assert (convert({}, given=["ram://tars/a.tar"])[0], len(features("out"))) == (0, 4)


def test_every_kind_of_field(convert):
    described = {"score": 1, "ok": True, "id": "007", "note": None, "size": {"w": 3}, "tags": [], "odd": 5}
    objects = [{"box": [1, 2], "name": "a"}, {"box": [3, 4], "name": "b"}]
    members = {
        "d/a.json": json.dumps(described | {"objects": objects, "ragged": [[1], [2, 3]]}),
        "d/a.txt": "é\n",
        "d/a.npy": saved(np.save, np.arange(6, dtype=np.float32).reshape(2, 3)),
        "d/a.npz": saved(np.savez, x=[2**40]),
        "d/a.pyd": pickle.dumps({1}),
        "d/a.en.txt.gz": gzip.compress(b"hello"),
        "d/a.cls": "4",
        "d/a.id": "007",
        "d/b.id": "0a7",
        "d/b.json": json.dumps({"score": 0.5, "tags": ["x"], "odd": "five"}),
    }
    _, _, errors = convert(tar(members))
    first, second = features("out")
    assert first == {
        **{"json/score": [1], "json/ok": [1], "json/id": [b"007"], "json/size/w": [3], "json/tags": []},
        **{"json/odd": [b"5"], "json/ragged": [b"[[1], [2, 3]]"]},
        **{"json/objects/box": [1, 2, 3, 4], "json/objects/name": [b"a", b"b"]},
        **{"npy": [0, 1, 2, 3, 4, 5], "npy/shape": [2, 3], "npz/x": [2**40], "pyd": [members["d/a.pyd"]]},
        **{"txt": ["é\n".encode()], "en.txt": [b"hello"], "cls": [4], "id": [b"007"], "__key__": [b"d/a"]},
    }
    assert second == {
        **{"json/score": [0.5], "json/tags": [b"x"], "json/odd": [b"five"]},
        **{"id": [b"0a7"], "__key__": [b"d/b"]},
    }
    assert isinstance(first["json/score"][0], float)
    assert "3 features of mixed or uneven values" in errors


def labelled(field, *values):
    return tar(
        {
            name: content
            for n, value in enumerate(values)
            for name, content in ((f"{n}.jpg", PHOTOS[0]), (f"{n}.{field}", value))
        }
    )


@pytest.mark.parametrize(
    ("shard", "flags", "labels", "names"),
    [
        (labelled("cls", "dog", "cat\n"), (), [[1], [0]], [[b"dog"], [b"cat"]]),
        (labelled("cls", "dog"), ("--classes=c.txt",), [[2]], [[b"dog"]]),
        (labelled("cls", "1"), ("--classes=c.txt",), [[1]], [[b"cat"]]),
        (labelled("cls", "[0, 2]", "1"), (), [[0, 2], [1]], [None, None]),
        (labelled("cls", "-1"), (), [None], [None]),
        (labelled("cls", "0.5", "1"), (), [None, None], [None, None]),
        (labelled("output.cls", "3"), (), [[3]], [None]),
        (labelled("txt", "\ufeffdog\n", "cat"), ("--label_field=.TXT",), [[1], [0]], [[b"dog"], [b"cat"]]),
        (labelled("json", '{"label": 1}', '{"label": 3.0}'), (), [[1], [3]], [None, None]),
        (labelled("cls", "2", "1"), (), [[1], [0]], [[b"2"], [b"1"]]),
        (labelled("cls", "0", "-1", "1"), (), [[0], [1]], [None, None]),
        (labelled("cls", "[0, 0, 1]", "[1, 0, 0]"), (), [[2], [0]], [None, None]),
        (labelled("json", '{"label": 5}'), (), [[5]], [None]),
        (labelled("json", '{"label": 0.5}'), (), [None], [None]),
        (labelled("json", '{"label": 5, "pet": "cat"}'), ("--label_field=json.pet",), [[0]], [[b"cat"]]),
    ],
    ids=lambda value: "",
)
def test_labels(convert, shard, flags, labels, names):
    convert({"a.tar": shard, "c.txt": "ant\ncat\ndog\n"}, *flags)
    assert (column("image/class/label"), column("image/class/text")) == (labels, names)


def test_it_says_how_to_read_the_labels(convert):
    assert "num_classes=3 and is_multilabel=true" in convert(labelled("cls", "[0, 2]", "1"))[1]
    assert "give it as --label_field" in convert(labelled("txt", "dog"), "--overwrite")[2]


def test_a_split_that_lacks_a_class_takes_the_training_sets(convert):
    convert(labelled("cls", "dog", "cat"))
    convert(labelled("cls", "dog"), "--output=out/val")
    assert column("image/class/label", "out/val-*") == [[1]]


def test_which_image_is_the_photo(convert):
    tiff = saved(picture(1).save, format="TIFF")
    _, out, _ = convert(tar({"a.jpg": PHOTOS[0], "a.seg.png": "mask", "b.tif": tiff, "c.seg.png": PHOTOS[0]}))
    first, second = features("out")
    assert (first["image/encoded"], first["seg.png"], second["image/format"]) == (
        [PHOTOS[0]],
        [b"mask"],
        [b"png"],
    )
    np.testing.assert_array_equal(Image.open(io.BytesIO(*second["image/encoded"])), picture(1))
    assert "c: it has no jpg or tif" in out
    convert(
        tar({"a.jpg": "other", "a.png": PHOTOS[0]}), "--image_field=png", "--short_side=24", "--overwrite"
    )
    assert (column("image/height"), column("jpg")) == ([[24]], [[b"other"]])


def test_what_is_left_out_is_named(convert):
    bad = {"1.jpg": PHOTOS[1][:400], "2.json": "{", "README": "Hello", "4.jpg": PHOTOS[0]}
    _, out, _ = convert(tar(sorted((samples(0, 1, 2, 3) | bad).items())), "--max_left_out=1")
    for cause in (
        "1: .*cut short",
        "2: its json can't be read",
        "README: it has no extension",
        "4: it has no label",
    ):
        assert re.search(f"Left out: .*a.tar: {cause}", out), cause
    assert column("__key__") == [[b"0"], [b"3"]]


@pytest.mark.parametrize(
    ("shard", "flags", "message"),
    [
        (WHOLE[:2000], (), "cut short"),
        (WHOLE[:THIRD_HEADER], (), "no end mark"),
        (WHOLE[: THIRD_HEADER + 100], (), "no end mark"),
        (WHOLE[:THIRD_HEADER] + b"?" + WHOLE[THIRD_HEADER + 1 :], (), "a bad header"),
        (gzip.compress(WHOLE)[:-4], (), "cut short"),
        (b"", (), "cut short"),
        (tar({}), (), "holds no sample"),
        (b"version https://git-lfs.github.com/spec/v1\n", (), "git lfs pull"),
        (b'{"a": 1}\n{"a": 2}\n', (), "convert jsonl"),
        (
            tar(sorted(samples(0, 1).items(), key=lambda pair: pair[0][2:])),
            (),
            "not next to each other.*--sort=name",
        ),
        (tar({f"cat.{n}.flac": "x" for n in range(4)}), (), "such as .0.flac.*no dot"),
        (tar([("a.txt", "1"), ("a.txt", "2")]), (), "a.txt twice"),
        (tar({"a.jpg": PHOTOS[0], "a.png": PHOTOS[0]}), (), "--image_field=jpg"),
        (WHOLE, ("--image_field=jpeg",), "Did you mean 'jpg'"),
        (WHOLE, ("--label_field=kind",), "kind is missing.*--label_field"),
        (WHOLE, ("--classes=c.txt",), "'2' is not in the class list"),
        (labelled("cls", "cow"), ("--classes=c.txt",), "'cow' is not in the class list"),
        (WHOLE, ("--input=b-{0..1}.tar",), "b-0.tar"),
        (WHOLE, ("--input=b-{0..999999999}.tar",), "more than 99,999 shards"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, convert, shard, flags, message):
    status, _, errors = convert({"a.tar": shard, "c.txt": "cat\ndog\n"}, *flags)
    assert (status, bool(re.search(message, errors))) == (1, True), errors
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("flag", ["--quality=50", "--label_field=txt"])
def test_flags_for_images_need_images(convert, flag):
    status, _, errors = convert(A, flag)
    assert (status, "is for images" in errors) == (2, True)
