import math

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, numbered, steps, to_number, write_numbered, write_records


def listed(fn, limit=None):
    return [batch.tolist() for batch in batches(fn(), limit)]


def test_no_parser_gives_the_records(ten_records):
    assert listed(oi.InputFn(ten_records, None, "predict", 10)) == [[numbered(n) for n in range(10)]]


@pytest.mark.parametrize(
    ("mode", "arguments", "steps_per_epoch", "num_steps"),
    [
        ("train", {}, 3, None),
        ("train", {"epochs": 2}, 3, 5),
        ("train", {"epochs": 3, "remainder": "drop"}, 2, 7),
        ("eval", {}, 3, 3),
        ("eval", {"epochs": 2, "start_step": 1}, 3, 6),
        ("eval", {"epochs": math.inf}, 3, None),
        ("predict", {"num_examples": 4}, 1, 1),
    ],
)
def test_counts(ten_records, mode, arguments, steps_per_epoch, num_steps):
    fn = oi.InputFn(ten_records, None, mode, 4, **arguments)
    assert (fn.steps_per_epoch, fn.num_steps) == (steps_per_epoch, num_steps)
    length = tf.data.INFINITE_CARDINALITY if num_steps is None else num_steps - fn.start_step
    assert fn().cardinality() == length


def test_each_evaluation_pass_has_its_own_remainder(ten_records):
    fn = oi.InputFn(ten_records, to_number, "eval", 4, epochs=math.inf, start_step=4)
    assert listed(fn, 4) == [[4, 5, 6, 7], [8, 9], [0, 1, 2, 3], [4, 5, 6, 7]]


def test_num_examples_counts_over_all_hosts(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 2, num_examples=4, epochs=2)
    assert fn.num_examples == 4
    assert sorted(np.ravel(steps(fn, hosts=2))) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_shuffle_can_be_turned_off_and_on(ten_records):
    assert listed(oi.InputFn(ten_records, to_number, "train", 6, shuffle=False), 2)[1] == [6, 7, 8, 9, 0, 1]
    (shuffled,) = listed(oi.InputFn(ten_records, to_number, "eval", 10, shuffle=True))
    assert sorted(shuffled) == list(range(10)) != shuffled


def test_one_private_thread_gives_the_same_batches(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4, epochs=3)
    assert fn.replace(threads=1)().options().threading.private_threadpool_size == 1
    assert listed(fn.replace(threads=1)) == listed(fn)


def test_replace_works_out_the_defaults_anew(ten_records):
    train = oi.InputFn(ten_records, to_number, oi.Mode.TRAIN, 5)
    assert listed(train.replace(mode=oi.Mode.EVAL)) == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9]]
    assert (train.mode, train.num_steps) == ("train", None)
    with pytest.raises(ValueError, match="no argument 'sed'. Did you mean 'seed'"):
        train.replace(sed=1)


def test_a_new_mode_resets_what_was_chosen_for_the_old_one(ten_records):
    chosen = {"start_step": 1, "epochs": 3, "num_examples": 8, "remainder": "drop", "shuffle": True}
    train = oi.InputFn(ten_records, to_number, "train", 4, **chosen)
    assert listed(train.replace(mode="eval")) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert train.replace(mode="eval", num_examples=8).num_steps == 2
    assert train.replace(mode="train").fingerprint == train.fingerprint


def test_a_new_mode_remakes_the_parser(ten_records):
    @oi.register_parser("by_mode")
    def by_mode(params, mode, sample):
        return oi.Parser(each=lambda record, seed: to_number(record) + params["shift"] * (mode == "train"))

    parser = oi.make_parser("by_mode", {"shift": 100}, "train").then(each=tf.negative).then(batch=tf.sort)
    train = oi.InputFn(ten_records, parser, "train", 10)
    assert listed(test := train.replace(mode="eval")) == [list(range(-9, 1))]
    assert listed(test.replace(mode="train"), 1) == [list(range(-109, -99))]
    for own in (parser.then(batch=lambda rows, seed: rows), lambda record, seed: record):
        with pytest.raises(
            ValueError, match="takes a seed or is python=, so it could go on augmenting.*parser="
        ):
            train.replace(parser=own).replace(mode="eval")
        assert train.replace(parser=own).replace(mode="eval", parser=own).num_steps == 1


