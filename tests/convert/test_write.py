"""`oi.write`, read back with TensorFlow's own classes."""

import io
import os
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import official_inputs as oi
from official_inputs.prepare import writer, writing
from tests.convert.support import features, records
from tests.support import encode, picture


def written(tmp_path, examples):
    return features(oi.write(examples, tmp_path / "train"))


def sizes(paths):
    return [len(records(path)) for path in paths]


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (-(2**63), "int64", [-(2**63)]),
        (True, "int64", [1]),
        (np.uint8(200), "int64", [200]),
        (np.bool_(True), "int64", [1]),
        (0.1, "float", [float(np.float32(0.1))]),
        (np.float16(0.5), "float", [0.5]),
        (-np.inf, "float", [-np.inf]),
        ("zwölf ", "bytes", [b"zw\xc3\xb6lf "]),
        (os.fsdecode(b"\xe9.jpg"), "bytes", [b"\xe9.jpg"]),
        (bytearray(b"\0\xff"), "bytes", [b"\0\xff"]),
        ([1, 2.5], "float", [1, 2.5]),
        ((2**63 - 1, False), "int64", [2**63 - 1, 0]),
        (range(3), "int64", [0, 1, 2]),
        (["a", b"\0"], "bytes", [b"a", b"\0"]),
        ([[1, 2], [3, 4]], "int64", [1, 2, 3, 4]),
        ([np.array([1, 2]), np.array([3, 4.5])], "float", [1, 2, 3, 4.5]),
        (np.arange(6).reshape(2, 3).T, "int64", [0, 3, 1, 4, 2, 5]),
        (np.array(7, np.uint64), "int64", [7]),
        (np.array([True, False]), "int64", [1, 0]),
        (np.array(["é", ""]), "bytes", [b"\xc3\xa9", b""]),
        (np.zeros((0, 4), np.float32), "float", []),
        (np.array([], "S"), "bytes", []),
        (lambda: tf.constant([b"a", b"b"]), "bytes", [b"a", b"b"]),
        (lambda: tf.constant([[1.5]], tf.bfloat16), "float", [1.5]),
    ],
)
def test_a_value_has_the_bytes_that_tensorflow_gives_it(tmp_path, value, kind, stored):
    expected = tf.train.Example()
    values = getattr(expected.features.feature["x"], f"{kind}_list")
    values.SetInParent()
    values.value.extend(stored)
    paths = oi.write([{"x": value() if callable(value) else value}], tmp_path / "train")
    assert records(paths) == [expected.SerializeToString()]


def test_dicts_nest_and_later_examples_take_the_kind_of_earlier_ones(tmp_path):
    examples = [{"a": {"b": 0.5, "c": None}, "d": ["x"]}, {"a/b": 2, "d": []}]
    assert written(tmp_path, examples) == [{"a/b": [0.5], "d": [b"x"]}, {"a/b": [2], "d": []}]
    second = tf.train.Example.FromString(records(tmp_path)[1]).features.feature
    assert [second[key].WhichOneof("kind") for key in ("a/b", "d")] == ["float_list", "bytes_list"]


def test_batches_of_any_size_give_the_same_records(tmp_path, monkeypatch):
    examples = [{"a": [0.5] * n, "b": None if n % 3 else str(n), f"c{n % 4}": n} for n in range(1, 20)] + [{}]
    expected = [
        {
            key: np.ravel(value.encode() if key == "b" else value).tolist()
            for key, value in each.items()
            if value
        }
        for each in examples
    ]
    assert written(tmp_path, examples) == expected
    monkeypatch.setattr(writing, "_BATCH_BYTES", 100)
    assert features(oi.write(examples, tmp_path / "small")) == expected


@pytest.mark.parametrize("batch_bytes", [1, 2**22])
@pytest.mark.parametrize("numbers", [1.7e9 + np.arange(100) / 4, 48.137 + np.arange(100) / 1e7])
def test_floats_that_float32_makes_equal_are_refused(tmp_path, monkeypatch, numbers, batch_bytes):
    monkeypatch.setattr(writing, "_BATCH_BYTES", batch_bytes)
    for examples in ([{"x": float(each)} for each in numbers], [{"x": numbers}]):
        with pytest.raises(ValueError, match=f"Key 'x': float32 would make {numbers[0]} and"):
            oi.write(examples, tmp_path / "train")
    assert not list(tmp_path.iterdir())
    assert written(tmp_path, [{"x": np.float32(numbers)}]) == [{"x": np.float32(numbers).tolist()}]


