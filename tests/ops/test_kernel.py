import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from official_inputs.ops import batch_fitting, images, kernel
from official_inputs.ops.batch_fitting import fit_batch, map_and_fit
from official_inputs.ops.fitting import Form, Pending, Placement, fitted
from official_inputs.ops.rows import FlatRows
from tests.support import assert_same_bytes, picture

TYPES = ["float32", "bfloat16", "float16", "uint8"]


def random_batch(rng, dtype):
    """Three images of different sizes, each with its placement, and their form."""

    def sides():
        usual = rng.integers(1, 60, 2)
        return rng.permutation([usual, usual, [1, usual[0]], [1, 1], [3, 9000]][rng.integers(5)])

    channels, most = rng.choice([1, 3]), np.minimum(sides(), 200).tolist()
    has_box, flips_before, flips_after, has_window = rng.random(4) < 0.7

    def row():
        size, scaled = sides(), sides() if has_window else rng.integers(1, np.add(most, 1))
        corner = rng.integers(0, size)
        placement = Placement(
            tf.constant([*corner, *rng.integers(1, size - corner + 1)], tf.int32) if has_box else None,
            tf.constant(rng.random() < 0.5) if flips_before else None,
            tf.constant(scaled, tf.int32),
            tf.constant(rng.random() < 0.5) if flips_after else None,
            (tf.constant(rng.integers(0, scaled), tf.int32), most) if has_window else None,
        )
        return tf.constant(rng.integers(0, 256, [*size, channels], np.uint8)), placement

    # From deviations that overflow float16, to those that leave it only subnormal numbers.
    stddev = (10 ** rng.uniform(-4, 10, channels)).tolist()
    padded_size = np.add(most, rng.integers(0, 3, 2)).tolist()
    form = Form(dtype, rng.uniform(0, 255, channels).tolist(), stddev, padded_size, rng.random() < 0.2)
    return [row() for _ in range(3)], form


def by_kernel(rows, form):
    pixels, placements = zip(*rows, strict=True)
    starts = np.cumsum([0, *(each.shape.num_elements() for each in pixels[:-1])])
    packed = FlatRows(
        tf.TensorSpec([None, None, pixels[0].shape[2]], tf.uint8),
        tf.constant([each.shape for each in pixels]),
        tf.concat([tf.reshape(each, [-1]) for each in pixels], 0),
        tf.constant(starts),
    )
    stacked = tf.nest.map_structure(
        lambda *own: tf.stack(own) if tf.is_tensor(own[0]) else own[0], *placements
    )
    return batch_fitting._by_kernel(packed, stacked, False, form)


@pytest.mark.parametrize("dtype", TYPES)
def test_it_gives_the_bytes_of_tensorflows_ops(dtype):
    rng = np.random.default_rng(len(dtype))
    for _ in range(40):
        rows, form = random_batch(rng, dtype)
        assert_same_bytes(by_kernel(rows, form), tf.stack([fitted(*row, form) for row in rows]))


WITH_BOUNDS_CHECKS = """
import pickle, sys
import numba, numpy as np
from official_inputs.ops import kernel
assert numba.config.BOUNDSCHECK
for *arguments, expected in pickle.load(sys.stdin.buffer):
    out = np.full_like(expected, 7)
    kernel.fit(*arguments, out)
    assert np.array_equal(out, expected)
"""


def test_it_stays_in_bounds(tmp_path, monkeypatch):
    calls, fit, rng = [], kernel.fit, np.random.default_rng(0)
    monkeypatch.setattr(kernel, "fit", lambda *given: (fit(*given), calls.append(given)))
    for dtype in TYPES * 15:
        rows, form = random_batch(rng, dtype)
        assert_same_bytes(by_kernel(rows, form), tf.stack([fitted(*row, form) for row in rows]))
    # Numba's cache doesn't tell the two builds apart.
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-c", WITH_BOUNDS_CHECKS], input=pickle.dumps(calls), env=checked, check=True
    )
    assert len(calls) == 60


def test_it_enlarges_as_pillow_does():
    image = picture(0)
    placement = Placement(scaled=(100, 150), flips_after=tf.constant([True]))
    (ours,) = fit_batch(tf.constant(np.asarray(image)[None]), placement, Form("uint8"), native=True)
    theirs = image.resize((150, 100), Image.Resampling.BILINEAR).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    np.testing.assert_allclose(np.int32(ours), np.int32(theirs), atol=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"box": [0, 1, 4, 6]}, "part of the image"),
        ({"box": [2**31 - 1, 0, 4, 6]}, "part of the image"),
        ({"box": [-1, 0, 4, 6]}, "part of the image"),
        ({"scaled": [0, 8]}, "part of the scaled image"),
        ({"window": ([-1, 0], [8, 8])}, "part of the scaled image"),
        ({"scaled": [8, 9]}, "hold what is visible"),
    ],
)
def test_it_refuses_an_unsound_placement(change, message):
    with pytest.raises(ValueError, match=message):
        fit_batch(
            tf.zeros([1, 4, 6, 3], tf.uint8), Placement(**change), Form(padded_size=[8, 8]), native=True
        )


@pytest.mark.parametrize("dtype", TYPES)
def test_a_large_image_is_fitted_at_once_to_the_same_bytes(monkeypatch, dtype):
    monkeypatch.setattr(batch_fitting, "_MOST_HELD_BYTES", 1000)
    pixels, form = tf.constant(np.asarray(picture(0))), Form(dtype, [1, 2, 3], [4, 5, 6], [9, 12], True)

    def row(side):
        return Pending(pixels[:side, :side], Placement(scaled=(7, 11)), form)

    sides = tf.constant([10, 40, 15])
    assert_same_bytes(*(map_and_fit(row, sides, native=native) for native in (True, False)))


def test_the_check_at_loading_finds_a_difference_in_the_last_bit(monkeypatch):
    check, resize = batch_fitting.has_kernel.__wrapped__, images.resize
    assert check()
    monkeypatch.setattr(images, "resize", lambda *given: tf.math.nextafter(resize(*given), 256.0))
    assert not check()
