"""`Loader`: an `InputFn`'s batches for a loop of one's own."""

import concurrent.futures
import functools
import json
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from official_inputs import coexisting
from official_inputs.errors import DataError, as_int, check_choice, graph_error_cause, warn
from official_inputs.frameworks import resuming
from official_inputs.frameworks.arrays import Target, ToNumpy, ToTorch
from official_inputs.frameworks.jax import ToJax
from official_inputs.input_fn import InputFn, dataset_from, pipeline_of
from official_inputs.packages import needed_by

STATE_VERSION = 1
_TARGETS: dict[str, type[Target]] = {"numpy": ToNumpy, "jax": ToJax, "torch": ToTorch}
# These say nothing of the data.
_OTHER_FAILURES = (tf.errors.CancelledError, tf.errors.InternalError, tf.errors.ResourceExhaustedError)


class Loader:
    """An iterator that gives this process's batch of each step, as arrays of NumPy, JAX or PyTorch.

    While you work on one batch, the next is already on its way to the device. A loop that is left early goes
    on where it was. A finite run that has ended starts again in the next loop, as evaluation needs.
    `len(loader)` counts the steps from where it started or resumed to the end, and an endless run has none.
    It always runs as with `native=True`.

    Text stays in NumPy arrays of bytes, and ragged and sparse tensors are refused. NumPy's arrays are
    TensorFlow's own memory, so they are read-only. On the CPU, PyTorch's tensors share that memory too,
    unless they are under 1 MiB, and you may write to them. JAX cuts 64-bit integers to 32 bits unless
    `jax_enable_x64` is set, so a number that would change raises.

    Args:
        fn: The `InputFn`.
        to: "numpy", "jax" or "torch".
        sharding: For JAX, a `NamedSharding`, which makes the batches global arrays, or a device. For PyTorch,
            a device. By default the framework's current accelerator, if there is one.
        input_context: A `tf.distribute.InputContext`, to choose this process's share yourself. By default the
            sharding tells, or else JAX, `torch.distributed` or the launcher. Processes whose devices hold the
            same rows, as under model parallelism, read the same share.

    Raises:
        DataError: From `next`, for a bad record or storage that fails. It gives the file, the record and the
            cause in two lines, and the step is not counted. TensorFlow logs its own long form first, unless
            `TF_CPP_MIN_LOG_LEVEL` is 2 or more.
    """

    def __init__(
        self,
        fn: InputFn,
        *,
        to: str = "numpy",
        sharding: Any = None,
        input_context: tf.distribute.InputContext | None = None,
    ) -> None:
        if not isinstance(fn, InputFn):
            raise ValueError(f"Loader takes the InputFn itself, as in oi.Loader(train), not {fn!r}.")
        check_choice("to", to, _TARGETS)
        if not isinstance(input_context, tf.distribute.InputContext | None):
            raise ValueError(
                f"input_context={input_context!r} must be a tf.distribute.InputContext, or None."
            )
        with needed_by(f"to={to!r}"):
            self._target = _TARGETS[to](fn, sharding)
        hosts, host = self._target.place(input_context)
        self._context = tf.distribute.InputContext(hosts, host, hosts)  # So that a step is one batch.
        pipeline_of(fn).host(self._context)  # Refuses a batch that can't be split.
        if to != "numpy":
            coexisting.warn_if_gpu_memory_is_taken()
        with tf.device("CPU"):
            self._fn = fn if pipeline_of(fn).settings.native else fn.replace(native=True)
        self._first_step = self._step = fn.start_step
        self._has_ended = False
        self._iterator: Any = None
        self._datasets: dict[int, tf.data.Dataset] = {}
        self._ahead: concurrent.futures.Future[Any] | None = None
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "oi.Loader")

    def __iter__(self) -> "Loader":
        if self._has_ended:
            self._start_at(self._fn.start_step)
        return self

    def __next__(self) -> Any:
        if self._has_ended:
            raise StopIteration
        try:
            batch = self._next_batch()
        except BaseException as error:
            # The iterator may have passed a batch, so the next call starts another at this step.
            self._iterator = self._ahead = None
            self._has_ended = isinstance(error, StopIteration)
            if isinstance(error, tf.errors.OpError) and not isinstance(error, _OTHER_FAILURES):
                raise DataError(graph_error_cause(error.message)) from None
            raise
        self._step += 1
        return batch

    def _next_batch(self) -> Any:
        if self._iterator is None:
            self._iterator = self._open()
        if not self._target.moves_batches:
            return _fetch(self._iterator, self._target)
        batch = self._ahead.result() if self._ahead else _fetch(self._iterator, self._target)
        self._ahead = self._thread.submit(_fetch, self._iterator, self._target)
        return batch

    def _open(self) -> Any:
        with tf.device("CPU"):
            if self._step not in self._datasets:  # Kept, so that each evaluation doesn't trace again.
                self._check_start(self._step)
                self._datasets = {self._step: dataset_from(self._fn, self._step, self._context)}
            dataset = self._datasets[self._step]
            for spec in tf.nest.flatten(dataset.element_spec):
                if isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec):
                    raise ValueError(f"The parser gives a {spec}, which is no array. Pad it in the parser.")
            return iter(dataset)

    def _check_start(self, step: int) -> None:
        if step != self._fn.start_step:
            pipeline_of(self._fn).check_start(step)

    def _start_at(self, step: int) -> None:
        self._first_step = self._step = step
        self._iterator, self._ahead, self._has_ended = None, None, False

    def __len__(self) -> int:
        """The steps from where the run started, or was resumed, to its end."""
        if self._fn.num_steps is None:
            raise TypeError(
                "This run has no known end, so no length. Give the InputFn epochs=, or use steps_per_epoch."
            )
        return max(self._fn.num_steps - self._first_step, 0)

    def __bool__(self) -> bool:
        return True

    def state_dict(self) -> dict[str, Any]:
        """The step that comes next, and the input's fingerprint, as plain JSON.

        It is the same in all processes, and counts only the batches that you took.
        """
        return {"version": STATE_VERSION, "step": self._step, **self._identity}

    @functools.cached_property
    def _identity(self) -> dict[str, str]:
        with tf.device("CPU"):
            described = resuming.described(self._fn)
        return {"fingerprint": described.pop("fingerprint"), "input": json.dumps(described, sort_keys=True)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continues at a saved step at once, on any number of processes.

        If the data, the seed or the batch size has changed, a warning says which.

        Args:
            state: What `state_dict` returned.
        """
        try:
            version, step = as_int("version", state["version"]), as_int("step", state["step"], minimum=0)
            if version > STATE_VERSION:
                raise ValueError("This state is from a newer release. Upgrade official_inputs.")
            before = json.loads(str(state["input"]))
        except (KeyError, TypeError, json.JSONDecodeError):
            raise ValueError(
                f"{state!r} is not from a Loader's state_dict(). To start at a step that you know, use "
                "oi.Loader(fn.replace(start_step=step))."
            ) from None
        if message := resuming.change_between(before, json.loads(self._identity["input"]), "the saved state"):
            warn(message)
        self._check_start(step)
        self._start_at(step)


def _fetch(iterator: Any, target: Target) -> Any:
    with tf.device("CPU"):
        return target.convert(next(iterator))
