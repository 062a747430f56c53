"""`Loader`'s arrays of JAX and PyTorch, in one process."""

import contextlib
import types

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import tensorflow as tf
import torch
import torch.distributed.checkpoint as dcp
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from PIL import Image

import official_inputs as oi
from official_inputs.frameworks.arrays import ToTorch
from official_inputs.frameworks.jax import ToJax
from tests.backends.test_loader import FACTS, of_version_1
from tests.support import encode, example, picture, to_number, write_pictures, write_records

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
        assert str(columns[name].dtype).removeprefix("torch.") == (
            "int64" if (to, name) == ("torch", "int32") else name
        )
        assert columns[name].tolist() == ([[1, 0], [1, 1]] if name == "bool" else [[8, 0], [9, 1]])


def test_a_large_batch_is_not_copied(ten_records):
    batch = tf.ones([4, 2**18])
    address = np.asarray(memoryview(batch)).ctypes.data
    assert ToTorch(oi.InputFn(ten_records, None, "eval", 4), None).convert(batch).data_ptr() == address
    assert ToJax(None, None).convert(batch).unsafe_buffer_pointer() == address


def test_writing_into_a_batch_changes_no_other(ten_records):
    fn = oi.InputFn(ten_records, oi.Parser(batch=lambda _: tf.constant([1.0, 2.0])), "train", 2)
    loader = oi.Loader(fn, to="torch")
    assert [next(loader).mul_(2).tolist() for _ in range(8)] == [[2, 4]] * 8


def test_the_state_leaves_out_the_batch_that_is_on_its_way(ten_records):
    fn = oi.InputFn(ten_records, to_number, "eval", 2)
    on_device = oi.Loader(fn, to="torch", device="meta")
    assert next(on_device).device.type == "meta"
    assert next(oi.Loader(fn, to="torch", sharding="meta")).device.type == "meta"
    assert on_device._fetcher._ahead.result().shape == (2,)
    loader = oi.Loader(fn, to="jax", sharding=jax.devices()[1])
    next(loader), next(loader)
    loader.load_state_dict(on_device.state_dict())
    assert next(loader).tolist() == [2, 3]
    assert next(loader).devices() == {jax.devices()[1]}


def test_pytorchs_losses_take_the_labels(tmp_path):
    size, loss = {"output_size": 8}, torch.nn.functional.cross_entropy
    fn = oi.InputFn(write_pictures(tmp_path / "a", 2), "classification", "eval", 2, params=size)
    _, labels = next(oi.Loader(fn, to="torch"))
    assert loss(torch.zeros(2, 4), labels) == pytest.approx(np.log(4))

    mask = encode(Image.new("L", (8, 8), 3), "PNG")
    record = example(**{"image/encoded": encode(picture(0, 8, 8)), "image/segmentation/class/encoded": mask})
    fn = oi.InputFn(write_records(tmp_path / "b", [record]), "segmentation", "eval", 1, params=size)
    _, labels = next(oi.Loader(fn, to="torch"))
    assert labels["masks"].unique().tolist() == [3]
    assert loss(torch.zeros(1, 4, 8, 8), labels["masks"][..., 0]) == pytest.approx(np.log(4))


def test_the_copy_to_a_gpu_ends_on_its_own_stream_before_the_loop_gets_the_batch(ten_records, monkeypatch):
    """With no GPU at hand, it holds the calls to the order that PyTorch's notes on CUDA streams ask for."""
    calls, target = [], ToTorch(oi.InputFn(ten_records, None, "eval", 4), "cpu")
    target._stream = own = types.SimpleNamespace(synchronize=lambda: calls.append("wait"))

    @contextlib.contextmanager
    def on_stream(stream):
        calls.append(stream)
        yield
        calls.append("leave")

    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: "the loop's")
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: calls.append("pin") or tensor)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: calls.append(stream))
    target.hand_over(target.convert((tf.ones(2), {"text": tf.constant(["a"]), "ids": tf.range(2)})))
    assert calls == [own, "pin", "pin", "leave", "wait", "the loop's", "the loop's"]


def through_orbax(loader, other, folder):
    with ocp.CheckpointManager(folder) as manager:
        manager.save(0, args=ocp.args.StandardSave({"weights": np.ones(2), "input": loader.state_dict()}))
        manager.wait_until_finished()
        shape = {"weights": np.zeros(2), "input": other.state_dict()}
        other.load_state_dict(manager.restore(0, args=ocp.args.StandardRestore(shape))["input"])


def through_distributed_checkpoint(loader, other, folder):
    dcp.save({"input": loader}, checkpoint_id=folder)
    dcp.load({"input": other}, checkpoint_id=folder)


def through_torch_save(loader, other, folder):
    torch.save(loader.state_dict(), folder)
    other.load_state_dict(torch.load(folder, weights_only=True))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("through", [through_orbax, through_distributed_checkpoint, through_torch_save])
def test_checkpoint_libraries_store_the_state(ten_records, tmp_path, through):
    fn = oi.InputFn(ten_records, to_number, "train", 4)
    loader, resumed = oi.Loader(fn), oi.Loader(fn)
    next(loader), next(loader)
    through(loader, resumed, tmp_path / "same")
    with pytest.raises(ValueError, match="seed was 0, and is 123456789"):
        through(loader, oi.Loader(fn.replace(seed=123456789)), tmp_path / "changed")
    assert next(resumed).tolist() == next(loader).tolist()


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint_with_a_state_of_version_1_opens(ten_records, tmp_path):
    loader = oi.Loader(oi.InputFn(ten_records, to_number, "train", 4))
    through_distributed_checkpoint(of_version_1(7, FACTS), loader, tmp_path / "old")
    assert loader.state_dict()["step"] == 7


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*_MultiProcessingDataLoaderIter.__del__")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_dataloader_is_told_that_it_needs_no_workers(ten_records, start):
    finite, endless = (oi.Loader(oi.InputFn(ten_records, to_number, mode, 4)) for mode in ("eval", "train"))
    for dataset in (finite, endless, Wrapped(finite)):
        options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": start, "timeout": 60}
        with pytest.raises((RuntimeError, TypeError), match="needs no workers"):
            next(iter(torch.utils.data.DataLoader(dataset, **options)))


def test_a_framework_that_is_too_old_is_named(ten_records, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 4, 38))
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    for to, message in [
        ("jax", "needs JAX 0.5.1 or later"),
        ("torch", "needs PyTorch 2.6 or later, not 2.5.1"),
    ]:
        with pytest.raises(ImportError, match=message):
            oi.Loader(oi.InputFn(ten_records, None, "eval", 4), to=to)


def test_one_sharding_serves_arrays_of_any_rank(ten_records):
    fn = oi.InputFn(
        ten_records, lambda record: (tf.fill([2], to_number(record)), 1), "eval", 4, remainder="pad"
    )
    pairs, labels, weights = list(oi.Loader(fn, to="jax", sharding=sharding("data", "model")))[-1]
    assert (pairs.sharding, labels.sharding) == (sharding("data", "model"), sharding("data"))
    assert (pairs[:2].tolist(), weights.tolist()) == ([[8, 8], [9, 9]], [1, 1, 0, 0])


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
        (lambda: oi.Loader(fn, to="torch", device=sharding()), "must be a device"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
