import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.frameworks.resuming import resume
from tests.image_files import write_files
from tests.support import (
    assert_same_bytes,
    batches,
    encode,
    example,
    joined,
    picture,
    steps,
    to_number,
    write_numbered,
    write_pictures,
    write_records,
)

NUMBERS = oi.Parser(batch=to_number)


def numbers(fn, limit=None, hosts=1):
    return [sorted(joined(step).tolist()) for step in steps(fn, hosts, limit=limit)]


def flat(fn, limit=None):
    return np.concatenate(batches(fn(), limit)).tolist()


@pytest.fixture
def fifty(tmp_path):
    return write_numbered(tmp_path / "fifty", [20, 30])


@pytest.mark.parametrize(
    ("remainder", "sizes"), [("partial", [4, 4, 4, *[16] * 5, 8]), ("drop", [4, 4, 4, *[16] * 5])]
)
def test_positions_run_on_to_the_end_of_a_finite_run(fifty, remainder, sizes):
    fn = oi.InputFn(fifty, NUMBERS, "train", 4, epochs=2, remainder=remainder)
    larger = fn.changed_at(3, global_batch_size=16)
    found = batches(dataset := larger())
    assert list(map(len, found)) == sizes
    assert np.concatenate(found).tolist() == flat(fn)[: sum(sizes)]
    assert (len(dataset), larger.num_steps, larger.global_batch_size) == (len(sizes), len(sizes), 16)
    assert (fn.num_steps, fn.global_batch_size) == (25, 4)
    assert larger.fingerprint != fn.fingerprint


def test_a_dimension_is_static_unless_it_changes_after_the_start(tmp_path):
    fn = oi.InputFn(
        write_pictures(tmp_path / "a", 12), "classification", "train", 2, params={"output_size": 8}
    )
    larger = fn.changed_at(2, params={"output_size": 12}).changed_at(3, global_batch_size=4)
    dataset, late = larger(), larger.replace(start_step=3)()
    assert dataset.element_spec[0].shape == [None, None, None, 3]
    assert late.element_spec[0].shape == [4, 12, 12, 3]
    found = batches(dataset, 4)
    assert [images.shape[:2] for images, _ in found] == [(2, 8), (2, 8), (2, 12), (4, 12)]
    assert_same_bytes(found[:2], batches(fn(), 2))
    assert_same_bytes(found[3:], batches(late, 1))
    assert larger.replace(mode="eval")().element_spec[0].shape[1:] == [12, 12, 3]
    with pytest.raises(ValueError, match="not their structure or types"):
        fn.changed_at(2, params={"dtype": "uint8"})()


def test_only_the_batch_sizes_from_the_start_on_have_to_suit_the_replicas(fifty):
    fn = oi.InputFn(fifty, NUMBERS, "train", 5).changed_at(3, global_batch_size=8)
    assert numbers(fn.replace(start_step=3), 4, hosts=4) == numbers(fn, 7)[3:]
    with pytest.raises(ValueError, match="global_batch_size=5 can't be split over 4"):
        fn(tf.distribute.InputContext(4, 0, 4))


def test_a_damaged_record_can_go_and_any_other_is_still_named(tmp_path):
    path = write_records(tmp_path / "a", [b"%4d" % number for number in range(8)])
    content = (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(content.replace(b"   2", b"   x").replace(b"   6", b"   y"))
    fn = oi.InputFn(path, NUMBERS, "train", 4, epochs=2, shuffle=False, remainder="pad")
    clean = fn.changed_at(0, without=[(path, 2), (path, 6)])
    found = np.reshape(flat(clean), [2, 8])
    assert np.delete(found, [2, 6], 1).tolist() == [[0, 1, 3, 4, 5, 7]] * 2
    assert not {2, 6} & set(found.ravel())
    assert [ordinal for step in range(4) for _, ordinal in clean.records_at(step)] == found.ravel().tolist()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"a, record 6.* is damaged"):
        flat(fn.changed_at(0, without=[(path, 2)]))


def sequences(folder, count, name="a"):
    records = [example(ids=[number] * (1 + number * 5 % 12)) for number in range(count)]
    return write_records(folder / name, records)


