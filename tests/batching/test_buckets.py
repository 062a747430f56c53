import itertools

import numpy as np
import pytest
import tensorflow as tf
from absl import flags

import official_inputs as oi
from official_inputs.batching import buckets
from official_inputs.batching.buckets import best_lengths, lengths_beyond
from official_inputs.cli import pipeline_flags
from official_inputs.input_fn import pipeline_of
from official_inputs.inspection.bucket_padding import bucket_summary
from official_inputs.inspection.parser_check import ParserCheck
from official_inputs.order.steps import Host
from tests.support import batches, joined, steps, with_grappler, write_records

LENGTHS = [4, 8, 16]
SIZES = np.random.default_rng(0).integers(1, 17, 97)


def sequences(folder, sizes=SIZES):
    """Record `n` is the number `n + 1`, repeated."""
    return write_records(folder / "sequences", (b"%d " % (n + 1) * size for n, size in enumerate(sizes)))


def tokens(records):
    return tf.strings.to_number(tf.strings.split(records), tf.int32)


def numbers_in(step):
    return sorted(joined(step)[:, 0] - 1)


def test_steps_are_alike_in_length_and_the_same_on_any_topology(tmp_path):
    fn = oi.InputFn(sequences(tmp_path), tokens, "train", 6, batching=oi.Bucket(LENGTHS, window=5))
    alone = steps(fn, limit=20)
    for (batch,) in alone:
        sizes = np.count_nonzero(batch, axis=1)
        assert list(sizes) == list(SIZES[batch[:, 0] - 1])
        assert batch.shape == (6, min(length for length in LENGTHS if length >= sizes.max()))
    plain = fn.replace(batching=None)
    for first in range(0, 20, 5):
        window = [record for step in range(first, first + 5) for _, record in plain.records_at(step)]
        assert sorted(n for step in alone[first : first + 5] for n in numbers_in(step)) == sorted(window)

    # `joined` fails unless all replicas have one length.
    resumed = steps(fn.replace(start_step=7, parser=oi.Parser(batch=tokens)), 2, 3, limit=13)
    assert [numbers_in(step) for step in resumed] == [numbers_in(step) for step in alone[7:]]
    assert fn.fingerprint != plain.fingerprint


@pytest.mark.grappler
def test_the_order_is_pinned(tmp_path):
    source = sequences(tmp_path, [1, 9, 5, 2, 16, 7, 3, 12])
    fn = oi.InputFn(source, tokens, "train", 2, batching=oi.Bucket(LENGTHS, window=4))
    assert [list(batch[:, 0] - 1) for batch in batches(fn(), 8)] == [
        [5, 1],
        [6, 0],
        [7, 4],
        [3, 2],
        [3, 0],
        [4, 7],
        [5, 1],
        [6, 2],
    ]


@pytest.mark.parametrize(
    ("remainder", "last_sizes"), [with_grappler("partial", [[2, 1, 1], [1, 1, 1]]), ("pad", [[2] * 3] * 2)]
)
def test_each_pass_gives_every_example_and_no_empty_batch(tmp_path, remainder, last_sizes):
    parser = oi.Parser(each=tokens, batch=lambda rows: (rows, rows[:, 0] - 1))
    bucket = oi.Bucket(LENGTHS, window=4)  # The 17th step would be a window of one row.
    fn = oi.InputFn(sequences(tmp_path), parser, "eval", 6, epochs=2, remainder=remainder, batching=bucket)
    given = steps(fn, replicas_per_host=3)
    for one_pass in (given[:17], given[17:]):
        columns = [joined(step) for step in one_pass]
        real = [n for each in columns for n in (each[1][each[2] > 0] if remainder == "pad" else each[1])]
        assert sorted(real) == list(range(97))
        assert [[len(part[1]) for part in step] for step in one_pass[-2:]] == last_sizes


def test_a_sequence_over_the_last_length_is_a_bad_record(tmp_path):
    path = sequences(tmp_path, [3, 16, 17, 2])
    fn = oi.InputFn(path, oi.Parser(batch=tokens), "eval", 2, batching=oi.Bucket(LENGTHS))
    with pytest.raises(tf.errors.OpError, match="has length 17, and the limit is 16") as caught:
        batches(fn())
    assert f"{path}, record 2" in caught.value.message
    assert [batch.shape for batch in batches(fn.replace(on_error="skip")())] == [(2, 4), (1, 16)]


