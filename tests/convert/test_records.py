import hashlib
import io
import os

import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders.tf_example_decoder import TfExampleDecoder
from PIL import Image, JpegImagePlugin

import official_inputs as oi
from official_inputs.info.data_info import info_at, info_text
from tests.cli.support import run_here
from tests.support import encode, example, image_record, numbered, picture, write_numbered, write_records

PHOTO = picture(0, 96, 128)
JPEG = encode(PHOTO, quality=95, progressive=True)
MASK = np.zeros((96, 128), np.uint8)
MASK[24:48, 32:96] = 1


@pytest.fixture
def convert(tmp_path, capsys):
    def run(records, *flags, source="in", output="out/train"):
        if records is not None:
            write_records(tmp_path / "in/a", records)
        places = f"--input={tmp_path}/{source}", f"--output={tmp_path}/{output}"
        return run_here(capsys, "convert", "records", *places, *flags)

    return run


def values(record):
    features = tf.train.Example.FromString(record).features.feature
    return {key: list(getattr(each, each.WhichOneof("kind")).value) for key, each in features.items()}


def results(tmp_path):
    return list(oi.TFRecords(tmp_path / "out"))


def pixels(encoded):
    return np.asarray(Image.open(io.BytesIO(encoded)), int)


def test_any_records_are_resharded_and_decompressed(tmp_path, convert):
    write_numbered(tmp_path / "in", [5, 0, 6], "GZIP")
    out = convert(None, "--num_shards=2")[1]
    paths = sorted(map(str, (tmp_path / "out").glob("*.tfrecord")))
    assert list(tf.data.TFRecordDataset(paths).as_numpy_iterator()) == list(map(numbered, range(11)))
    assert "B in 3 files\n" in out
    assert f"After:  {sum(map(os.path.getsize, paths))}B in 2 files" in out


def test_images_shrink_and_never_grow(tmp_path, convert):
    exif = Image.Exif()
    exif[0x0112] = 6
    images = [JPEG, encode(PHOTO, exif=exif, quality=95), encode(PHOTO.convert("RGBA"), "PNG")]
    images += [encode(PHOTO.convert("CMYK"), quality=95), encode(PHOTO.convert("L"))]
    facts = {"image__height": 96, "image__width": 128, "image__format": b"png", "image__channels": 4}
    records = [example(image__encoded=each, image__class__label=3, note=[1.5], **facts) for each in images]
    small = image_record(encode(picture(0, 40, 900), "PNG"))
    assert "6 records" in (out := convert([*records, small], "--short_side=48")[1])
    assert "Encoded anew: 5 images" in out
    assert "annotation file" not in out
    *shrunk, last = results(tmp_path)
    assert last == small
    for found in map(values, shrunk):
        image = Image.open(io.BytesIO(found["image/encoded"][0]))
        assert (image.format, image.size, "progressive" in image.info) == ("JPEG", (64, 48), False)
        assert not image.getexif()
        assert JpegImagePlugin.get_sampling(image) == (2 if image.mode == "RGB" else -1)
        assert np.abs(np.asarray(image, int) - PHOTO.convert(image.mode).reduce(2)).mean() < 5
        assert [found[key] for key in ("image/height", "image/width", "note")] == [[48], [64], [1.5]]
    assert [values(shrunk[2])[key] for key in ("image/format", "image/channels")] == [[b"jpeg"], [3]]
    assert image.mode == "L"
    image, label = oi.make_parser("classification", {}, oi.Mode.EVAL).each(shrunk[0])
    assert (image.shape, int(label)) == ((224, 224, 3), 3)


def test_quality_alone_keeps_the_size(tmp_path, convert):
    convert([image_record(JPEG)], "--quality=30")
    image = Image.open(io.BytesIO(values(results(tmp_path)[0])["image/encoded"][0]))
    assert image.size == PHOTO.size
    assert image.quantization == Image.open(io.BytesIO(encode(PHOTO, quality=30))).quantization


def test_model_garden_finds_boxes_masks_and_areas_in_agreement(tmp_path, convert):
    edges = {"ymin": 0.25, "xmin": 0.25, "ymax": 0.5, "xmax": 0.75}
    record = example(
        image__encoded=JPEG,
        image__source_id=b"7",
        image__height=96,
        image__width=128,
        image__key__sha256=hashlib.sha256(JPEG).hexdigest().encode(),
        image__object__class__label=1,
        image__object__area=float(MASK.sum()),
        image__object__mask=encode(Image.fromarray(MASK), "PNG"),
        **{f"image__object__bbox__{edge}": value for edge, value in edges.items()},
    )
    assert "A COCO annotation file for the old sizes doesn't fit" in convert([record], "--short_side=24")[1]
    (result,) = results(tmp_path)
    found = TfExampleDecoder(include_mask=True).decode(result)
    (mask,), (box,), (area,) = (
        found[f"groundtruth_{key}"].numpy() for key in ("instance_masks", "boxes", "area")
    )
    assert found["image"].shape[:2] == mask.shape == (found["height"], found["width"]) == (24, 32)
    assert (box * [24, 32, 24, 32]).tolist() == [6, 8, 12, 24]
    assert mask[6:12, 8:24].sum() == mask.sum() == area == 96
    stored = values(result)
    assert stored["image/key/sha256"] == [hashlib.sha256(stored["image/encoded"][0]).hexdigest().encode()]


