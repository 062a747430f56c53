import re

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.order.mixing import Mixing, shares_of
from tests.support import (
    joined,
    numbered,
    steps,
    steps_from,
    to_number,
    write_numbered,
    write_records,
)

pytestmark = pytest.mark.filterwarnings("ignore:.* is compressed")
WITH_SEEDS = oi.Parser(each=lambda record, seed: (to_number(record), seed[0]))


@pytest.fixture
def large_and_small(tmp_path):
    return write_numbered(tmp_path / "large", [1000, 2000]), write_numbered(
        tmp_path / "small", [100], "GZIP", 3000
    )


def rows(given):
    return [sorted(zip(*joined(step), strict=True)) for step in given]


def test_three_to_one(large_and_small):
    large, small = large_and_small
    fn = oi.InputFn(oi.Mix([(large, 3), (small, 1)]), WITH_SEEDS, "train", 30)
    alone = steps(fn, limit=267)
    stream = np.concatenate([joined(step)[0] for step in alone])

    assert np.abs((stream.reshape(-1, 30) < 3000).sum(1) - 22.5).max() < 1
    for epochs, first in (
        (stream[stream < 3000][:6000].reshape(2, -1), 0),
        (stream[stream >= 3000][:2000].reshape(20, -1), 3000),
    ):
        assert all(sorted(epoch) == list(range(first, first + len(epoch))) for epoch in epochs)
        assert epochs[0].tolist() != epochs[1].tolist()

    assert rows(steps(fn, hosts=2, limit=150)) == rows(alone[:150])
    assert rows(steps(fn.replace(start_step=131), replicas_per_host=2, limit=20)) == rows(alone[131:151])
    starts = {f"{large}/part-000": 0, f"{large}/part-001": 1000, f"{small}/part-000": 3000}
    assert [starts[path] + row for path, row in fn.records_at(200)] == joined(alone[200])[0].tolist()


def test_no_host_is_left_with_one_source(large_and_small):
    fn = oi.InputFn(
        oi.Mix([(source, 1) for source in large_and_small]), to_number, "train", 2, start_step=10**12
    )
    from_small = np.mean(np.array(steps(fn, hosts=2, limit=200))[..., 0] >= 3000, axis=0)
    assert np.abs(from_small - 0.5).max() < 0.15


def two_files(folder, record):
    """What `Mix` takes: the records 0 to 19 in the file `0`, and at half the weight, 20 to 29 in `20`."""
    paths = [write_records(folder / str(each[0]), map(record, each)) for each in (range(20), range(20, 30))]
    return list(zip(paths, (2, 1), strict=True))


def numbers_at(fn, step):
    return [int(path.rpartition("/")[2]) + row for path, row in fn.records_at(step)]


def test_skipping_moves_no_other_example_of_any_source(tmp_path, capfd):
    unparsable, damaged = 23, 7
    files = two_files(tmp_path, lambda n: b"bad" if n == unparsable else b"%03d" % n)
    (tmp_path / "0").write_bytes((tmp_path / "0").read_bytes().replace(b"007", b"008"))
    fn = oi.InputFn(oi.Mix(files), oi.Parser(batch=to_number), "train", 6, start_step=3, on_error="skip")
    for step, parts in enumerate(steps(fn, hosts=2, limit=12), 3):
        slices = np.split(np.array(numbers_at(fn, step)), 2)
        # Which host gets which slice changes from step to step.
        for own in slices:
            is_good = ~np.isin(own, [unparsable, damaged])
            (given,) = (part for part in parts if list(part[is_good]) == list(own[is_good]))
            assert set(given) == set(own[is_good])
    skipped = set(re.findall(r"Skipped .*/(\d+), record (\d+)", capfd.readouterr().err))
    assert skipped == {("0", "7"), ("20", "3")}


