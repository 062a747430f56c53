"""`python=` functions and `Indexable`. Workers get what is defined inside a test by value."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import assert_same_bytes, batches, joined, steps, to_number, write_numbered, write_pictures


def data_set(length, item):
    class Items:
        def __len__(self):
            return length

        def __getitem__(self, index):
            return item(index)

    return oi.Indexable(Items())


def in_order(found):
    """Each step's rows by their first column, however they were dealt."""
    return [
        tf.nest.map_structure(lambda x, step=step: x[np.argsort(step[0])], step)
        for step in map(joined, found)
    ]


def test_every_generator_is_seeded_for_its_example():
    class Transform:
        def set_random_seed(self, seed):
            self.generator = random.Random(seed)

    held = [Transform(), Transform()]

    def augment(index, noise, rng):
        own = [each.generator.random() for each in held]
        return (
            index,
            [noise, random.random(), np.random.rand(), rng.random(), *own],
            "tensorflow" in sys.modules,
        )

    fn = oi.InputFn(
        data_set(12, lambda index: (index, np.random.rand())), oi.Parser(python=augment), "train", 6
    )
    found = in_order(steps(fn, limit=4))
    assert_same_bytes(in_order(steps(fn.replace(start_step=1), 3, limit=3)), found[1:])
    indices, draws, has_tensorflow = joined(found)
    assert sorted(indices) == sorted([*range(12)] * 2)
    assert (draws.dtype, len(np.unique(draws))) == (np.float32, draws.size)
    assert not has_tensorflow.any()
    with pytest.raises(ValueError, match="could go on augmenting"):
        fn.replace(mode="eval")


def test_getitems_serves_only_while_nothing_draws():
    class Items:
        def __len__(self):
            return 64

        def __getitem__(self, index):
            return index, random.random() if index == 33 else 0.0

        def __getitems__(self, indices):
            return [(index, self[index][1] or -1.0) for index in indices]

    fn = oi.InputFn(oi.Indexable(Items()).select(range(20)), None, "eval", 20)
    assert batches(fn())[0][1].tolist() == [-1] * 20
    whole = fn.replace(source=oi.Indexable(Items()), global_batch_size=64)
    assert batches(whole())[0][1][33] == batches(whole())[0][1][33] > 0


def test_a_generator_of_its_own_is_refused(ten_records):
    private = np.random.default_rng(0)
    with pytest.raises(ValueError, match="a parameter rng"):
        oi.InputFn(ten_records, oi.Parser(python=lambda record: private.random()), "train", 2)


def test_it_follows_and_precedes_tensorflows_functions(tmp_path):
    path = write_pictures(tmp_path / "a", 4)
    images = oi.make_parser("classification", {"output_size": 4}, "eval")
    parser = images.then(
        python=lambda image, label, record_id: {"x": image[::-1], "y": [label] * (record_id + 1)}
    )
    parser = parser.then(each=lambda row: (row["x"], tf.reduce_sum(row["y"]))).then(
        python=lambda x, y: (x, str(y))
    )
    ((plain, _),) = batches(oi.InputFn(path, images, "eval", 4, cache="decoded")())
    ((flipped, sums),) = batches(oi.InputFn(path, parser, "eval", 4, cache="decoded")())
    assert np.array_equal(flipped, plain[:, ::-1])
    assert sums.tolist() == [b"0", b"2", b"6", b"12"]

    features = oi.Parser(python=lambda example: (example["image/encoded"][:2], example["image/class/label"]))
    assert_same_bytes(
        batches(oi.InputFn(path, features, "eval", 4)()),
        [(np.array([b"\xff\xd8"] * 4, object), np.arange(4))],
    )
    after_batch = oi.Parser(batch=to_number).then(python=lambda number: number + 0.5)
    assert batches(oi.InputFn(write_numbered(tmp_path / "b", [2]), after_batch, "eval", 2)())[0].tolist() == [
        0.5,
        1.5,
    ]