def test_other_layouts_of_areas_and_masks(tmp_path, convert):
    ids = Image.fromarray(MASK * 200)
    ids.putpalette(list(range(256)) * 3)
    other_size = encode(Image.fromarray(MASK[:28, :28]), "PNG")
    record = example(
        image=JPEG,
        height=96,
        width=5,
        area=80.0,
        objects__bbox=[0.0, 0.0, 1.0, 1.0],
        objects__area=[1600, 2, -1],
        objects__mask=[b"", other_size],
        segmentation=encode(ids, "PNG"),
        depth=encode(Image.fromarray(MASK * np.uint16(40000)), "PNG"),
        numerical__mask=[*MASK.ravel().astype(float).tolist()] * 2,
        nothing=[],
    )
    convert([record], "--short_side=24")
    found, small = values(results(tmp_path)[0]), MASK[::4, ::4].astype(int)
    assert found.keys() == values(record).keys()
    assert [found[key] for key in ("height", "width", "objects/area", "nothing")] == [
        [24],
        [5],
        [100, 1, -1],
        [],
    ]
    assert found["area"] == [80]
    assert found["objects/mask"] == [b"", other_size]
    np.testing.assert_array_equal(pixels(found["segmentation"][0]), small * 200)
    np.testing.assert_array_equal(pixels(found["depth"][0]), small * 40000)
    assert found["numerical/mask"] == small.ravel().tolist() * 2


def test_what_cannot_shrink_rightly_is_copied_and_named(tmp_path, convert):
    deep = tf.io.encode_png(tf.zeros([96, 128, 3], tf.uint16)).numpy()
    causes = {
        image_record(encode(PHOTO)[:-300]): "image/encoded: it is damaged or cut short",
        example(image__encoded=JPEG, image__object__bbox__xmax=90.0): "image/object/bbox/xmax is in pixels",
        example(image__encoded=JPEG, flow=deep): "flow: it has several channels of 16 bits",
        example(label=1): "it holds 0 images",
        b"\xff": "it is no tf.train.Example",
    }
    out = convert([image_record(JPEG), *causes], "--short_side=24")[1]
    for number, cause in enumerate(causes.values(), 1):
        assert f"in/a, record {number}: {cause}" in out
    assert results(tmp_path)[1:] == list(causes)


def test_the_class_list_comes_along_and_the_input_is_safe(tmp_path, convert):
    write_records(tmp_path / "out/a-00000-of-00001.tfrecord", [image_record(JPEG)])
    (tmp_path / "out/a_classes.txt").write_text("cat\n")
    assert (
        "it is read, and would be replaced"
        in convert(None, "--overwrite", source="out/a-*", output="out/a")[2]
    )
    assert "names the new files too" in convert(None, source="out/a-*", output="out/a-small")[1]
    assert (tmp_path / "out/a-small_classes.txt").read_text() == "cat\n"


def test_the_info_comes_along_and_sets_of_other_classes_are_not_merged(tmp_path, convert):
    plan = {"format": "images", "given": {"bits": 12}, "options": {"bits": 12}}
    for name, classes in (("a", "cat\ndog\n"), ("b", "dog\n")):
        write_records(tmp_path / f"in/{name}-00000-of-00001.tfrecord", [image_record(JPEG)])
        (tmp_path / f"in/{name}_classes.txt").write_text(classes)
    (tmp_path / "in/a_info.json").write_text(info_text(["_classes.txt"], plan, is_shuffled=True))
    assert "b_classes.txt differ" in convert(None)[2]
    convert(None, "--short_side=24", source="in/a-*")
    info = info_at(f"{tmp_path}/out/train")
    assert (info.class_names, info.bits, info.is_shuffled) == ({0: "cat", 1: "dog"}, 12, True)
    assert info.plan["given"] == {"bits": 12, "short_side": 24}


MISTAKES = {
    "hold no record": [],
    "are not tf.train.Examples": [b"\xff"],
    "They have: photo": [example(photo=JPEG)],
    "No image could be written anew": [image_record(bytes(100))],
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(tmp_path, convert, message):
    status, _, err = convert(MISTAKES[message], "--short_side=24")
    assert (status, message in err) == (1, True), err
    assert not list(tmp_path.glob("out/*"))


def test_an_image_that_uses_few_of_16_bits_is_not_made_black_for_good(tmp_path, convert):
    dark = image_record(encode(Image.fromarray(np.asarray(PHOTO.convert("L"), np.uint16) << 4), "PNG"))
    out = convert([dark, image_record(JPEG)], "--short_side=48")[1]
    assert "record 0: image/encoded: it uses only 12 of its 16 bits" in out
    assert results(tmp_path)[0] == dark
