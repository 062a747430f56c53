"""`Loader`'s arrays of JAX and PyTorch, in one process."""

import os

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import official_inputs as oi
from official_inputs.frameworks.arrays import ToTorch
from official_inputs.frameworks.jax import ToJax
from tests.support import to_number

jax.config.update("jax_num_cpu_devices", 4)
TYPES = ["float32", "bfloat16", "float16", "uint8", "int32", "bool"]


def of_each_type(record):
    number = to_number(record)
    columns = {name: tf.cast(tf.stack([number, number % 2]), name) for name in TYPES}
    return columns | {"text": tf.strings.strip(record), "empty": tf.zeros([0])}, number


def sharding(*spec):
    return NamedSharding(Mesh(np.reshape(jax.devices(), (2, 2)), ["data", "model"]), PartitionSpec(*spec))


@pytest.mark.parametrize(("to", "kind"), [("numpy", np.ndarray), ("jax", jax.Array), ("torch", torch.Tensor)])
def test_types_and_structure_are_kept(ten_records, to, kind):
    given = list(oi.Loader(oi.InputFn(ten_records, of_each_type, "eval", 4), to=to))
    columns, numbers = given[-1]
    assert (len(given), numbers.tolist(), columns["text"].tolist()) == (3, [8, 9], [b"8", b"9"])
    assert tuple(columns["empty"].shape) == (2, 0)
    for name in TYPES:
        assert isinstance(columns[name], kind)
        assert str(columns[name].dtype).removeprefix("torch.") == name
        assert columns[name].tolist() == ([[1, 0], [1, 1]] if name == "bool" else [[8, 0], [9, 1]])


def test_a_large_batch_is_not_copied():
    batch = tf.ones([4, 2**18])
    address = np.asarray(memoryview(batch)).ctypes.data
    assert ToTorch(None, None).convert(batch).data_ptr() == address
    assert ToJax(None, None).convert(batch).unsafe_buffer_pointer() == address


def test_writing_into_a_batch_changes_no_other(ten_records):
    fn = oi.InputFn(ten_records, oi.Parser(batch=lambda _: tf.constant([1.0, 2.0])), "train", 2)
    loader = oi.Loader(fn, to="torch")
    assert [next(loader).mul_(2).tolist() for _ in range(8)] == [[2, 4]] * 8


def test_the_state_leaves_out_the_batch_that_is_on_its_way(ten_records):
    fn = oi.InputFn(ten_records, to_number, "eval", 2)
    on_device = oi.Loader(fn, to="torch", sharding="meta")
    assert next(on_device).device.type == "meta"
    assert on_device._ahead.result().shape == (2,)
    loader = oi.Loader(fn, to="jax", sharding=jax.devices()[1])
    next(loader), next(loader)
    loader.load_state_dict(on_device.state_dict())
    assert next(loader).tolist() == [2, 3]
    assert next(loader).devices() == {jax.devices()[1]}


def test_one_sharding_serves_arrays_of_any_rank(ten_records):
    fn = oi.InputFn(
        ten_records, lambda record: (tf.fill([2], to_number(record)), 1), "eval", 4, remainder="pad"
    )
    pairs, labels, weights = list(oi.Loader(fn, to="jax", sharding=sharding("data", "model")))[-1]
    assert (pairs.sharding, labels.sharding) == (sharding("data", "model"), sharding("data"))
    assert (pairs[:2].tolist(), weights.tolist()) == ([[8, 8], [9, 9]], [1, 1, 0, 0])


def test_tensorflow_is_told_to_leave_the_memory(ten_records, monkeypatch):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    oi.InputFn(ten_records, None, "eval", 4)
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


def test_slips(ten_records):
    fn = oi.InputFn(ten_records, lambda record: to_number(record) * 2**30, "eval", 4)
    for call, message in [
        (lambda: next(oi.Loader(fn, to="jax")), "holds 2147483648, which JAX would cut to int32"),
        (lambda: oi.Loader(fn, to="jax", sharding=sharding("data")), "remainder='pad'"),
        (
            lambda: oi.Loader(fn.replace(global_batch_size=5), to="jax", sharding=sharding("data")),
            "Use 4 or 6",
        ),
        (lambda: oi.Loader(fn, to="jax", sharding="data"), "must be a device or a jax.sharding.Sharding"),
        (lambda: oi.Loader(fn, to="torch", sharding=sharding()), "must be a device"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