def turned_photo(endian=">"):
    exif = Image.Exif()
    exif.endian, exif[0x0112] = endian, 6
    return encode(picture(0), exif=exif, quality=95)


def test_turned_and_transparent_images_have_the_pixels_of_serving(tmp_path):
    clear = picture(0).convert("RGBA")
    clear.paste((0, 0, 0, 0), (0, 0, 30, 48))
    files = [turned_photo(), turned_photo("<"), encode(clear, "PNG"), encode(picture(1))]
    paths = oi.write([{"image": each, "label": 0, "image/width": 64} for each in files], tmp_path / "train")
    fn = oi.InputFn(paths, "classification", "predict", 4, params={"output_size": [32, 32]})
    np.testing.assert_allclose(next(iter(fn())), fn.preprocess(files), atol=0.05)
    assert [each["image/width"] for each in features(paths)] == [[48], [48], [64], [64]]
    assert features(paths)[3]["image"] == files[3:]


def test_a_turned_photo_with_boxes_is_refused_and_both_ways_out_work(tmp_path):
    photo, box = Image.open(io.BytesIO(turned_photo())), {"image/object/bbox/xmin": 0.5}
    with pytest.raises(ValueError, match="Example 0, key 'image/encoded': EXIF data turns the photo"):
        oi.write([{"image/encoded": photo} | box], tmp_path / "train")
    ways = [{"image/encoded": each} | box for each in (ImageOps.exif_transpose(photo), photo.copy())]
    stored = [tf.io.decode_image(each["image/encoded"][0]).shape[:2] for each in written(tmp_path, ways)]
    assert stored == [(64, 48), (48, 64)]


def test_an_array_that_a_generator_reuses_is_stored_as_it_was(tmp_path):
    def examples(shared):
        for shared["x"][0] in range(3):
            yield shared

    assert written(tmp_path, examples({"x": np.zeros(1, int)})) == [{"x": [n]} for n in range(3)]


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16", "CMYK"])
def test_an_image_keeps_its_pixels(tmp_path, mode):
    image = picture(0).convert("L" if mode == "I;16" else "RGB").convert(mode)
    (example,) = written(tmp_path, [{"image": image}])
    expected = image.convert("RGB") if mode == "CMYK" else image
    np.testing.assert_array_equal(Image.open(io.BytesIO(example["image"][0])), expected)


