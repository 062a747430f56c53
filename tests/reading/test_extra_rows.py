import collections

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, image_parser, joined, steps, steps_from, to_number, write_numbered


def _parser(**needs):
    def parse(inputs):
        others = [(to_number(other), numbers) for other, numbers in inputs.partners]
        return tf.stack([to_number(inputs.records), inputs.seeds[:, 0], *tf.nest.flatten(others)], 1)

    return image_parser(parse, takes=("seed",), **needs)


def _sorted_rows(run):
    return [sorted(joined(step).tolist()) for step in run]


@pytest.mark.parametrize(("compression", "repeats", "partners"), [(None, 5, 0), ("GZIP", 2, 2)])
def test_rows_are_the_same_on_any_hosts_and_after_a_resume(
    tmp_path, small_pool, compression, repeats, partners
):
    folder = write_numbered(tmp_path, [50, 61, 20], compression)
    fn = oi.InputFn(folder, _parser(repeats=repeats, partners=partners), "train", 12, epochs=2, seed=3)
    assert (fn.num_examples, fn.steps_per_epoch) == (131 * repeats, -(-131 * repeats // 12))
    alone, (whole, resumed) = steps(fn), steps_from(fn, [0, 7], hosts=3)
    assert _sorted_rows(whole)[:-2] == _sorted_rows(alone)[:-2]
    assert _sorted_rows(resumed) == _sorted_rows(whole)[7:]

    rows = np.concatenate([joined(step) for step in alone])
    for epoch in rows[:, 0].reshape(2, 131, repeats):
        assert sorted(epoch[:, 0]) == list(range(131))
        assert (epoch == epoch[:, :1]).all()
    assert len(set(rows[:, 1])) == len(rows), "Each copy has a seed of its own."
    firsts = dict(zip(sorted(map(str, tmp_path.glob("part-???"))), [0, 50, 111], strict=True))
    assert [firsts[path] + ordinal for path, ordinal in fn.records_at(7)] == rows[84:96, 0].tolist()
    for column in range(2, 2 + 2 * partners, 2):
        assert (rows[:, column] == rows[:, column + 1]).all()
        assert len(set(rows[:, column])) == 131
        assert (rows[:, column] == rows[:, 0]).mean() < 0.05


def test_a_mix_keeps_its_weights(tmp_path):
    first, second = write_numbered(tmp_path / "a", [9]), write_numbered(tmp_path / "b", [7], first=100)
    fn = oi.InputFn(oi.Mix([(first, 3), (second, 1)]), _parser(repeats=3, partners=1), "train", 8)
    rows = np.concatenate([joined(step) for step in steps(fn, hosts=2, limit=9)])
    assert rows.shape == (72, 4)
    assert set(collections.Counter(rows[:24, 0]).values()) == {3}
    counts = collections.Counter(rows[:, 0])
    assert [counts[number] for number in range(9)] == [6] * 9
    assert sum(count for number, count in counts.items() if number >= 100) == 18


def test_partners_share_one_cache(tmp_path, bucket, remote):
    write_numbered(tmp_path, [2000])
    fn = oi.InputFn(bucket.put_folder(tmp_path, remote), _parser(partners=3), "train", 4, cache=True)
    dataset = fn()
    bucket.reset()
    assert batches(dataset, 1)[0].shape == (4, 8)
    assert 1 <= bucket.fetched_bytes / (tmp_path / "part-000").stat().st_size < 2


def test_only_repeats_change_the_fingerprint(ten_records):
    plain, paired, repeated = (
        oi.InputFn(ten_records, _parser(**needs), "train", 2).fingerprint
        for needs in ({}, {"partners": 3}, {"repeats": 2})
    )
    assert plain == paired != repeated


def test_a_stream_is_refused(ten_records):
    with pytest.raises(ValueError, match="repeated_augment"):
        oi.InputFn(oi.Stream(ten_records), _parser(repeats=2), "train", 2)


def test_an_epochs_steps_count_the_repeats(ten_records):
    fn = oi.InputFn(ten_records, _parser(repeats=3), "train", 12, remainder="drop")
    assert fn.steps_per_epoch == 2
    with pytest.raises(ValueError, match="A Mix has no steps_per_epoch"):
        _ = fn.replace(source=oi.Mix([(ten_records, 1), (ten_records, 2)])).steps_per_epoch
