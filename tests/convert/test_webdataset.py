import gzip
import io
import json
import pickle
import re
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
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


def test_a_folder_of_several_splits_is_refused(convert):
    status, _, errors = convert({"s/train-00.tar": WHOLE, "s/val-00.tar": WHOLE}, given=["s"])
    assert (status, "--input='s/train-*.tar'" in errors) == (1, True)


@pytest.mark.parametrize("name", ["s/{}-00.tar", "{}/00.tar"])
def test_a_pattern_of_several_splits_is_warned_of(convert, name):
    files = {name.format(split): tar({"a.txt": "x"}) for split in ("train", "val")}
    assert "different splits" in convert(files, given=[name.format("*")])[2]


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
        (labelled("json", '{"label": 1}', '{"label": 2.0}'), (), [[1], [2]], [None, None]),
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


def test_a_split_that_lacks_a_class_is_warned_of(convert):
    convert(labelled("cls", "dog", "cat"))
    assert "'dog' is 1 there and 0 here" in convert(labelled("cls", "dog"), "--output=out/val")[2]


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
    _, out, _ = convert(tar(sorted((samples(0, 1, 2, 3) | bad).items())))
    for cause in (
        "1: .*cut short",
        "2: its json can't be read",
        "README: it has no extension",
        "4: it has no cls",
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
        (WHOLE, ("--classes=c.txt",), "label 2, and --classes names only 0 to 1"),
        (labelled("cls", "cow"), ("--classes=c.txt",), "'cow', which --classes lacks"),
        (WHOLE, ("--input=b-{0..1}.tar",), "b-0.tar"),
        (tar({"a.txt": "x"}), ("--quality=50",), "are for images"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, convert, shard, flags, message):
    status, _, errors = convert({"a.tar": shard, "c.txt": "cat\ndog\n"}, *flags)
    assert (status, bool(re.search(message, errors))) == (1, True), errors
    assert not list(tmp_path.glob("out/*"))
