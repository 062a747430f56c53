import shutil

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, with_grappler, write_numbered

pytestmark = pytest.mark.filterwarnings("ignore:.* is compressed")

SOURCES = {
    "compressed": lambda folder: oi.TFRecords(write_numbered(folder, [70, 30, 31], "GZIP")),
    "subset": lambda folder: oi.TFRecords(write_numbered(folder, [200])).holdout(69)[0],
    "mix": lambda folder: oi.Mix(
        [(write_numbered(folder / "a", [100]), 3), (write_numbered(folder / "b", [31]), 1)]
    ),
    "stream": lambda folder: oi.Stream(write_numbered(folder, [20, 30, 31, 50]), shuffle_buffer=8),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [with_grappler("compressed", "train"), ("subset", "eval"), ("mix", "train"), ("stream", "train")],
)
@pytest.mark.usefixtures("small_pool")
def test_later_epochs_read_no_file_and_give_the_same_batches(tmp_path, name, mode):
    parser = oi.Parser(batch=lambda records, seed: (records, seed))
    fn = oi.InputFn(SOURCES[name](tmp_path), parser, mode, 16, remainder="pad")
    context = tf.distribute.InputContext(2, 1, 2)
    expected = batches(fn(context), 100)

    cached = fn.replace(cache=True)
    iterator = cached(context).as_numpy_iterator()
    first_epoch = [next(iterator) for _ in range(9 if mode == "eval" else 12)]
    shutil.rmtree(tmp_path)
    rest = [next(iterator) for _ in expected[len(first_epoch) :]]
    np.testing.assert_equal(first_epoch + rest, expected)
    np.testing.assert_equal(batches(cached(context), 100), expected)


def test_the_first_records_of_a_stream_are_cached(tmp_path):
    fn = oi.InputFn(oi.Stream(write_numbered(tmp_path, [3, 9])), None, "eval", 4, num_examples=5, cache=True)
    first = batches(fn())
    shutil.rmtree(tmp_path)
    assert [len(batch) for batch in first] == [4, 1]
    np.testing.assert_equal(batches(fn()), first)