def test_a_jpeg_keeps_its_bytes_unless_it_was_changed(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(jpeg := encode(picture(0)))
    loaded, changed = Image.open(path), Image.open(path)
    loaded.load()
    changed.putpixel((0, 0), (1, 2, 3))
    (example,) = written(tmp_path, [{"image": [Image.open(io.BytesIO(jpeg)), loaded, changed]}])
    assert example["image"][:2] == [jpeg, jpeg]
    np.testing.assert_array_equal(tf.io.decode_png(example["image"][2]), changed)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({1}, "it is {1}, of the type set"),
        (pathlib.PurePosixPath("a.jpg"), "it is PurePosixPath('a.jpg')"),
        (2**63, "9223372036854775808 is too large for int64"),
        (np.array([2**63], np.uint64), "9223372036854775808 is too large for int64"),
        ([np.nan, 1e39], "1e+39 is too large for float32"),
        (np.array([-1e39]), "-1e+39 is too large for float32"),
        ([np.float32(1), 10**400], "int too large to convert to float"),
        ([1, "a"], "its list mixes numbers with text"),
        ([1, None], "its list holds None"),
        ([{"a": 1}], "its list holds a dict"),
        ([[1], [2, 3]], "its lists have different lengths"),
        ([[[1], [2, 3]], [[4], [5]]], "its lists have different lengths"),
        (np.array([1j]), "it has the dtype complex128"),
        (np.datetime64("2020"), "it has the dtype datetime64"),
        (np.ma.masked_equal([1, 2], 1), "it is a masked array"),
        (Image.new("F", (1, 1)), "no image file holds pixels of the mode F"),
        (Image.open(io.BytesIO(encode(picture(0))[:-200])), "the image is damaged"),
        (0.5, "it holds floats, but earlier examples have whole numbers"),
        ("1", "it holds text or bytes, but earlier examples have whole numbers"),
    ],
)
def test_what_cannot_be_written_is_named_and_the_earlier_set_stays(tmp_path, value, message):
    (earlier,) = oi.write([{"old": 1}], tmp_path / "train")
    with pytest.raises(ValueError, match=re.escape(f"Example 1, key 'a/x': {message}")):
        oi.write([{"a/x": 1}, {"a": {"x": value}}], tmp_path / "train", num_shards=2, overwrite=True)
    assert (list(map(str, tmp_path.iterdir())), features(earlier)) == ([earlier], [{"old": [1]}])


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([{"x": 1}, (1, 2)], {}, "Example 1 is of the type tuple"),
        ([b"x"], {}, "Example 0 is of the type bytes"),
        ([{3: 1}], {}, "Example 0, key 3: a key has to be a string"),
        ([{"a/b": 1, "a": {"b": 2}}], {}, "key 'a/b': it is there twice"),
        ({"x": [1, 2]}, {}, "examples is one dict"),
        (picture, {}, "If it is a generator function, call it"),
        (iter([]), {}, "examples is empty"),
        ([], {"num_shards": 2}, "examples is empty"),
        ([{"x": 1}], {"num_shards": 0}, "num_shards=0 must be"),
        ([{"x": 1}], {"num_shards": 100_000}, "must be at most 99,999"),
        (
            [{"x": 1}],
            {"prefix": "data/"},
            "prefix='data/' is a folder. Add a name, as in prefix='data/train'",
        ),
        ([{"x": 1}], {"prefix": None}, "prefix=None must be"),
    ],
)
def test_wrong_arguments(tmp_path, examples, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        oi.write(examples, **{"prefix": tmp_path / "train"} | options)
    assert not list(tmp_path.iterdir())


def test_an_error_of_the_generator_gets_out_as_it_is(tmp_path):
    with pytest.raises(ValueError, match=r"^invalid literal"):
        oi.write(({"x": int(text)} for text in "1x"), tmp_path / "train")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize(
    ("count", "num_shards", "expected"),
    [(10, 4, [3, 3, 2, 2]), (10, 1, [10]), (2, 5, [1, 1]), (4, None, [4]), (10, None, [4, 3, 3])],
)
def test_shards_are_even_and_in_order(tmp_path, monkeypatch, form, count, num_shards, expected):
    monkeypatch.setattr(writer, "_SHARD_BYTES", 56)  # Four of these records.
    paths = oi.write(form([{"x": n} for n in range(count)]), tmp_path / "train", num_shards=num_shards)
    assert sizes(paths) == expected
    assert features(paths) == [{"x": [n]} for n in range(count)]
    assert paths == sorted(map(str, tmp_path.iterdir()))


def test_remote_storage_gets_even_shards_and_no_hidden_files():
    # The fake bucket takes no uploads.
    paths = oi.write(({"x": n} for n in range(5)), "ram://written/train", num_shards=3)
    assert (sizes(paths), len(tf.io.gfile.listdir("ram://written"))) == ([2, 2, 1], 3)


def test_only_overwrite_replaces_a_set(tmp_path):
    prefix = tmp_path / "train"
    assert sizes(oi.write(({"x": n} for n in range(5)), prefix, num_shards=3)) == [2, 2, 1]
    with pytest.raises(ValueError, match="Pass overwrite=True to replace it, or choose another prefix"):
        oi.write([{"x": 9}], prefix)
    oi.write([{"x": 9}], prefix, overwrite=True)
    assert features(f"{prefix}-*") == [{"x": [9]}]


@pytest.mark.parametrize("form", ['tiff:Orientation="6"', "<tiff:Orientation>6</tiff:Orientation>"])
def test_a_photo_that_only_xmp_data_turns_is_stored_as_pillow_shows_it(tmp_path, form):
    photo = encode(picture(0), xmp=form.encode())
    (record,) = oi.TFRecords(oi.write([{"image": photo}], tmp_path / "a"))
    (stored,) = tf.train.Example.FromString(record).features.feature["image"].bytes_list.value
    shown = ImageOps.exif_transpose(Image.open(io.BytesIO(photo)))
    assert Image.open(io.BytesIO(stored)).size == shown.size == (48, 64)
