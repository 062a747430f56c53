import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, numbered, to_number


def first_batch(source, parser, **arguments):
    return batches(oi.InputFn(source, parser, "eval", 4, **arguments)(), 1)[0]


def test_batch_alone_gets_a_vector_of_records_and_their_numbers(ten_records):
    parser = oi.Parser(batch=lambda records, record_id: to_number(records) + 10 * record_id)
    assert first_batch(ten_records, parser, start_step=1).tolist() == [44, 55, 66, 77]


def test_a_seed_is_given_only_to_a_parameter_with_no_default(ten_records):
    assert first_batch(ten_records, lambda record, seed=5: seed).tolist() == [5] * 4
    seeds = first_batch(ten_records, lambda record, *, seed: seed)
    assert seeds.shape == (4, 2)
    assert len(np.unique(seeds)) == 8
    np.testing.assert_array_equal(
        first_batch(ten_records, oi.Parser(batch=lambda records, seed: seed)), seeds[0]
    )


def test_then_spreads_tuples_and_gives_each_function_its_own_seed(ten_records):
    parser = (
        oi.Parser(each=lambda record, seed: (to_number(record), seed))
        .then(each=lambda number, earlier, seed: (number, tf.reduce_any(earlier == seed)))
        .then(each=lambda pair, record_id: (pair[0] + record_id, pair[1]))
        .then(batch=lambda numbers, same: {"sum": tf.reduce_sum(numbers), "same": tf.reduce_any(same)})
    )
    assert first_batch(ten_records, parser) == {"sum": 12, "same": False}
    with pytest.raises(ValueError, match=r"Use then\(batch"):
        parser.then(each=abs)


def test_python_control_flow_and_ragged_rows_work(ten_records):
    def parser(record):
        number = to_number(record)
        if number % 2 == 1:
            number = number * 2
        return tf.RaggedTensor.from_row_lengths(tf.range(number), [number])

    (batch,) = oi.InputFn(ten_records, parser, "eval", 3, num_examples=3)()
    assert batch.to_list() == [[[]], [[0, 1]], [[0, 1]]]


def test_a_registered_factory_gets_params_mode_and_sample(ten_records):
    calls = []

    @oi.register_parser("scaled")
    def scaled(params, mode, sample):
        calls.append((params, mode, list(sample)))
        return oi.Parser(each=lambda record: to_number(record) * params["by"])

    assert first_batch(ten_records, "scaled", params={"by": 2}).tolist() == [0, 2, 4, 6]
    assert calls == [({"by": 2}, oi.Mode.EVAL, [numbered(n) for n in range(10)])]
    extended = oi.make_parser("scaled", {"by": 3}, "eval").then(each=lambda number: number + 1)
    assert first_batch(ten_records, extended).tolist() == [1, 4, 7, 10]


def test_mistakes_with_names():
    oi.register_parser("mine")(lambda params, mode: to_number)
    with pytest.raises(ValueError, match="Return oi.Parser"):
        oi.make_parser("mine", {}, "train")
    with pytest.raises(ValueError, match="'mine' is taken by .*lambda"):
        oi.register_parser("mine")(to_number)
    with pytest.raises(ValueError, match="taken by a built-in"):
        oi.register_parser("classification")(to_number)
    with pytest.raises(ValueError, match="Did you mean 'classification'"):
        oi.make_parser("clasification", {}, "train")
    with pytest.raises(ValueError, match="takes a name"):
        oi.register_parser(to_number)
