"""`Loader` in one process. What needs JAX or PyTorch is in `test_arrays.py`."""

import itertools
import json
import multiprocessing
import pickle
import time
import zlib

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs import gpu_memory
from tests.frameworks.test_resuming import STAGE
from tests.support import (
    batches,
    callbacks_in,
    image_record,
    to_number,
    write_numbered,
    write_pictures,
    write_records,
)

FACTS = {
    "block_bytes": 2432,
    "global_batch_size": 4,
    "num_examples": 10,
    "order version": 1,
    "records": "65d9e7ddb0022422",
    "seed": 0,
    "steps in each pass": None,
}


def taken(loader, count=None):
    return [batch.tolist() for batch in itertools.islice(loader, count)]


def test_it_gives_the_datasets_batches_with_the_kernel_and_no_copy(tmp_path):
    fn = oi.InputFn(
        write_pictures(tmp_path / "a", 10), "classification", "train", 4, params={"output_size": 8}
    )
    loader = oi.Loader(fn)
    given = list(itertools.islice(loader, 3))
    np.testing.assert_equal(given, batches(fn(), 3))
    assert not given[0][0].flags.owndata
    assert not given[0][0].flags.writeable
    assert "kernel" in callbacks_in(loader._fetcher._datasets[0])


def up_to_its_length(loader):
    """As a trainer takes them, without ever asking for the end."""
    iterator = iter(loader)
    return [next(iterator).tolist() for _ in range(len(loader))]


def through_json(state):
    return json.loads(json.dumps(state))


def test_each_evaluation_begins_anew_except_after_a_state(ten_records):
    loader, whole = (
        oi.Loader(oi.InputFn(ten_records, to_number, "eval", 4)),
        [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]],
    )
    assert taken(loader, 2) == whole[:2]
    in_the_middle = loader.state_dict()
    assert [up_to_its_length(loader), up_to_its_length(loader)] == [whole, whole]
    at_the_end = loader.state_dict()
    assert taken(loader) == whole
    assert next(loader, "over") == "over"
    loader.load_state_dict(in_the_middle)
    iter(loader)  # Lightning calls this only to see whether it can.
    assert (len(loader), taken(loader), taken(loader)) == (3, whole[2:], whole)
    loader.load_state_dict(at_the_end)
    assert taken(loader) == whole


@pytest.mark.parametrize(
    ("options", "sizes"),
    [({"epochs": 1}, [4, 4, 2]), ({"epochs": 3, "remainder": "drop", "cache": True}, [4] * 7)],
)
def test_each_training_loop_has_the_next_epochs_and_a_state_continues_after_any_step(
    ten_records, options, sizes
):
    fn = oi.InputFn(ten_records, to_number, "train", 4, **options)
    order, span = np.concatenate(batches(fn.replace(epochs=None)(), 23)).tolist(), 10 * options["epochs"]
    loader, loops, states = oi.Loader(fn), [], []
    for number in range(2):
        states.append((loader.state_dict(), number, 0))
        loops.append([])
        for batch in itertools.islice(loader, len(loader) if number else None):
            loops[-1].append(batch.tolist())
            states.append((loader.state_dict(), number, len(loops[-1])))
    states.append((loader.state_dict(), 2, 0))
    loops.append(up_to_its_length(loader))
    assert loops[0] == [batch.tolist() for batch in batches(fn())]
    for number, loop in enumerate(loops):
        assert list(map(len, loop)) == sizes
        assert list(itertools.chain(*loop)) == order[number * span :][: sum(sizes)]

    for state, number, done in states if len(sizes) == 3 else states[-3:]:
        assert state["step"] == number * len(sizes) + done
        loader.load_state_dict(through_json(state))
        assert (loader.state_dict()["step"], len(loader)) == (state["step"], len(sizes))
        assert taken(loader) == loops[number][done:]
        assert number == 2 or taken(loader, 1) == loops[number + 1][:1]


def test_a_later_loop_resumes_on_other_processes(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 3, epochs=1)  # The last step has to borrow rows.
    alone = oi.Loader(fn)
    first = taken(alone) + taken(alone, 1)
    state, rest = alone.state_dict(), taken(alone)
    assert sorted(itertools.chain(first[-1], *rest)) == list(range(10))
    shares = []
    for host in range(3):
        padded = fn.replace(parser=lambda record: (to_number(record), 0), remainder="pad")
        loader = oi.Loader(padded, input_context=tf.distribute.InputContext(3, host, 3))
        loader.load_state_dict(state)
        shares.append([numbers[weights > 0].tolist() for numbers, _, weights in loader])
    assert [sorted(itertools.chain(*step)) for step in zip(*shares, strict=True)] == list(map(sorted, rest))


