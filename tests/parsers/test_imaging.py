"""`native=True`, `cache="decoded"` and `reduce_jpeg`: other ways for the image parsers to the same pixels."""

import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs import pipeline
from official_inputs.input_fn import pipeline_of
from official_inputs.ops import decoding, fitting, native
from official_inputs.ops.imaging import Imaging, cached_bytes
from official_inputs.ops.randaugment import OPERATIONS
from official_inputs.parsing import decoded_cache
from official_inputs.parsing.parser import Stage
from official_inputs.saving import archive
from tests.scenes import scene_record
from tests.support import (
    batches,
    encode,
    image_record,
    joined,
    native_ops_in,
    picture,
    steps,
    write_pictures,
    write_records,
)

JITTER = {"output_size": [64, 96], "aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 2.0}
# Called eagerly, it traces each operation anew. One that moves pixels and one that changes them will do.
RANDAUGMENT = {"type": "randaug", "randaug": {"exclude_ops": sorted(OPERATIONS.keys() - {"Rotate", "Color"})}}


def assert_same_bytes(found, expected):
    def described(batch):
        return tf.nest.map_structure(
            lambda x: (x.dtype, x.shape, x.tobytes()), tf.nest.map_structure(np.asarray, batch)
        )

    assert described(found) == described(expected)


def parse(name, params, mode, record, seed=0, **extras):
    each = Stage(oi.make_parser(name, params, mode).each)
    return each(
        tf.constant(record),
        seed=tf.constant([seed, 1], tf.int64),
        record_id=tf.constant(0, tf.int64),
        **extras,
    )


@pytest.mark.parametrize(
    ("name", "mode", "params"),
    [
        ("classification", "train", {"output_size": [20, 30]}),
        (
            "classification",
            "train",
            {"output_size": 20, "dtype": "uint8", "random_erasing": {"probability": 1}},
        ),
        (
            "classification",
            "train",
            {"output_size": 20, "dtype": "bfloat16", "random_erasing": {"probability": 1}},
        ),
        ("classification", "train", {"output_size": 20, "color_jitter": 0.4, "aug_type": RANDAUGMENT}),
        ("classification", "eval", {"num_channels": 1, "rescale": 1 / 255, "data_format": "channels_first"}),
        ("classification", "predict", {"dtype": "float16", "aug_crop": False}),
        ("detection", "train", JITTER | {"include_mask": True, "dtype": "uint8"}),
        ("detection", "predict_with_gt", {"output_size": 50, "keep_aspect_ratio": False}),
        ("retinanet", "train", JITTER | {"dtype": "bfloat16"}),
        ("maskrcnn", "predict", {"output_size": 100}),
    ],
)
def test_each_parser_gives_the_same_bytes_on_the_kernel(monkeypatch, name, mode, params):
    calls, by_kernel = [], fitting._by_kernel
    monkeypatch.setattr(fitting, "_by_kernel", lambda *given: calls.append(given) or by_kernel(*given))
    for seed in range(4):
        record = scene_record(seed, encoded=encode(picture(seed, 90, 120)), class__label=1)
        expected = parse(name, params, mode, record, seed)
        assert not calls
        assert_same_bytes(parse(name, params, mode, record, seed, oi_imaging=Imaging(native=True)), expected)
        assert calls
        calls.clear()


def test_bicubic_resizing_falls_to_the_plain_ops():
    given = "classification", {"tf_resize_method": "bicubic"}, "eval", image_record(encode(picture(0)))
    assert_same_bytes(parse(*given, oi_imaging=Imaging(native=True)), parse(*given))


@pytest.mark.grappler
def test_native_batches_are_the_plain_ones_and_stay_so_while_they_are_held(tmp_path):
    photos = [image_record(encode(picture(n)), n) for n in range(13)]
    files = write_records(tmp_path / "a", [*photos[:5], image_record(b"no image"), *photos[5:]])
    parser = oi.make_parser("classification", {"output_size": 80}, "train").then(
        each=lambda image, label: {"image": image, "ragged": tf.ragged.range([label]), "none": None}
    )
    plain = oi.InputFn(files, parser.then(batch=lambda x: x["image"]), "train", 4, epochs=9, on_error="skip")
    datasets = plain(), plain.replace(native=True)()
    assert not native_ops_in(datasets[0])
    assert native_ops_in(datasets[1]) >= {"Fit", "NewBatch", "PutRow"}
    assert datasets[0].element_spec == datasets[1].element_spec
    assert_same_bytes(list(datasets[1]), list(datasets[0]))


def test_a_bad_image_is_named_on_the_kernel(tmp_path):
    files = write_records(tmp_path / "a", [image_record(encode(picture(0))), image_record(b"no image")])
    with pytest.raises(
        tf.errors.OpError, match="(?s)/a, record 1: the parser fails|is no JPEG.*/a, record 1"
    ):
        batches(oi.InputFn(files, "classification", "eval", 4, native=True, remainder="pad")())


def test_a_saved_pipeline_is_plain_and_can_cache_decoded_images(tmp_path):
    files, options = write_pictures(tmp_path / "a", 4), {"params": {"output_size": 80}, "cache": "decoded"}
    fn = oi.InputFn(files, "classification", "train", 4, native=True, **options)
    oi.save(fn, tmp_path / "saved")
    loaded = oi.load(tmp_path / "saved")
    assert archive.unpack(str(tmp_path / "saved"), str(tmp_path / "unpacked"))["added_ops"] == []
    assert_same_bytes(batches(loaded(), 3), batches(fn(), 3))


def test_with_no_kernel_it_warns_once_and_gives_the_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "library", native.library.__wrapped__)
    monkeypatch.setattr(native, "_LIBRARY", "official_inputs.ops.native._never_built")
    monkeypatch.setattr(pipeline, "kernel_problem", fitting.kernel_problem.__wrapped__)
    monkeypatch.setattr(pipeline, "_has_kernel", functools.cache(pipeline._has_kernel.__wrapped__))
    fn = oi.InputFn(write_pictures(tmp_path / "a", 4), "classification", "eval", 4, native=True)
    with pytest.warns(UserWarning, match="not built. Install a C compiler") as caught:
        _, dataset = fn(), fn()
    assert len(caught) == 1
    assert batches(dataset)[0][1].tolist() == [0, 1, 2, 3]


