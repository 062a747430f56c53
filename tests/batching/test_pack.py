import collections

import numpy as np
import pytest

import official_inputs as oi
from official_inputs.frameworks.resuming import resume
from official_inputs.order.packing import BestFit
from tests.support import assert_same_bytes, batches, example, joined, steps, write_records

SPAN = 100  # A token is its document's number times this, plus its place, plus 2.


def corpus(path, lengths, first=0, **others):
    rows = [[(first + n) * SPAN + 2 + place for place in range(size)] for n, size in enumerate(lengths)]
    records = [example(inputs=row, **{key: make(row) for key, make in others.items()}) for row in rows]
    return write_records(path, records), sorted(token for row in rows for token in row)


def lengths(count, longest, seed=0):
    return np.random.default_rng(seed).integers(1, longest + 1, count).tolist()


def packed(source, batch, length, mode="train", params=None, join=False, **arguments):
    pack = oi.Pack(length, join=join)
    return oi.InputFn(source, "language_model", mode, batch, params=params, batching=pack, **arguments)


def tokens(found):
    return [int(x) for batch in found for x in batch["inputs"][batch["inputs_segmentation"] > 0]]


def rows_of(found):
    return [tuple(row) for batch in found for row in batch["inputs"].tolist()]


def rows_by_plain_best_fit(sizes, length):
    rooms = []
    for size in sorted(sizes, reverse=True):
        fitting = [room for room in rooms if room >= size]
        if fitting:
            rooms.remove(min(fitting))
        rooms.append(min(fitting, default=length) - size)
    return sorted(rooms)


@pytest.mark.parametrize("seed", range(30))
def test_the_plan_is_best_fit_longest_first(seed):
    rng = np.random.default_rng(seed)
    length = int(rng.integers(2, 60))
    sizes = rng.integers(1, rng.integers(1, length + 1) + 1, rng.integers(1, 200))
    documents, counts = BestFit.of(sizes, length).rows()
    assert sorted(documents) == list(range(len(sizes)))
    rooms = length - np.add.reduceat(sizes[documents], np.cumsum(counts) - counts)
    assert sorted(rooms) == rows_by_plain_best_fit(sizes.tolist(), length)


@pytest.mark.parametrize("join", [False, True])
def test_each_token_comes_once_an_epoch_on_any_hosts_and_from_any_step(tmp_path, join):
    sizes = [*lengths(70, 9), 16, 32, 37]
    path, every = corpus(tmp_path / "a", sizes, weight=lambda row: [x / 2 for x in row])
    fn = packed(path, 3, 16, join=join, epochs=3, remainder="partial")
    found, count = batches(fn()), fn.num_examples
    rows = {key: np.concatenate([batch[key] for batch in found]) for key in found[0]}
    assert rows["inputs"].shape == (3 * count, 16)
    assert count == -(-len(every) // 16)
    epochs = [{key: x[n * count : (n + 1) * count] for key, x in rows.items()} for n in range(3)]
    assert all(sorted(tokens([each])) == every for each in epochs)
    assert len(set(rows_of(epochs[:1])) & set(rows_of(epochs[1:]))) < count / 2
    np.testing.assert_array_equal(rows["weight"], rows["inputs"] / 2)

    pieces = collections.Counter()
    for ids, segments, positions in zip(
        *(epochs[0]["inputs" + end] for end in ("", "_segmentation", "_position")), strict=True
    ):
        for number in range(1, segments.max() + 1):
            own = ids[segments == number]
            assert positions[segments == number].tolist() == (own - own[0]).tolist() == list(range(len(own)))
            pieces[own[0] // SPAN] += 1
    assert join or [pieces[n] for n in range(len(sizes))] == [-(-size // 16) for size in sizes]

    for step in (0, count // 3, len(found) - 1):
        assert {n for _, n in fn.records_at(step)} == {x // SPAN for x in tokens([found[step]])}
    assert_same_bytes([joined(step) for step in steps(fn.replace(start_step=7), 3, limit=9)], found[7:16])


def test_evaluation_counts_each_token_once(tmp_path):
    path, every = corpus(tmp_path / "a", lengths(40, 30))
    fn = packed(path, 12, 16, "eval", {"with_labels": True}, remainder="pad")
    found = [joined(step) for step in steps(fn, 2, singly=True)]
    assert fn.num_examples % 12
    assert sorted(tokens(found)) == every
    for batch in found:
        np.testing.assert_array_equal(
            batch["labels"], np.where(batch["inputs_position"] > 0, batch["inputs"], -100)
        )


def test_a_mixtures_weights_count_tokens(tmp_path):
    full, _ = corpus(tmp_path / "full", [8] * 40)
    loose, _ = corpus(tmp_path / "loose", [9] * 40, first=100)
    found = np.array(tokens(batches(packed(oi.Mix([(full, 3), (loose, 1)]), 20, 16)(), 50)))
    assert np.mean(found > 100 * SPAN) == pytest.approx(0.25, abs=0.005)


def test_no_token_is_lost_or_repeated_through_changes_and_a_resume(tmp_path):
    made = [corpus(tmp_path / f"{n}", lengths(50 + 10 * n, 20, n), first=100 * n) for n in range(3)]
    sources = [oi.TFRecords(path) for path, _ in made]

    def mix(*weights):
        return oi.Mix(list(zip(sources, weights, strict=True)))

    def run(start):
        fn = packed(mix(5, 3, 2), 6, 16, start_step=start)
        return fn.changed_at(3, source=mix(1, 2, 7)).changed_at(6, batching=oi.Pack(40))

    resume(first := run(0), str(tmp_path), 0)
    found = batches(first(), 45)
    assert [batch["inputs"].shape[1] for batch in found[5:7]] == [16, 40]
    second = run(7)
    assert resume(second, str(tmp_path), 7) == 7
    later = [sorted(rows_of(step)) for step in steps(second, 3, limit=5)]
    assert later == [sorted(rows_of([batch])) for batch in found[7:12]]
    for number, (_, every) in enumerate(made):
        own = [x for x in tokens(found) if x // (100 * SPAN) == number]
        assert len(own) > len(every)
        for start in range(0, len(own) - len(every), len(every)):
            assert sorted(own[start : start + len(every)]) == every


def test_a_record_that_is_left_out_leaves_a_gap(tmp_path):
    fn = packed(corpus(tmp_path / "a", lengths(30, 9))[0], 2, 16)
    bad = fn.records_at(2)[1]
    found = batches(fn.changed_at(1, without=[bad])(), 4)
    assert tokens(found) == [x for x in tokens(batches(fn(), 4)) if x // SPAN != bad[1]]


def test_a_conversation_is_cut_only_on_request(tmp_path):
    path, every = corpus(tmp_path / "a", [3, 20, 5], loss_mask=lambda row: [x % 2 for x in row])
    with pytest.raises(oi.DataError, match=r"has 20 tokens.*cut=True"):
        packed(path, 1, 16)()
    found = batches(oi.InputFn(path, "language_model", "eval", 1, batching=oi.Pack(16, cut=True))())
    assert sorted(tokens(found)) == every
    assert all((batch["loss_mask"] == batch["inputs"] % 2).all() for batch in found)


def test_what_cannot_be_packed_is_named(tmp_path):
    for features, message in [
        ({"inputs": [2], "targets": [3]}, "pairs"),
        ({"inputs": [2], "inputs_segmentation": [1]}, "packed already"),
        ({"words": [2]}, "the records have words"),
    ]:
        path = write_records(tmp_path / message.replace(" ", "_"), [example(**features)])
        with pytest.raises(ValueError, match=message):
            packed(path, 1, 8)()
