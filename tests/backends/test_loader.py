"""`Loader` in one process. What needs JAX or PyTorch is in `test_arrays.py`."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs import coexisting
from tests.support import (
    batches,
    image_record,
    native_ops_in,
    to_number,
    write_numbered,
    write_pictures,
    write_records,
)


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
    assert "ReadRecords" in native_ops_in(loader._datasets[0])


def test_a_state_continues_after_any_step(ten_records):
    fn = oi.InputFn(ten_records, to_number, "train", 4, epochs=2)
    loader, whole = oi.Loader(fn), [batch.tolist() for batch in batches(fn())]
    assert len(loader) == 5
    states = [loader.state_dict(), *(loader.state_dict() for _ in loader)]
    for step, state in enumerate(states):
        assert (state["step"], state["fingerprint"]) == (step, fn.fingerprint)
        loader.load_state_dict(json.loads(json.dumps(state)))
        assert len(loader) == 5 - step
        assert taken(loader) == whole[step:]


def test_a_loop_goes_on_where_it_was_and_starts_again_after_the_end(ten_records):
    loader = oi.Loader(oi.InputFn(ten_records, to_number, "eval", 4))
    assert taken(loader, 1) == [[0, 1, 2, 3]]
    assert taken(loader) == [[4, 5, 6, 7], [8, 9]]
    assert next(loader, "over") == "over"
    assert taken(loader) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


def test_the_launcher_or_the_context_gives_the_share(ten_records, monkeypatch):
    fn = oi.InputFn(ten_records, to_number, "eval", 8)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert taken(oi.Loader(fn)) == [[4, 5, 6, 7], [9]]
    assert taken(oi.Loader(fn, input_context=tf.distribute.InputContext(2, 0, 4))) == [[0, 1, 2, 3], [8]]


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
    with pytest.warns(UserWarning, match="not that of the saved state: seed was 0, and is 1"):
        oi.Loader(fn.replace(seed=1)).load_state_dict(loader.state_dict())
    for call, message in [
        (lambda: oi.Loader(fn()), "takes the InputFn itself"),
        (lambda: oi.Loader(fn, to="pytorch"), "Did you mean 'torch'"),
        (lambda: oi.Loader(fn, sharding="cpu"), "Add to="),
        (lambda: oi.Loader(fn, input_context=(0, 2)), "must be a tf.distribute.InputContext"),
        (lambda: oi.Loader(fn, input_context=tf.distribute.InputContext(3, 0, 3)), "Use 3 or 6"),
        (lambda: loader.load_state_dict({"step": 3}), "is not from a Loader's state_dict"),
        (lambda: loader.load_state_dict(loader.state_dict() | {"version": 2}), "newer release"),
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
        coexisting.warn_if_gpu_memory_is_taken()


def test_the_state_is_pinned(ten_records):
    stored = {
        "version": 1,
        "step": 1,
        "fingerprint": "b0c556579fd0202f",
        "input": '{"facts": {"block_bytes": 2432, "global_batch_size": 4, "num_examples": 10, '
        '"order version": 1, "records": "65d9e7ddb0022422", "seed": 0, "steps in each pass": null}}',
    }
    fn = oi.InputFn(ten_records, to_number, "train", 4)
    next(loader := oi.Loader(fn))
    assert loader.state_dict() == stored