def test_each_loop_of_buckets_is_an_epoch(ten_records):
    def parser(record):
        return {"ids": tf.fill([to_number(record) + 1], to_number(record))}

    loader = oi.Loader(oi.InputFn(ten_records, parser, "train", 2, epochs=1, batching=oi.Bucket([4, 10])))
    loops = [[batch["ids"][:, 0].tolist() for batch in itertools.islice(loader, len(loader))] for _ in "123"]
    assert [sorted(itertools.chain(*loop)) for loop in loops] == [list(range(10))] * 3
    assert loops[0] != loops[1] != loops[2]


def test_a_streams_next_loop_has_a_new_order(ten_records):
    loader = oi.Loader(oi.InputFn(oi.Stream(ten_records), to_number, "train", 10, epochs=1))
    (first,), (second,) = taken(loader), taken(loader)
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_a_changed_input_is_refused_unless_it_is_allowed(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4, epochs=1)
    loader = oi.Loader(fn)
    taken(loader), taken(loader, 1)
    for changes, message in [
        ({"seed": 1}, "not that of the saved state: seed was 0, and is 1.* pass allow_changed_input=True"),
        ({"num_examples": 8}, "num_examples was 10, and is 8"),
        ({"epochs": 2}, "step 4 lies beyond a first loop, and was counted with other epochs="),
        ({"epochs": None}, "other epochs="),
    ]:
        other = oi.Loader(fn.replace(**changes))
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(loader.state_dict())
        assert other.state_dict()["step"] == 0
        other.load_state_dict(loader.state_dict(), allow_changed_input=True)
        assert other.state_dict()["step"] == 4


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({"RANK": "1", "WORLD_SIZE": "2"}, [[4, 5, 6, 7], [9]]),
        ({"NODE_RANK": "0", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}, [[4, 5, 6, 7], [9]]),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, [[0, 1, 2, 3], [8]]),
        ({"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, [list(range(8)), [8, 9]]),
    ],
    ids=["torchrun", "lightning", "srun", "srun --pty"],
)
def test_the_launcher_gives_the_share_when_a_loop_begins(ten_records, monkeypatch, variables, share):
    loader = oi.Loader(oi.InputFn(ten_records, to_number, "eval", 8))
    assert taken(loader, 1) == [list(range(8))]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert taken(loader) == share


def test_a_context_wins_over_the_launcher(ten_records, monkeypatch):
    fn = oi.InputFn(ten_records, to_number, "eval", 8)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert taken(oi.Loader(fn, input_context=tf.distribute.InputContext(2, 0, 4))) == [[0, 1, 2, 3], [8]]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_it_raises(ten_records):
    fn = oi.InputFn(ten_records, to_number, "eval", 4)
    next(loader := oi.Loader(fn))

    def in_the_child():
        for call in (lambda: next(loader), lambda: iter(loader), lambda: oi.Loader(fn), fn, fn.replace):
            with pytest.raises(RuntimeError, match="was forked .* needs no workers"):
                call()

    child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert next(loader).tolist() == [4, 5, 6, 7]
    with pytest.raises(TypeError, match="needs no workers"):
        pickle.dumps(loader)


@pytest.mark.parametrize("step_seconds", [0.02, 0.1], ids=["slow input", "slow step"])
def test_the_reported_wait_is_the_true_one(ten_records, step_seconds):
    def parser(record):
        with tf.control_dependencies(
            [tf.numpy_function(lambda _: time.sleep(0.05) or 0, [record], tf.int64)]
        ):
            return to_number(record)

    loader, waited = oi.Loader(oi.InputFn(ten_records, parser, "train", 1, threads=1)), 0.0
    next(loader), next(loader)  # The start is left out.
    start = time.perf_counter()
    for _ in range(20):
        time.sleep(step_seconds)
        asked = time.perf_counter()
        next(loader)
        waited += time.perf_counter() - asked
    truth, stats = waited / (time.perf_counter() - start), loader.stats()
    assert stats["steps"] == 20
    assert stats["wait_fraction"] == pytest.approx(truth, abs=0.05)
    assert (stats["wait_fraction"] > 0.2) == (step_seconds < 0.05)


def test_a_stream_has_batches_but_no_state(ten_records):
    loader = oi.Loader(oi.InputFn(oi.Stream(ten_records), None, "eval", 10))
    assert [int(record) for record in next(loader)] == list(range(10))
    with pytest.raises(ValueError, match="needs an index"):
        loader.state_dict()


