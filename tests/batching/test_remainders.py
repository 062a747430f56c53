import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, joined, steps, to_number, write_numbered


def table(fn, hosts=1, replicas_per_host=1):
    return [[part.tolist() for part in step] for step in steps(fn, hosts, replicas_per_host)]


def pair(record):
    return to_number(record), to_number(record)


@pytest.mark.parametrize(
    ("remainder", "expected", "shape"),
    [
        ("partial", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]], [None]),
        ("pad", [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 9, 9]], [4]),
        ("drop", [[0, 1, 2, 3], [4, 5, 6, 7]], [4]),
    ],
)
def test_last_step(ten_records, remainder, expected, shape):
    dataset = oi.InputFn(ten_records, to_number, "eval", 4, remainder=remainder)()
    assert [batch.tolist() for batch in batches(dataset)] == expected
    assert dataset.element_spec.shape.as_list() == shape


def test_endless_training_has_static_shapes(ten_records):
    assert oi.InputFn(ten_records, to_number, "train", 4)().element_spec.shape == [4]


@pytest.mark.parametrize(("hosts", "replicas_per_host"), [(1, 4), (2, 2)])
def test_a_short_last_step_borrows_rows(ten_records, hosts, replicas_per_host):
    fn = oi.InputFn(ten_records, to_number, "eval", 8)
    assert table(fn, hosts, replicas_per_host) == [[[0, 1], [2, 3], [4], [5]], [[6], [7], [8], [9]]]


def test_resuming_at_a_step_that_borrows(ten_records):
    assert table(oi.InputFn(ten_records, to_number, "eval", 8, start_step=1), 1, 4) == [[[6], [7], [8], [9]]]


def test_training_borrows_too(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 8, epochs=1, shuffle=False)
    assert table(fn, 2, 2) == [[[0, 2], [1, 3], [4], [5]], [[6], [7], [8], [9]]]


@pytest.mark.parametrize(("counts", "batch"), [([10], 4), ([3], 8)])
def test_where_nothing_can_be_borrowed_the_error_names_pad(tmp_path, counts, batch):
    fn = oi.InputFn(write_numbered(tmp_path, counts), None, "eval", batch)
    with pytest.raises(ValueError, match="Use remainder='pad'"):
        fn(tf.distribute.InputContext(1, 0, 4))


def test_a_host_with_no_row_of_its_own_gets_padding(tmp_path):
    fn = oi.InputFn(write_numbered(tmp_path, [3]), pair, "eval", 6, remainder="pad")
    ((inputs, _, weights),) = map(joined, steps(fn, hosts=3))
    assert (inputs.tolist(), weights.tolist()) == ([0, 1, 2, 2, 2, 2], [1, 1, 1, 0, 0, 0])


def test_padding_zeroes_the_parsers_own_weights(ten_records):
    def parser(record):
        return record, record, {"a": 2.5, "b": tf.constant([1, 2])}

    weights = batches(oi.InputFn(ten_records, parser, "eval", 3, remainder="pad")())[-1][2]
    assert (weights["a"].tolist(), weights["b"].tolist()) == ([2.5, 0, 0], [[1, 2], [0, 0], [0, 0]])


def test_a_dict_gets_a_weight_and_its_masks_are_zero_on_padding(ten_records):
    def parser(record):
        ones = tf.ones([2], tf.int32)
        masks = {"input_mask": ones, "targets_segmentation": ones, "inner": {"mask": ones > 0}}
        return masks | {"masked_ids": ones, "weight": 70.0, "number": to_number(record)}

    fn = oi.InputFn(ten_records, parser, "eval", 4, remainder="pad")
    first, _, last = batches(fn())
    assert (first["sample_weight"].tolist(), last["sample_weight"].tolist()) == ([1] * 4, [1, 1, 0, 0])
    for mask in last["input_mask"], last["targets_segmentation"], last["inner"]["mask"]:
        assert mask.tolist() == [[1, 1], [1, 1], [0, 0], [0, 0]]
    assert first["input_mask"].all()
    assert (last["masked_ids"].sum(), last["weight"].sum(), last["number"].tolist()) == (8, 280, [8, 9, 9, 9])
    assert fn().element_spec["input_mask"].shape == [4, 2]


def test_a_dicts_own_weight_and_ragged_mask_are_zero_on_padding(ten_records):
    def parser(records):
        rows = tf.RaggedTensor.from_tensor(tf.ones([4, 2]), lengths=[2, 1, 1, 1])
        return {"sample_weight": tf.fill([4], 2.5), "mask": rows, "causal_mask": tf.eye(3)}

    *_, last = oi.InputFn(ten_records, oi.Parser(batch=parser), "eval", 4, remainder="pad")()
    assert last["sample_weight"].numpy().tolist() == [2.5, 2.5, 0, 0]
    assert last["mask"].to_list() == [[1, 1], [1], [0], [0]]
    assert last["causal_mask"].numpy().trace() == 3


@pytest.mark.parametrize("parser", [pair, lambda record: {"x": record, "y": record}])
def test_prediction_gets_no_weights(ten_records, parser):
    assert len(oi.InputFn(ten_records, parser, "predict", 4, remainder="pad")().element_spec) == 2


def test_an_epoch_of_no_whole_step_is_an_error(ten_records):
    with pytest.raises(ValueError, match="leaves no step in an epoch"):
        _ = oi.InputFn(ten_records, None, "train", 11, remainder="drop").steps_per_epoch
