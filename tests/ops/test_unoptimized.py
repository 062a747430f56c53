import gc

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.compat.tensorflow import ONE_DEVICE
from official_inputs.ops.graphs import serialized
from official_inputs.ops.unoptimized import unoptimized
from tests.support import batches, to_number, write_pictures


def optimized_functions(dataset):
    """The functions that a new iterator would hand to Grappler."""
    functions = serialized(dataset).library.function
    return [each.signature.name for each in functions if ONE_DEVICE not in each.attr]


def test_calls_branches_and_loops_keep_their_results():
    @tf.function(autograph=False)
    def halves(number):
        return {
            "low": number // 2,
            "high": tf.while_loop(lambda n: 2 * n < number, lambda n: [n + 1], [0])[0],
        }

    def parts(number):
        return tf.cond(number > 2, lambda: halves(number), lambda: halves(10 * number))

    dataset = unoptimized(lambda: tf.data.Dataset.from_tensor_slices([1, 5]).map(parts))
    assert batches(dataset) == [{"low": 5, "high": 5}, {"low": 2, "high": 3}]
    assert not optimized_functions(dataset)


def test_tables_and_python_functions_live_as_long_as_the_dataset():
    def make():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [3, 4]), -1)

        def doubled(key):
            return tf.numpy_function(lambda number: np.int32(2 * number), [table.lookup(key)], tf.int32)

        return unoptimized(lambda: tf.data.Dataset.from_tensor_slices(["b", "a"]).map(doubled))

    dataset = make()
    gc.collect()
    assert batches(dataset) == batches(dataset) == [8, 6]


def test_a_built_in_parser_starts_without_grappler(tmp_path):
    pictures = write_pictures(tmp_path / "pictures", 6)
    fn = oi.InputFn(pictures, "classification", "eval", 4, params={"output_size": [8, 8]})
    assert not optimized_functions(fn())


@pytest.mark.grappler
def test_a_users_function_rounds_as_in_any_dataset(ten_records):
    def tiny(record):  # Grappler makes this `log1p`, and without that the result is 0.
        return 2 * tf.math.log(1e-10 * tf.cast(to_number(record) + 1, tf.float32) + 1)

    dataset = oi.InputFn(ten_records, tiny, "eval", 10)()
    np.testing.assert_allclose(batches(dataset)[0], 2e-10 * np.arange(1, 11), rtol=1e-5)
