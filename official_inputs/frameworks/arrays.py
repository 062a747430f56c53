"""What a `Loader` turns batches into: the interface, NumPy and PyTorch."""

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs import cluster
from official_inputs.compat import lightning
from official_inputs.input_fn import InputFn, pipeline_of

OLDEST_TORCH = "2.6"  # The first with `torch.accelerator`.
# PyTorch's losses take classes and token ids only as int64.
_WIDENED = (tf.int32, tf.uint16, tf.uint32)
# A small tensor may be a constant of the graph, which writing in place would change for all later batches.
_COPIED_BYTES = 2**20


class Target(abc.ABC):
    """One framework's arrays.

    Attributes:
        moves_batches: Whether they go to a device, which is then done a step ahead, in a thread.
    """

    moves_batches = False

    @abc.abstractmethod
    def __init__(self, fn: InputFn, destination: Any) -> None: ...

    @abc.abstractmethod
    def _array(self, tensor: tf.Tensor) -> Any: ...

    def place(self, given: tf.distribute.InputContext | None) -> tuple[int, int]:
        """The number of hosts, and which one this process is."""
        if given is None and (share := lightning.share_of_trainer()):
            return share
        context = given or cluster.input_context()
        return context.num_input_pipelines, context.input_pipeline_id

    def start(self) -> None:  # noqa: B027
        """Called in the loop's thread, before a pipeline's first batch."""

    def hand_over(self, batch: Any) -> Any:
        """Called in the loop's thread, with a converted batch that the loop is about to get."""
        return batch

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
    def __init__(self, fn: InputFn, destination: None) -> None:
        pass

    def _array(self, tensor: tf.Tensor) -> np.ndarray:
        return view_of(tensor)


class ToTorch(Target):
    def __init__(self, fn: InputFn, device: Any) -> None:
        import torch

        if torch.__version__ < OLDEST_TORCH:
            raise ImportError(f"to='torch' needs PyTorch {OLDEST_TORCH} or later, not {torch.__version__}.")
        try:
            self._chosen = None if device is None else torch.device(device)
        except (TypeError, RuntimeError):
            raise ValueError(f"device={device!r} must be a device, such as 'cuda:0' or 'cpu'.") from None
        self._torch, self._device = torch, torch.device("cpu")
        self._stream: Any = None
        self._has_masks = pipeline_of(fn).settings.parser == "segmentation"

    def start(self) -> None:
        torch = self._torch
        default = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else "cpu"
        # This adds the current index, which the thread that moves the batches would not know.
        self._device = torch.empty(0, device=self._chosen or default).device
        self.moves_batches = self._device.type != "cpu"
        if self._device.type == "cuda" and getattr(self._stream, "device", None) != self._device:
            self._stream = torch.cuda.Stream(self._device)

    def convert(self, batch: Any) -> Any:
        if self._has_masks and isinstance(batch, tuple) and "masks" in batch[1]:  # Model Garden's are floats.
            batch = (batch[0], batch[1] | {"masks": tf.cast(batch[1]["masks"], tf.int32)}, *batch[2:])
        if not self._stream:
            return super().convert(batch)
        # On the model's stream, the copy would wait for the running step, and the next step for the copy.
        with self._torch.cuda.device(self._device), self._torch.cuda.stream(self._stream):
            batch = super().convert(batch)
        self._stream.synchronize()  # Only the thread that fetches waits, and any stream may then read.
        return batch

    def hand_over(self, batch: Any) -> Any:
        if self._stream:
            # Otherwise a freed batch's memory could take the next copy while the step still reads it.
            stream = self._torch.cuda.current_stream(self._device)
            for array in tf.nest.flatten(batch):
                if isinstance(array, self._torch.Tensor):
                    array.record_stream(stream)
        return batch

    def _array(self, tensor: tf.Tensor) -> Any:
        if not tensor.shape.num_elements():  # DLPack has no memory to hand over.
            shared = self._torch.empty(tuple(tensor.shape), dtype=getattr(self._torch, tensor.dtype.name))
        else:
            shared = self._torch.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))
        if tensor.dtype in _WIDENED:
            shared = shared.long()
        if self._stream:  # Only from pinned memory does a copy run beside other work.
            return shared.pin_memory().to(self._device, non_blocking=True)
        return shared.to(self._device, copy=shared.nbytes < _COPIED_BYTES)