def ids(record):
    return tf.sparse.to_dense(
        tf.io.parse_single_example(record, {"ids": tf.io.VarLenFeature(tf.int64)})["ids"]
    )


def test_a_bucket_ends_its_window_first_but_leaves_records_out_at_once(tmp_path):
    fn = oi.InputFn(sequences(tmp_path, 48), ids, "train", 4, batching=oi.Bucket([4, 8, 12], window=4))
    usual = [batch[:, 0].tolist() for batch in batches(fn(), 4)]
    assert [ordinal for _, ordinal in fn.records_at(2)] == usual[2]
    changed = fn.changed_at(1, global_batch_size=8, without=fn.records_at(2))
    found = [batch[:, 0].tolist() for batch in batches(changed(), 8)]
    assert found[:2] + found[3:4] == usual[:2] + usual[3:]
    assert len(found[2]) == 4
    assert not set(found[2]) & set(usual[2])
    assert [ordinal for _, ordinal in changed.records_at(2)] == found[2]
    assert list(map(len, found[4:])) == [8] * 4
    assert sorted(np.concatenate([*usual, *found[4:]])) == list(range(48))

    # A resume in mid-window finds the same change.
    resume(fn, str(tmp_path), 0)
    resume(again := fn.replace(global_batch_size=8), str(tmp_path), 3)
    later = steps(again.replace(start_step=3), 2, limit=5)
    assert [sorted(joined(step)[:, 0]) for step in later] == list(map(sorted, found[3:]))


def photos(folder, count):
    write_files(
        folder, {f"{'ab'[n % 3 == 0]}/{n}.png": encode(picture(n, 8, 8), "PNG") for n in range(count)}
    )
    return oi.Images(folder)


def names(fn, start, stop):
    return [path.rpartition("/")[2] for step in range(start, stop) for path, _ in fn.records_at(step)]


@pytest.mark.parametrize("cache", [False, "decoded"])
def test_added_images_come_from_the_next_epoch_on(tmp_path, cache):
    def input_of(count, start_step=0):
        side = photos(tmp_path / "photos", count).holdout(0.25)[0]
        parser = oi.make_parser("classification", {"output_size": 4}, "train")
        parser = parser.then(batch=lambda images, labels, record_id: record_id)
        return oi.InputFn(side, parser, "train", 1, cache=cache, start_step=start_step)

    old = input_of(20)
    resume(old, str(tmp_path), 0)
    new = input_of(32, 5)
    resume(new, str(tmp_path), 5)
    sizes = old.num_examples, new.num_examples
    assert sizes[0] < sizes[1]
    files = new.source.column("image/filename")
    found = [files[number].decode().rpartition("/")[2] for number in flat(new, sum(sizes) - 5)]
    assert found == names(new, 5, sum(sizes))
    assert names(new, 0, sizes[0]) == names(old, 0, sizes[0])
    assert len(set(found[-sizes[1] :])) == sizes[1]


def test_a_balanced_source_may_grow(tmp_path):
    for file in range(3):
        records = [example(ids=[n], y=int(n % 4 == 0)) for n in range(8 * file, 8 * file + 8)]
        write_records(tmp_path / f"{2 - file}", records)

    def balanced(files):
        return oi.TFRecords([tmp_path / f"{2 - file}" for file in range(files)]).balanced("y")

    fn = oi.InputFn(balanced(2), ids, "train", 4)
    found = np.ravel(flat(fn.changed_at(1, source=balanced(3)), 16))
    assert found[:16].tolist() == np.ravel(flat(fn, 4)).tolist()
    assert set(found[16:]) == set(range(24))
    assert np.mean(found[16:] % 4 == 0) == 0.5


def test_a_saved_pipeline_has_the_changes(fifty, tmp_path):
    other = write_numbered(tmp_path / "other", [9], first=100)
    fn = oi.InputFn(fifty, NUMBERS, "train", 4)
    fn = fn.changed_at(2, global_batch_size=6, without=fn.records_at(3))
    fn = fn.changed_at(4, source=oi.Mix([(fn.source, 1), (other, 2)]))
    oi.save(fn, tmp_path / "train.oi", num_replicas=2)
    assert numbers(oi.load(tmp_path / "train.oi").replace(start_step=1), 6, hosts=2) == numbers(fn, 7)[1:]


