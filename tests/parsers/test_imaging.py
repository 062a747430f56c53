"""The kernel and `reduce_jpeg`: other ways for the image parsers to the same pixels."""

import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.ops import batch_fitting, decoding
from official_inputs.ops.graphs import serialized
from official_inputs.ops.randaugment import OPERATIONS
from official_inputs.parsing.built_in import Context
from tests.scenes import scene_record
from tests.support import (
    assert_same_bytes,
    batches,
    callbacks_in,
    encode,
    image_record,
    picture,
    write_pictures,
    write_records,
)

JITTER = {"output_size": [64, 96], "aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 2.0}
# Called eagerly, it traces each operation anew. One that moves pixels and one that changes them will do.
RANDAUGMENT = {"type": "randaug", "randaug": {"exclude_ops": sorted(OPERATIONS.keys() - {"Rotate", "Color"})}}


def parse(name, params, mode, record, seed=0, *, native=False):
    each = oi.make_parser(name, params, mode).each
    return each(tf.constant(record), tf.constant([seed, 1], tf.int64), context=Context(native))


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
    assert batch_fitting.has_kernel()
    calls, by_kernel = [], batch_fitting._by_kernel
    monkeypatch.setattr(batch_fitting, "_by_kernel", lambda *given: calls.append(given) or by_kernel(*given))
    for seed in range(4):
        record = scene_record(seed, encoded=encode(picture(seed, 90, 120)), class__label=1)
        expected = parse(name, params, mode, record, seed)
        assert not calls
        assert_same_bytes(parse(name, params, mode, record, seed, native=True), expected)
        assert calls
        calls.clear()


def test_bicubic_resizing_falls_to_the_plain_ops():
    given = "classification", {"tf_resize_method": "bicubic"}, "eval", image_record(encode(picture(0)))
    assert_same_bytes(parse(*given, native=True), parse(*given))


@pytest.mark.grappler
def test_native_batches_are_the_plain_ones_and_stay_so_while_they_are_held(tmp_path):
    photos = [image_record(encode(picture(n)), n) for n in range(13)]
    files = write_records(tmp_path / "a", [*photos[:5], image_record(b"no image"), *photos[5:]])
    parser = oi.make_parser("classification", {"output_size": 80}, "train").then(
        each=lambda image, label: {"image": image, "ragged": tf.ragged.range([label]), "none": None}
    )
    fn = oi.InputFn(files, parser.then(batch=lambda x: x["image"]), "train", 4, epochs=9, on_error="skip")
    datasets = fn.replace(native=False)(), fn()
    assert list(map(callbacks_in, datasets)) == [set(), {"kernel"}]
    assert datasets[0].element_spec == datasets[1].element_spec
    assert_same_bytes(list(datasets[1]), list(datasets[0]))


def test_a_bad_image_is_named_on_the_kernel(tmp_path):
    files = write_records(tmp_path / "a", [image_record(encode(picture(0))), image_record(b"no image")])
    with pytest.raises(
        tf.errors.OpError, match="(?s)/a, record 1: the parser fails|is no JPEG.*/a, record 1"
    ):
        batches(oi.InputFn(files, "classification", "eval", 4, remainder="pad")())


def test_where_the_kernel_differs_the_plain_ops_run(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_fitting, "has_kernel", lambda: False)
    dataset = oi.InputFn(write_pictures(tmp_path / "a", 4), "classification", "eval", 4)()
    assert not callbacks_in(dataset)
    assert batches(dataset)[0][1].tolist() == [0, 1, 2, 3]


ELSEWHERE = """
import faulthandler, pathlib, signal, sys, tensorflow as tf, official_inputs as oi
faulthandler.dump_traceback_later(60, exit=True)
def interrupt(number, frame):
    # In any pipeline, TensorFlow drops an exception from its helpers, and overruns a buffer after one from
    # `TensorShape.__len__`. So the signal comes again, until it falls elsewhere.
    if "/tensorflow/" not in frame.f_code.co_filename or frame.f_code.co_name == "iterator_get_next":
        raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, 0.001)
signal.signal(signal.SIGINT, interrupt)
signal.signal(signal.SIGALRM, interrupt)
variant = tf.raw_ops.DatasetFromGraph(graph_def=pathlib.Path(sys.argv[2]).read_bytes())
fn = oi.InputFn(sys.argv[1], "classification", "train", 4, cache="decoded")
own = iter(fn())
try:
    next(iter(tf.data.experimental.from_variant(variant, own.element_spec)))
except tf.errors.OpError as error:
    print("named" if "give InputFn native=False" in error.message else error.message, flush=True)
next(own)
try:
    print("reading", flush=True)
    for _ in own:
        pass
except KeyboardInterrupt:
    print("interrupted", flush=True)
"""


def test_another_process_is_told_about_native_and_ends_cleanly_after_ctrl_c(tmp_path):
    files = write_pictures(tmp_path / "a", 8)
    graph = serialized(oi.InputFn(files, "classification", "train", 4)())
    (tmp_path / "graph").write_bytes(graph.SerializeToString())
    with subprocess.Popen(
        [sys.executable, "-c", ELSEWHERE, files, tmp_path / "graph"], stdout=subprocess.PIPE
    ) as other:
        lines = [other.stdout.readline(), other.stdout.readline()]
        other.send_signal(signal.SIGINT)
        assert [*lines, other.stdout.read()] == [b"named\n", b"reading\n", b"interrupted\n"]
    assert other.returncode == 0  # Its iterator was alive to the end.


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
