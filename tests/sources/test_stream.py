import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import (
    batches,
    joined,
    steps,
    to_number,
    with_grappler,
    write_numbered,
    write_pictures,
    write_records,
)


def each_host(fn, hosts):
    return [
        np.concatenate(batches(fn(tf.distribute.InputContext(hosts, host, hosts)))) for host in range(hosts)
    ]


def test_in_training_hosts_get_disjoint_files(tmp_path):
    fn = oi.InputFn(oi.Stream(write_numbered(tmp_path, [10] * 5, "GZIP")), to_number, "train", 6, epochs=2)
    first, second = each_host(fn, 2)
    assert (set(first // 10), set(second // 10)) == ({0, 2, 4}, {1, 3})
    assert sorted([*first[:30], *second[:20]]) == sorted([*first[30:], *second[20:]]) == list(range(50))
    assert first[:30].tolist() != first[30:].tolist()
    again, other = (
        np.concatenate(batches(fn.replace(seed=n)(tf.distribute.InputContext(2, 0, 2)))) for n in (0, 1)
    )
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize(("counts", "limit"), [([20, 11], None), ([8] * 5, 31)])
def test_or_else_disjoint_records(tmp_path, counts, limit):
    fn = oi.InputFn(
        oi.Stream(write_numbered(tmp_path, counts)), to_number, "train", 6, epochs=2, num_examples=limit
    )
    hosts = each_host(fn, 3)
    assert sorted(np.concatenate(hosts)) == sorted(2 * list(range(31)))
    assert sum(len(set(numbers)) for numbers in hosts) == 31


def test_threads_read_large_records_and_change_no_batch(tmp_path):
    for file in range(3):
        write_records(tmp_path / "large" / str(file), [b"%5000d" % (10 * file + n) for n in range(4 + file)])
        write_records(tmp_path / "small" / str(file), [b"%d" % (10 * file + n) for n in range(4 + file)])
    large, small = (oi.Stream(tmp_path / size, cycle_length=2) for size in ("large", "small"))
    assert (large._reads_in_threads, small._reads_in_threads) == (True, False)
    given = (batches(oi.InputFn(each, None, "train", 15)(), 1)[0] for each in (large, small))
    np.testing.assert_array_equal(*(list(map(int, records)) for records in given))


def test_endless_training_has_static_shapes_and_a_seed_for_each_row(ten_records):
    fn = oi.InputFn(
        oi.Stream(ten_records, cycle_length=2, block_length=3), lambda record, seed: seed, "train", 8
    )
    assert fn().element_spec.shape == [8, 2]
    assert len(np.unique(steps(fn, hosts=2, replicas_per_host=2, limit=5))) == 5 * 8 * 2


@pytest.mark.parametrize(
    ("batch", "hosts", "replicas_per_host", "remainder"),
    [(8, 2, 2, "partial"), (12, 2, 3, "pad"), with_grappler(4, 1, 2, "drop")],
)
def test_evaluation_gives_the_batches_of_an_indexed_source(
    ten_records, batch, hosts, replicas_per_host, remainder
):
    parser = oi.Parser(each=lambda record, record_id: (to_number(record), record_id))
    indexed = oi.InputFn(ten_records, parser, "eval", batch, remainder=remainder, epochs=2)
    streamed = indexed.replace(source=oi.Stream(ten_records))
    np.testing.assert_equal(
        steps(streamed, hosts, replicas_per_host), steps(indexed, hosts, replicas_per_host)
    )
    if remainder != "partial":
        assert streamed().element_spec == indexed().element_spec


def test_shuffled_evaluation_is_exact_whatever_the_global_seeds(ten_records):
    fn = oi.InputFn(oi.Stream(ten_records, shuffle_buffer=7), to_number, "eval", 4, shuffle=True)
    numbers = joined([joined(step) for step in steps(fn, hosts=2)]).tolist()
    assert sorted(numbers) == list(range(10)) != numbers


@pytest.mark.parametrize(
    ("content", "dataset_fn", "parser"),
    [
        (b"1\n2\n3\n", tf.data.TextLineDataset, to_number),
        (
            b"a,b\n0,1\n1,1\n1,2\n",
            lambda path: tf.data.experimental.CsvDataset(path, [0, 0], header=True),
            lambda a, b: a + b,
        ),
    ],
)
def test_any_format(tmp_path, content, dataset_fn, parser):
    for name in ("a.csv", "b.txt"):
        (tmp_path / name).write_bytes(content)
    fn = oi.InputFn(oi.Stream(tmp_path, dataset_fn), parser, "eval", 4)
    assert joined([joined(step) for step in steps(fn, hosts=2)]).tolist() == [1, 2, 3] * 2
    assert sorted(each_host(fn.replace(mode="train", epochs=1), 1)[0]) == [1, 1, 2, 2, 3, 3]


def test_named_parsers_get_a_sample(tmp_path):
    stream = oi.Stream(write_pictures(tmp_path / "a", 3))
    assert batches(oi.InputFn(stream, "classification", "eval", 3)())[0][1].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="no feature 'x'"):
        oi.InputFn(stream, "classification", "eval", 3, params={"image_field_key": "x"})


@pytest.mark.parametrize(
    ("counts", "mode", "context", "message"),
    [
        ([1, 0], "train", (2, 1, 2), "Host 1 found no record in .*part-000"),
        ([0], "eval", (1, 0, 1), "There is no record"),
        ([3], "eval", (1, 0, 4), "3 rows for 4 replicas.*remainder=pad"),
    ],
)
def test_nothing_spins_or_ends_silently(tmp_path, counts, mode, context, message):
    fn = oi.InputFn(oi.Stream(write_numbered(tmp_path, counts)), None, mode, 4)
    with pytest.raises(tf.errors.OpError, match=message):
        batches(fn(tf.distribute.InputContext(*context)))


@pytest.mark.parametrize(
    "ask",
    [
        lambda fn: fn.replace(start_step=1),
        lambda fn: fn.steps_per_epoch,
        lambda fn: fn.num_examples,
        lambda fn: fn.records_at(0),
        lambda fn: fn.fingerprint,
        lambda fn: fn.replace(parser=lambda record, record_id: record_id),
    ],
)
def test_what_needs_an_index_is_refused(ten_records, ask):
    with pytest.raises(ValueError, match="Stream .*oi.TFRecords"):
        ask(oi.InputFn(oi.Stream(ten_records), None, "train", 4))


@pytest.mark.grappler
def test_compressed_files_may_be_empty_but_not_of_two_kinds(tmp_path):
    fn = oi.InputFn(oi.Stream(write_numbered(tmp_path, [0, 6], "GZIP")), to_number, "train", 2, epochs=1)
    assert sorted(np.concatenate(each_host(fn, 2))) == list(range(6))
    write_numbered(tmp_path, [1])
    with pytest.raises(oi.DataError, match="part-000 and .*part-001 differ in compression"):
        oi.Stream(tmp_path)


def test_training_works_under_a_global_seed_of_0(ten_records):
    tf.random.set_seed(0)
    (batch,) = batches(oi.InputFn(oi.Stream(ten_records), to_number, "train", 10, epochs=1)())
    assert sorted(batch) == list(range(10)) != list(batch)
