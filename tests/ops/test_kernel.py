import pathlib
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from official_inputs.ops import fitting, native
from official_inputs.ops.fitting import Form, Placement, fitted
from tests.support import picture, write_records

SOURCES = pathlib.Path(native.__file__).parent


def random_case(rng, dtype):
    def sides():
        usual = rng.integers(1, 60, 2)
        return rng.permutation([usual, usual, [1, usual[0]], [1, 1], [3, 9000]][rng.integers(5)])

    def perhaps(value):
        return tf.constant(value) if rng.random() < 0.7 else None

    size, scaled, channels = sides(), sides(), rng.choice([1, 3])
    corner, most = rng.integers(0, size), np.minimum(sides(), 200).tolist()
    box = np.int32([*corner, *rng.integers(1, size - corner + 1)])
    window = (tf.constant(rng.integers(0, scaled), tf.int32), most) if rng.random() < 0.5 else None
    flips = [perhaps(rng.random() < 0.5) for _ in range(2)]
    placement = Placement(perhaps(box), flips[0], scaled.tolist(), flips[1], window)
    # From deviations that overflow float16, to those that leave it only subnormal numbers.
    stddev = (10 ** rng.uniform(-4, 10, channels)).tolist()
    padded_size = np.add(most if window else scaled, rng.integers(0, 3, 2)).tolist()
    form = Form(dtype, rng.uniform(0, 255, channels).tolist(), stddev, padded_size)
    return tf.constant(rng.integers(0, 256, [*size, channels], np.uint8)), placement, form


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "uint8"])
def test_it_gives_the_bytes_of_tensorflows_ops(dtype):
    rng = np.random.default_rng(len(dtype))
    for _ in range(120):
        case = random_case(rng, dtype)
        ours, theirs = (fitted(*case, use_kernel=each).numpy() for each in (True, False))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert ours.tobytes() == theirs.tobytes(), case[1:]


def test_it_enlarges_as_pillow_does():
    image = picture(0)
    placement = Placement(scaled=(100, 150), flips_after=tf.constant(True))
    ours = fitted(tf.constant(np.asarray(image)), placement, Form("uint8"), use_kernel=True)
    theirs = image.resize((150, 100), Image.Resampling.BILINEAR).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    np.testing.assert_allclose(np.int32(ours), np.int32(theirs), atol=1)


SOUND = {
    "image": np.zeros([4, 6, 3], np.uint8),
    "box": [0, 0, 4, 6],
    "flips_before": False,
    "scaled": [8, 8],
    "flips_after": False,
    "window": [0, 0, 8, 8],
    "mean": [0.0] * 3,
    "factor": [1.0] * 3,
    "padded": [8, 8],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": np.zeros([4, 6], np.uint8)}, "a height, a width and channels"),
        ({"image": np.zeros([4, 6, 2], np.uint8)}, "1 or 3 channels"),
        ({"image": np.zeros([0, 6, 3], np.uint8)}, "part of the image"),
        ({"box": [0, 1, 4, 6]}, "part of the image"),
        ({"box": [2**31 - 1, 0, 4, 6]}, "part of the image"),
        ({"box": [0, 0, 4]}, "4 numbers"),
        ({"flips_after": [True, True]}, "one value"),
        ({"scaled": [0, 8]}, "part of the scaled image"),
        ({"window": [-1, 0, 8, 8]}, "part of the scaled image"),
        ({"mean": [0.0]}, "for each channel"),
        ({"padded": [8, 7]}, "hold what is visible"),
        ({"padded": [2**31 - 1] * 2}, "too large"),
    ],
)
def test_it_refuses_unsound_arguments(change, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        native.library().official_inputs_fit(**SOUND | change, dtype=tf.float32)


@pytest.mark.parametrize(
    ("slot", "shape", "message"), [(2, [3], "one of the"), (-1, [3], "one of the"), (0, [4], "the shape of")]
)
def test_no_row_is_put_outside_its_batch(slot, shape, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        native.put_row(native.new_batch([2, 3], tf.float32), tf.constant(slot, tf.int64), tf.zeros(shape))


@pytest.mark.parametrize("shape", [[0, 3], [-1], [2**40, 2**40], [1] * 9])
def test_an_impossible_batch_is_refused(shape):
    with pytest.raises(tf.errors.InvalidArgumentError, match="A batch must"):
        native.new_batch(shape, tf.uint8)


def test_it_stays_within_its_buffers_under_address_sanitizer(tmp_path):
    sources = [SOURCES / "fit.c", SOURCES / "records.c", pathlib.Path(__file__).with_name("random_calls.c")]
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    subprocess.run(
        ["cc", "-O2", *checks, f"-I{SOURCES}", *sources, "-lm", "-o", tmp_path / "run"], check=True
    )
    records = write_records(tmp_path / "a", [b"", b"abc", bytes(104)])
    # The leak checker needs ptrace, which containers refuse.
    printed = subprocess.check_output(
        [tmp_path / "run", records, "171"], env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    done, refused, reads = map(int, printed.split())
    assert done > 4000
    assert refused > 500
    assert reads == 6 * native.reads_records()


def test_the_check_at_loading_finds_a_difference_in_the_last_bit(monkeypatch):
    check, resize = fitting.kernel_problem.__wrapped__, fitting.images.resize
    assert check() is None
    monkeypatch.setattr(fitting.images, "resize", lambda *given: tf.math.nextafter(resize(*given), 256.0))
    assert "pixels differ" in check()
