import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, example, joined, steps, write_records

TABLE = np.arange(35 * 3).reshape(35, 3)
SCHEMA = {"wide": tf.io.FixedLenFeature([10], tf.int64), "narrow": tf.io.FixedLenFeature([5], tf.int64)}


@pytest.fixture
def source(tmp_path):
    records = (
        example(wide=rows[:, :2].ravel().tolist(), narrow=rows[:, 2].tolist()) for rows in np.split(TABLE, 7)
    )
    return oi.TFRecords(write_records(tmp_path / "table", records), rows_per_record=5)


def flattened(record):
    columns = tf.io.parse_single_example(record, SCHEMA)
    return columns["wide"], columns["narrow"]


def test_flattened_records_come_out_as_rows(source):
    fn = oi.InputFn(source, flattened, "eval", 20, remainder="pad")
    assert (len(source), fn.num_examples, fn.steps_per_epoch, len(fn.records_at(0))) == (7, 35, 2, 4)
    wide, narrow, weights = joined([joined(step) for step in steps(fn, replicas_per_host=2)])
    assert list(weights) == [1] * 35 + [0] * 5
    np.testing.assert_array_equal(np.column_stack([wide, narrow])[:35], TABLE)


def test_hosts_share_a_resumed_epoch_in_whole_records(source):
    fn = oi.InputFn(source, flattened, "train", 15, start_step=2)
    for step, parts in enumerate(steps(fn, hosts=3, limit=3), 2):
        expected = [TABLE[5 * record : 5 * record + 5] for _, record in fn.records_at(step)]
        np.testing.assert_array_equal(list(map(np.column_stack, parts)), expected)


def test_a_batch_function_has_to_make_the_rows(source):
    parser = oi.Parser(batch=lambda records: tf.io.parse_example(records, SCHEMA))
    with pytest.raises(tf.errors.OpError, match="it must reshape each record into 5 rows"):
        batches(oi.InputFn(source, parser, "eval", 10)())


def test_sizes_must_be_whole_records(source):
    with pytest.raises(
        ValueError, match="global_batch_size=12 is no multiple of rows_per_record=5. Use 10 or 15"
    ):
        oi.InputFn(source, flattened, "train", 12)
    with pytest.raises(ValueError, match="over 2 replicas in whole records of 5 rows. Use 10 or 20"):
        oi.InputFn(source, flattened, "train", 15)(tf.distribute.InputContext(1, 0, 2))
    with pytest.raises(ValueError, match="num_examples=40 is more than the source's 35 rows"):
        oi.InputFn(source, flattened, "train", 5, num_examples=40)
    assert oi.InputFn(source.select([1, 4, 5]), flattened, "train", 5, num_examples=10).steps_per_epoch == 2
