import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.order.mixing import Mixing
from tests.support import joined, steps, to_number, write_numbered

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


@pytest.mark.parametrize("weights", [[1], [0.1, 0.9], [1, 1, 1], [5, 1e-3, 2.7, np.pi, 1], [1e-12, 1]])
@pytest.mark.parametrize("start", [0, 10**15])
def test_every_stretch_keeps_the_weights(weights, start):
    mixing, positions = Mixing(weights), tf.range(start, start + 20_000, dtype=tf.int64)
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