def test_records_at_counts_in_each_file(ten_records):
    fn = oi.InputFn(ten_records, None, "eval", 4, remainder="pad")
    first, last = f"{ten_records}/part-000", f"{ten_records}/part-002"
    assert fn.records_at(0) == [(first, 0), (first, 1), (first, 2), (last, 0)]
    assert fn.records_at(2) == [(last, 5), (last, 6)]
    with pytest.raises(ValueError, match="last step is 2"):
        fn.records_at(3)


def test_the_fingerprint_follows_what_steps_stand_for(tmp_path, ten_records):
    fn = oi.InputFn(ten_records, None, "train", 4)
    moved = write_numbered(tmp_path / "moved", [3, 0, 7])
    for same in ({"source": moved}, {"start_step": 5}, {"threads": 2}, {"parser": to_number}, {"epochs": 9}):
        assert fn.replace(**same).fingerprint == fn.fingerprint

    edited = write_numbered(tmp_path / "edited", [3, 0, 7])
    write_records(f"{edited}/part-000", [numbered(n).replace(b"1", b"7") for n in range(3)])
    changes = [
        {},
        {"seed": 1},
        {"global_batch_size": 5},
        {"num_examples": 9},
        {"shuffle": False},
        {"source": edited},
        {"source": write_numbered(tmp_path / "resharded", [5, 5])},
        {"source": oi.TFRecords(ten_records, block_bytes=1)},
    ]
    assert len({fn.replace(**change).fingerprint for change in changes}) == len(changes)


def test_the_pipeline_is_a_plain_graph(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4, epochs=2)
    dataset = fn()
    graph = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(dataset))
    assert b"PyFunc" not in graph.numpy()
    loaded = tf.data.experimental.from_variant(
        tf.raw_ops.DatasetFromGraph(graph_def=graph), dataset.element_spec
    )
    assert [batch.tolist() for batch in batches(loaded)] == listed(fn)


def test_it_can_be_called_inside_a_tf_function(ten_records):
    fn = oi.InputFn(ten_records, to_number, "eval", 4, remainder="pad")
    total = tf.function(
        lambda: fn().reduce(tf.constant(0, tf.int64), lambda sum_, batch: sum_ + tf.reduce_sum(batch))
    )
    assert total() == 45 + 9 + 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "training"}, "mode='training' is unknown. Did you mean 'train'"),
        ({"global_batch_size": 0}, "global_batch_size=0 must be a whole number of at least 1"),
        ({"global_batch_size": 4.0}, "global_batch_size=4.0 must be a whole number"),
        ({"seed": None}, "seed=None must be a whole number"),
        ({"seed": 2**63}, "must fit in 64 bits"),
        ({"start_step": -1}, "start_step=-1"),
        ({"start_step": 4, "epochs": 1}, "beyond the run's 3 steps"),
        ({"epochs": 1.5}, "epochs=1.5 must be a whole number"),
        ({"epochs": 0}, "epochs=0"),
        ({"num_examples": 11}, "more than the source's 10 records"),
        ({"shuffle": 1000}, "shuffle=1000 must be True or False"),
        ({"remainder": "padded"}, "Did you mean 'pad'"),
        ({"remainder": "drop", "global_batch_size": 11, "epochs": 1}, "leaves no step"),
        ({"threads": 0}, "threads=0"),
        ({"input_options": {}}, "must be a tf.distribute.InputOptions"),
        ({"parser": 3}, "parser=3 must be a name"),
        ({"params": {"a": 1}}, "would be ignored"),
    ],
)
def test_bad_arguments_are_named(ten_records, arguments, message):
    with pytest.raises(ValueError, match=message):
        oi.InputFn(
            **{"source": ten_records, "parser": None, "mode": "train", "global_batch_size": 4} | arguments
        )


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ((1, 0, 8), "global_batch_size=100 can't be split over 8 replicas. Use 96 or 104."),
        ((4, 1, 1), "pass num_replicas_in_sync=4"),
        ((2, 2, 2), "input_pipeline_id=2"),
    ],
)
def test_impossible_topologies_are_named(ten_records, context, message):
    with pytest.raises(ValueError, match=message):
        oi.InputFn(ten_records, None, "train", 100)(tf.distribute.InputContext(*context))
