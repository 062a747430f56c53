"""What a `Loader` turns batches into: the interface, NumPy and PyTorch."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs import cluster
from official_inputs.input_fn import InputFn

# A small tensor may be a constant of the graph, which writing in place would change for all later batches.
_COPIED_BYTES = 2**20


class Target(abc.ABC):
    """One framework's arrays.

    Attributes:
        moves_batches: Whether they go to a device, which is then done a step ahead, in a thread.
    """

    moves_batches = False

    @abc.abstractmethod
    def __init__(self, fn: InputFn, sharding: Any) -> None: ...

    @abc.abstractmethod
    def _array(self, tensor: tf.Tensor) -> Any: ...

    def place(self, given: tf.distribute.InputContext | None) -> tuple[int, int]:
        """The number of hosts, and which one this process is."""
        context = given or cluster.input_context()
        return context.num_input_pipelines, context.input_pipeline_id

    def convert(self, batch: Any) -> Any:
        def one(tensor: tf.Tensor | None) -> Any:
            if tensor is None:
                return None
            return tensor.numpy() if tensor.dtype == tf.string else self._array(tensor)

        return tf.nest.map_structure(one, batch)


def view_of(tensor: tf.Tensor) -> np.ndarray:
    """The tensor's own memory, read-only. `numpy()` would copy it."""
    if tensor.dtype == tf.bfloat16:  # The buffer protocol has no such type.
        return view_of(tf.bitcast(tensor, tf.uint16)).view(tf.bfloat16.as_numpy_dtype)
    return np.asarray(memoryview(tensor))


class ToNumpy(Target):
    def __init__(self, fn: InputFn, sharding: Any) -> None:
        if sharding is not None:
            raise ValueError("NumPy's arrays have no sharding. Add to='jax' or to='torch'.")

    def _array(self, tensor: tf.Tensor) -> np.ndarray:
        return view_of(tensor)


class ToTorch(Target):
    def __init__(self, fn: InputFn, sharding: Any) -> None:
        import torch

        self._torch = torch
        if sharding is None:
            sharding = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
        try:
            device = torch.device(sharding)
        except (TypeError, RuntimeError):
            raise ValueError(
                f"With to='torch', sharding={sharding!r} must be a device, such as 'cuda:0' or 'cpu'."
            ) from None
        # This adds the current index, which the thread that moves the batches would not know.
        self._device = torch.empty(0, device=device).device
        self.moves_batches = device.type != "cpu"

    def _array(self, tensor: tf.Tensor) -> Any:
        if not tensor.shape.num_elements():  # DLPack has no memory to hand over.
            shared = self._torch.empty(tuple(tensor.shape), dtype=getattr(self._torch, tensor.dtype.name))
        else:
            shared = self._torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))
        if self._device.type == "cuda":  # From pinned memory, the copy doesn't wait for the running step.
            with self._torch.cuda.device(self._device):
                return shared.pin_memory().to(self._device, non_blocking=True)
        return shared.to(self._device, copy=shared.nbytes < _COPIED_BYTES)