@pytest.mark.grappler
def test_a_bad_record_is_named_in_two_lines_and_never_passed_over(tmp_path):
    write_pictures(tmp_path / "a", 5)
    bad = write_records(tmp_path / "b", [image_record(b"no image")])
    loader = oi.Loader(
        oi.InputFn([tmp_path / "a", bad], "classification", "eval", 4, params={"output_size": 8})
    )
    next(loader)
    for _ in range(2):
        with pytest.raises(oi.DataError) as caught:
            next(loader)
        name, cause = str(caught.value).split("\n")
        assert name.startswith(f"{bad}, record 0")
        assert cause.startswith("The cause: The image is no JPEG")
        assert "node" not in cause
    assert loader.state_dict()["step"] == 1


def test_a_damaged_record_is_named(tmp_path):
    data = write_numbered(tmp_path / "data", [4])
    with open(tmp_path / "data/part-000", "r+b") as file:
        file.seek(12)
        file.write(b"x")
    with pytest.raises(oi.DataError, match=r"^\S*part-000, record 0[^\n]*$"):
        next(oi.Loader(oi.InputFn(data, to_number, "eval", 4)))


def test_slips(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4)
    loader = oi.Loader(fn)
    assert loader
    with pytest.raises(TypeError, match="no known end"):
        len(loader)
    for call, message in [
        (lambda: oi.Loader(fn()), "takes the InputFn itself"),
        (lambda: oi.Loader(fn, to="pytorch"), "Did you mean 'torch'"),
        (lambda: oi.Loader(fn, sharding="cpu"), "Add to='jax'"),
        (lambda: oi.Loader(fn, to="torch", sharding="cpu", device="cpu"), "for PyTorch use only device="),
        (lambda: oi.Loader(fn, device="cpu"), "Add to='torch'"),
        (lambda: loader.sampler.set_epoch(1), "would repeat the first batches"),
        (lambda: loader.load_state_dict(loader.state_dict() | {"input": [1]}), "is not from a Loader"),
        (lambda: oi.Loader(fn, input_context=(0, 2)), "must be a tf.distribute.InputContext"),
        (lambda: oi.Loader(fn, input_context=tf.distribute.InputContext(3, 0, 3)), "Use 3 or 6"),
        (lambda: loader.load_state_dict({"step": 3}), "is not from a Loader's state_dict"),
        (lambda: loader.load_state_dict(loader.state_dict() | {"version": 3}), "newer release"),
        (
            lambda: oi.Loader(fn.replace(epochs=1)).load_state_dict(loader.state_dict() | {"step": 9}),
            "beyond",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_it_warns_if_tensorflow_has_taken_a_gpu(monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["a GPU"])
    monkeypatch.setattr(tf.config.experimental, "get_memory_growth", lambda _: False)
    with pytest.warns(UserWarning, match="may hold most of the GPU's memory"):
        gpu_memory.warn_if_gpu_memory_is_taken()


def test_the_state_is_pinned(ten_records):
    next(loader := oi.Loader(oi.InputFn(ten_records, to_number, "train", 4)))
    state = loader.state_dict()
    packed = zlib.decompress(np.array(state.pop("input"), "<i8").reshape(128).tobytes())
    assert state == {"version": 2, "step": 1}
    described = {"fingerprint": "b0c556579fd0202f", "facts": FACTS, "stage": STAGE}
    assert json.loads(packed) == {"input": described, "ends_loop": False, "loop_size": None, "epoch": None}


def of_version_1(step, facts):
    return {"version": 1, "step": step, "fingerprint": "unread", "input": json.dumps({"facts": facts})}


def test_states_of_version_1_stand_for_the_same_records(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4, epochs=2)
    loader, whole = oi.Loader(fn), [batch.tolist() for batch in batches(fn())]
    for step in (3, 5):
        loader.load_state_dict(of_version_1(step, FACTS))
        assert taken(loader) == whole[step:]

    loader = oi.Loader(oi.InputFn(ten_records, to_number, "eval", 4))
    other_records = FACTS | {"records": "other", "seed": None, "block_bytes": None, "steps in each pass": 3}
    for step in (0, 3):
        loader.load_state_dict(of_version_1(step, other_records))
        assert len(taken(loader)) == 3
    with pytest.raises(ValueError, match="the records are not the same"):
        loader.load_state_dict(of_version_1(1, other_records))