def write_pngs(path, numbers):
    """Cropping these while decoding changes no pixel."""
    return write_records(path, (image_record(encode(picture(n, 30 + n, 40), "PNG"), n) for n in numbers))


def sorted_rows(step):
    images, labels = joined(step)
    return sorted(zip(labels, map(np.ndarray.tobytes, images), strict=True))


def test_a_decoded_cache_changes_no_step_on_any_host_or_after_a_resume(tmp_path):
    mix = oi.Mix([(write_pngs(tmp_path / "a", range(5)), 2), (write_pngs(tmp_path / "b", range(5, 8)), 1)])
    fn = oi.InputFn(mix, "classification", "train", 4, params={"output_size": 16})
    expected = list(map(sorted_rows, steps(fn, limit=9)))
    assert len({image for step in expected for _, image in step}) == 36  # Augmented afresh.
    cached = fn.replace(cache="decoded", native=True, start_step=2)
    assert list(map(sorted_rows, steps(cached, hosts=2, limit=7))) == expected[2:]


@pytest.mark.grappler
def test_a_later_evaluation_decodes_nothing_and_skips_the_same(tmp_path):
    records = [scene_record(1), scene_record(2, encoded=b"no image"), scene_record(3)]
    files = write_records(tmp_path / "data/a", records)
    fn = oi.InputFn(
        files, "detection", "eval", 2, params={"output_size": 32}, on_error="skip", cache="decoded"
    )
    dataset = fn()
    first = batches(dataset)
    assert [labels["source_id"].tolist() for _, labels in first] == [[101], [103]]
    cache = pipeline_of(fn).reader.cached(("parsing", False), None).stacker.imaging.cache
    assert cached_bytes(cache) == 2 * 90 * 120 * 3

    shutil.rmtree(tmp_path / "data")
    white = tf.raw_ops.OptionalFromValue(components=[np.full([90, 120, 3], 255, np.uint8)])
    tf.raw_ops.LookupTableInsertV2(table_handle=cache, keys=tf.constant(2, tf.int64), values=white)
    second = batches(fn())
    assert_same_bytes(second[0], first[0])
    assert second[1][0][0, :24].min() > 2


def test_a_decoded_cache_that_cannot_work_is_refused_at_once(tmp_path, monkeypatch):
    files = write_records(tmp_path / "a", [image_record(encode(picture(0, 1000, 1000)))] * 100)
    make = functools.partial(oi.InputFn, mode="train", global_batch_size=2, cache="decoded")
    monkeypatch.setattr(decoded_cache, "memory_bytes", lambda: 2e8)
    with pytest.raises(ValueError, match="about 0.3 GB for 100 images.* 0.2 GB. Shrink.*--short_side"):
        make(files, "classification")
    assert make(files, "classification", num_examples=2).num_examples == 2
    with pytest.raises(ValueError, match="needs a built-in image parser"):
        make(files, tf.strings.length)
    with pytest.raises(ValueError, match="a Stream lacks"):
        make(oi.Stream(files), "classification")
    with pytest.raises(ValueError, match="reduce_jpeg would be ignored"):
        make(files, "classification", params={"reduce_jpeg": True})
    with pytest.raises(ValueError, match="cache='Decoded' must be True or False, or 'decoded'"):
        make(files, "classification", cache="Decoded")


@pytest.mark.parametrize(("needed", "ratio"), [(201, 1), (200, 2), (101, 2), (100, 4), (50, 8), (1, 8)])
def test_a_jpeg_is_reduced_as_far_as_the_output_allows(needed, ratio):
    encoded = encode(picture(0, 401, 643), quality=95)
    image = decoding.decode_image(tf.constant(encoded), 3, needed=lambda _: tf.constant([needed, 1]))
    expected = picture(0, 401, 643).reduce(ratio)
    assert image.shape == (expected.height, expected.width, 3)
    assert np.abs(np.int32(image) - np.int32(expected)).mean() < 4


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("classification", {"output_size": 24}),
        ("classification", {"output_size": 24, "num_channels": 1}),
        ("detection", JITTER),
    ],
)
def test_reducing_keeps_the_crop_and_the_boxes(name, params):
    for seed, image_format in enumerate(["JPEG"] * 5 + ["PNG"]):
        image = picture(seed, 601 + seed, 799).convert("CMYK" if seed == 1 else "RGB")
        record = scene_record(seed, encoded=encode(image, image_format), class__label=1)
        (whole, labels), (reduced, same) = (
            parse(name, params | {"dtype": "uint8", "reduce_jpeg": each}, "train", record, seed)
            for each in (False, True)
        )
        assert_same_bytes(same, labels)
        difference = np.abs(np.int32(whole) - np.int32(reduced)).mean()
        assert 0 < difference < 4 if image_format == "JPEG" else difference == 0