def test_a_failure_shows_the_traceback_and_the_index_and_can_be_skipped():
    def item(index):
        return {"n": index, "x": np.zeros(2), "y": 1 // (index - 41)}

    fn = oi.InputFn(data_set(200, item).select(range(40, 200)), None, "eval", 4)
    with pytest.raises(
        oi.DataError, match=r"(?s)Items \w+, index 41: .*line \d+, in item.*ZeroDivisionError"
    ):
        next(oi.Loader(fn))
    skipping = fn.replace(on_error="skip")
    assert batches(skipping(), 1)[0]["n"].tolist() == [40, 42, 43]
    with pytest.raises(
        oi.DataError, match=r"(?s)index 47: .*shape \(3,\) where the first examples have \(2,\)"
    ):
        list(oi.Loader(fn.replace(source=data_set(200, lambda index: np.zeros(2 + (index == 47))))))


def test_variable_lengths_go_into_buckets_on_any_number_of_hosts():
    waves = data_set(24, lambda index: (index, np.random.rand(1 + index % 6, 2)))
    fn = oi.InputFn(waves, None, "train", 3, batching=oi.Bucket([2, 4, 6], window=8, pad_value=-1))
    found = in_order(steps(fn, limit=8))
    assert_same_bytes(in_order(steps(fn.replace(start_step=3), 3, limit=5)), found[3:])
    for indices, rows in found:
        assert np.sum(rows[..., 0] >= 0, 1).tolist() == (1 + indices % 6).tolist()
    assert sum(rows.shape[1] for _, rows in found) <= 36


def test_a_data_set_has_columns_splits_and_the_built_in_parsers():
    source = data_set(12, lambda index: (np.full((4, 4, 3), index, np.uint8), index % 2))
    assert source.column(1).tolist() == source.column("label").tolist() == [0, 1] * 6
    rest, held = source.holdout(4, stratify="label")
    params = {"output_size": 2, "dtype": "uint8"}
    fn = oi.InputFn(
        oi.Mix([(rest.balanced("label"), 2), (held, 1)]), "classification", "train", 12, params=params
    )
    ((images, labels),) = batches(fn(), 1)
    assert sorted(images[:, 0, 0, 0]) == list(range(12))
    assert (images[:, 0, 0, 0] % 2).tolist() == labels.tolist()
    other = data_set(12, lambda index: (np.zeros((4, 4, 3), np.uint8), index % 3))
    assert oi.InputFn(other, None, "train", 2).fingerprint != oi.InputFn(source, None, "train", 2).fingerprint
    with pytest.raises(ValueError, match="may differ in each epoch"):
        fn.replace(cache=True)


def test_a_killed_worker_is_replaced_and_a_deadly_example_is_named(tmp_path):
    def item(index):
        if index == 75 or (index == 41 and not (tmp_path / "once").exists()):
            (tmp_path / "once").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return index

    fn = oi.InputFn(data_set(640, item), None, "eval", 25)
    loader = oi.Loader(fn)
    assert np.concatenate([next(loader) for _ in range(3)]).tolist() == list(range(75))
    with pytest.raises(oi.DataError, match=r"(?s)index 75: .*killed 3 times"):
        next(loader)


def test_no_worker_outlives_its_parent():
    program = (
        "import time; from official_inputs.python import pool, shipping;"
        "work = pool.Program([], [shipping.Shipped(time.sleep, '')], 2); work.each(pool.WantedExamples([0], "
        "[0], "
        "None, [0]), str);"
        "print(flush=True); work.each(pool.WantedExamples([0], [0], None, [99]), str)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        parent.kill()
    assert len(workers) == 2

    def is_running(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + 30
    while any(map(is_running, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_function_that_cannot_be_traced_is_told_about_python(ten_records):
    for function in (lambda record: np.asarray(record), lambda record: record.decode()):
        with pytest.raises(ValueError, match=r"oi\.Parser\(python="):
            oi.InputFn(ten_records, function, "eval", 2)()