def cells(found, lengths):
    return np.array(lengths)[np.searchsorted(lengths, found)].sum()


@pytest.mark.parametrize("most", [1, 2, 4, 20])
def test_no_other_lengths_pad_less(most):
    found = np.random.default_rng(most).geometric(0.3, 200)
    *shorter, longest = np.unique(found).tolist()
    others = itertools.combinations(shorter, min(most - 1, len(shorter)))
    chosen = best_lengths(found, most)
    assert len(chosen) <= most
    assert cells(found, chosen) == min(cells(found, [*each, longest]) for each in others)


def test_the_choice_is_pinned():
    assert best_lengths(np.arange(100_000) ** 2 // 1000, 4) == [1181571, 3548584, 6538177, 9999800]
    assert best_lengths(np.array([0, 0])) == best_lengths(np.array([])) == [1]
    assert lengths_beyond(250, None)[:6] == [256, 320, 384, 448, 512, 640]
    assert (lengths_beyond(250, 400), lengths_beyond(250, 250)) == ([256, 320, 384, 400], [])


def test_chosen_lengths_go_by_the_data_alone_and_none_is_too_long(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "_SAMPLE_EXAMPLES", 10)
    sizes = [70, *SIZES[1:]]
    records = [*(b"%d " % (n + 1) * size for n, size in enumerate(sizes)), b"bad"]
    path = write_records(tmp_path / "a", records)
    oi.register_parser("numbers")(lambda params, mode: oi.Parser(each=tokens))
    values = flags.FlagValues()
    pipeline_flags.define_flags(values)
    values(["check", "--parser=numbers", "--mode=eval", "--seed=5", "--bucket_lengths=auto"])
    with pipeline_flags.opened(values, [path]) as spec:
        pipeline = pipeline_of(fn := spec.input_fn)
    bucket = pipeline.batching
    # The sample is what seed 0 gives first in training, whatever the run. It lacks the longest.
    sample = oi.InputFn(path, None, "train", 10).records_at(0)
    assert (list(bucket.lengths), bucket.window) == (sorted({sizes[n] for _, n in sample}), 7)
    assert fn.fingerprint == fn.replace(batching=oi.Bucket(bucket.lengths, window=7)).fingerprint

    rows = bucket._open(pipeline.reader, Host(0, 1, 1), pipeline.parsing.measure)(tf.constant(0, tf.int64))
    padded = {n: step.lengths[0] for step in batches(rows) for n in step.numbers}
    assert all(padded[n] >= size for n, size in enumerate(sizes))
    assert max(padded.values()) == 80  # The bad record doesn't count as longer.
    assert [n for n, _ in ParserCheck(spec.recipe, spec.mode, records).failures(records, 0)] == [97]
    assert bucket_summary(spec)["lengths"][-3:] == [56, 64, 80]


@pytest.mark.parametrize(
    ("record_bytes", "given", "window"),
    [(100, {}, 128), (2**23, {}, 32), (2**30, {}, 8), (100, {"window": 32}, 32)],
)
def test_the_chosen_window_is_pinned(tmp_path, monkeypatch, record_bytes, given, window):
    monkeypatch.setattr(buckets, "sampled_lengths", lambda *_: SIZES)
    monkeypatch.setattr(buckets, "_record_bytes", lambda _: record_bytes)
    fn = oi.InputFn(sequences(tmp_path, [1] * 200), tokens, "train", 1, batching=oi.Bucket("auto", **given))
    assert pipeline_of(fn).batching.window == window


def test_what_bucket_refuses(tmp_path):
    path, bucket = sequences(tmp_path), oi.Bucket(LENGTHS)
    for lengths in ([], [8, 4], [0, 4], 8, [2.5], "Auto"):
        with pytest.raises(ValueError, match="must be whole numbers above 0 that ascend"):
            oi.Bucket(lengths)
    with pytest.raises(ValueError, match="Bucket needs an index"):
        oi.InputFn(oi.Stream(path), tokens, "train", 2, batching=bucket)
    with pytest.raises(ValueError, match="nothing to group by"):
        oi.InputFn(path, tf.strings.length, "train", 2, batching=bucket)()