def test_buckets_regroup_each_window_of_a_mixture(tmp_path):
    files = two_files(tmp_path, lambda n: b"%d " % (n + 1) * (n * 5 % 8 + 1))
    parser = oi.Parser(batch=lambda records: tf.strings.to_number(tf.strings.split(records), tf.int32))
    plain = oi.InputFn(oi.Mix(files), parser, "train", 6)
    runs = steps_from(plain.replace(batching=oi.Bucket([2, 4, 8], window=4)), (0, 5), hosts=3, limit=12)
    whole, resumed = ([joined(step) for step in run] for run in runs)  # All hosts have one length.
    np.testing.assert_equal(resumed[:7], whole[5:])
    assert {batch.shape[1] for batch in whole} == {2, 4, 8}
    for first in (0, 4, 8):
        given = np.concatenate([batch[:, 0] - 1 for batch in whole[first : first + 4]])
        assert sorted(given) == sorted(n for step in range(first, first + 4) for n in numbers_at(plain, step))


@pytest.mark.grappler
def test_a_saved_mixture_gives_its_steps_on_any_hosts(tmp_path):
    fn = oi.InputFn(oi.Mix(two_files(tmp_path, numbered)), None, "train", 6)
    oi.save(fn, tmp_path / "mix.oi", num_replicas=2)
    loaded = oi.load(tmp_path / "mix.oi").replace(start_step=41)
    assert loaded.fingerprint == fn.fingerprint
    expected = [sorted(numbers_at(fn, step)) for step in range(41, 49)]
    for topology in [(1, 2), (2, 1)]:
        assert [sorted(map(int, joined(step))) for step in steps(loaded, *topology, limit=8)] == expected


@pytest.mark.parametrize("weights", [[1], [0.1, 0.9], [1, 1, 1], [5, 1e-3, 2.7, np.pi, 1], [1e-12, 1]])
@pytest.mark.parametrize("start", [0, 10**15])
def test_every_stretch_keeps_the_weights(weights, start):
    mixing, positions = Mixing(shares_of(weights)), tf.range(start, start + 20_000, dtype=tf.int64)
    sources = mixing.source_at(positions).numpy()
    forks = np.ceil(np.log2(len(weights)))
    for source, weight in enumerate(weights):
        assert np.ptp(np.cumsum((sources == source) - weight / sum(weights))) <= forks
        own = mixing.own_position(source, positions[sources == source])
        assert all(np.diff(own) == 1)
        np.testing.assert_array_equal(mixing.mixed_position(source, own), positions[sources == source])


def test_the_mixture_is_pinned(large_and_small, ten_records):
    mix = oi.Mix([(large_and_small[0], 3), (large_and_small[1], 1), (ten_records, 1.5)])
    fn = oi.InputFn(mix, None, "train", 8, seed=7)
    assert [(path.split("/")[-2], row) for path, row in fn.records_at(10**9)] == [
        ("large", 1959),
        ("ten", 2),
        ("large", 1021),
        ("ten", 3),
        ("large", 358),
        ("small", 70),
        ("large", 205),
        ("ten", 2),
    ]


def test_the_fingerprint_follows_the_ratio_of_the_weights(large_and_small):
    def fingerprint(*weights):
        return oi.InputFn(oi.Mix(zip(large_and_small, weights, strict=True)), None, "train", 4).fingerprint

    assert fingerprint(3, 1) == fingerprint(0.75, 0.25) != fingerprint(2, 1)


def test_what_a_mixture_refuses(ten_records):
    fn = oi.InputFn(oi.Mix([(ten_records, 1)]), None, "train", 4)
    for change in ({"mode": "eval"}, {"epochs": 2}, {"num_examples": 3}):
        with pytest.raises(ValueError, match="for endless training"):
            fn.replace(**change)
    with pytest.raises(ValueError, match="no steps_per_epoch"):
        _ = fn.steps_per_epoch
    for sources, message in [
        ([ten_records], "list of pairs"),
        ([(ten_records, 0)], "above 0"),
        ([(oi.Stream(ten_records), 1)], "indexed sources"),
    ]:
        with pytest.raises(ValueError, match=message):
            oi.Mix(sources)