def test_what_is_no_exact_change_is_refused(fifty, tmp_path):
    source, other = oi.TFRecords(fifty), write_numbered(tmp_path / "other", [60], first=100)
    fn = oi.InputFn(source, NUMBERS, "train", 4)
    split = fn.replace(source=source.holdout(0.4)[0])
    for message, change in [
        ("doesn't continue", lambda: fn.changed_at(3, source=other)),
        ("doesn't continue", lambda: fn.changed_at(3, source=source.select(range(40)))),
        (
            "doesn't continue",
            lambda: fn.changed_at(3, source=oi.Mix([(source.select(range(9)), 1), (other, 1)])),
        ),
        ("keep their side", lambda: split.changed_at(3, source=source.holdout(0.1)[0])),
        ("order of their steps", lambda: fn.changed_at(3, global_batch_size=8).changed_at(2, without=[])),
        ("record 20 of .*part-000, which", lambda: fn.changed_at(3, without=[(f"{fifty}/part-000", 20)])),
        ("list of pairs", lambda: fn.changed_at(3, without=[7])),
        ("would be ignored", lambda: fn.changed_at(3, params={"output_size": 8})),
        ("global_batch_size", lambda: fn.changed_at(3, global_batch_size=0)),
        ("is for training", lambda: fn.replace(mode="eval").changed_at(3, global_batch_size=8)),
        ("Stream", lambda: fn.replace(source=oi.Stream(f"{fifty}/*")).changed_at(3, global_batch_size=8)),
        (
            "all the records",
            lambda: fn.changed_at(0, without=[each for step in range(13) for each in fn.records_at(step)])(),
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            change()


def test_a_resume_refuses_records_that_were_not_only_added(tmp_path, caplog):
    def resumed(counts, size=0.4, first=0):
        source = oi.TFRecords(write_numbered(tmp_path / "data", counts, first=first)).holdout(size)[0]
        return resume(oi.InputFn(source, None, "train", 4), str(tmp_path), 3)

    resumed([20])
    for arguments in [([20, 20], 0.2), ([20, 20], 0.4, 1), ([21, 20],)]:
        with pytest.raises(ValueError, match="Records count as added only if"):
            resumed(*arguments)
    assert resumed([20, 20]) == 3
    assert "more examples from the next epoch on" in caplog.text
    for path in (tmp_path / "input_records").iterdir():
        path.unlink()
    with pytest.raises(ValueError, match="if the run has stored which"):
        resumed([20, 20, 20])


def test_a_change_ahead_of_the_checkpoint_may_be_made_moved_or_dropped(fifty, tmp_path, caplog):
    fn = oi.InputFn(fifty, NUMBERS, "train", 4)
    resume(fn.changed_at(10, global_batch_size=8), str(tmp_path), 0)
    for again in (fn.replace(), fn.changed_at(6, global_batch_size=2)):
        expected = again.records_at(12)
        resume(again, str(tmp_path), 5)
        assert again.records_at(12) == expected
    assert not caplog.text


@pytest.mark.parametrize("epochs", [None, 1])
def test_a_loader_goes_on_through_any_number_of_changes(tmp_path, epochs):
    state, found, lengths = None, [], []
    for counts, size, count in [([20], 4, 2), ([20], 6, 1), ([20, 10], 2, 6), ([20, 10], 12, 5)]:
        fn = oi.InputFn(write_numbered(tmp_path, counts), NUMBERS, "train", size, epochs=epochs)
        loader = oi.Loader(fn)
        lengths.append(len(loader.state_dict()["input"]))
        if state:
            loader.load_state_dict(state)
        while count:
            for batch in loader:
                found += batch.tolist()
                if not (count := count - 1):
                    break
        state = loader.state_dict()
        lengths.append(len(state["input"]))
    assert [sorted(found[a:b]) for a, b in [(0, 20), (20, 50)]] == [list(range(20)), list(range(30))]
    assert len(set(found[50:80])) == len(found[50:80]) > 20
    assert len(set(lengths)) == 1  # Orbax restores only into a tree of the same shape.
    assert loader.records_at(13)[-1][1] == found[-1] % 20
