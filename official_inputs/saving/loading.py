"""`load`, and the input function that it returns."""

import concurrent.futures
import contextlib
import importlib
import os
import tempfile
from typing import Any

import tensorflow as tf

from official_inputs import cluster
from official_inputs.compat import keras_data
from official_inputs.compat.tensorflow import is_called_by_strategy, safe_for_strategies
from official_inputs.errors import as_int
from official_inputs.files.storage import absolute
from official_inputs.input_fn import HINT, KerasInput
from official_inputs.modes import Mode
from official_inputs.order.steps import Host
from official_inputs.saving import archive


def load(path: str | os.PathLike[str]) -> "SavedInputFn":
    """The input function in a file from `save`, for tf_keras, `distribute_datasets_from_function` or Orbit.

    A saved pipeline is a program, like any SavedModel. Load only files that you trust.

    Args:
        path: The file, on any `tf.io.gfile` file system.

    Returns:
        An input function that gives the original's batches. It has `num_replicas`, and the original's `mode`,
        `global_batch_size`, `seed`, `start_step`, `num_examples`, `steps_per_epoch`, `num_steps` and
        `fingerprint`. Its `replace` changes only `start_step`. It has no `records_at`, and `BackupAndResume`
        doesn't take it: after a restore, pass the restored step to `replace`.

    Raises:
        DataError: The file is cut short, damaged or from a newer release, or the data has moved or changed.
    """
    path = absolute(path)
    with tempfile.TemporaryDirectory() as folder:
        header = archive.unpack(path, folder)
        archive.compare_files(header["files"])
        if header["added_ops"]:
            with contextlib.suppress(ImportError):
                importlib.import_module("tensorflow_text")
        try:
            # A strategy's scope would mirror the parser's variables, and another thread is outside it.
            with concurrent.futures.ThreadPoolExecutor(1) as thread:
                module = thread.submit(tf.saved_model.load, folder).result()
        except (RuntimeError, FileNotFoundError) as error:
            if "Op type not registered" not in str(error):
                raise
            raise ValueError(
                f"{path} uses an op that this process doesn't have. It was saved with TensorFlow "
                f"{header['tensorflow']} and the added ops {header['added_ops']}. Install that version, and "
                "import the library of those ops before loading."
            ) from error
    return SavedInputFn(path, header, module, header["start_step"])


def _input_options(header: dict[str, Any]) -> tf.distribute.InputOptions | None:
    if "input_options" not in header:
        return None
    options = tf.distribute.InputOptions(**header["input_options"])
    mode = tf.distribute.InputReplicationMode(options.experimental_replication_mode)
    return options._replace(experimental_replication_mode=mode)


class SavedInputFn(KerasInput):
    """Gives the batches of the `InputFn` that was saved. Only its start step can be changed."""

    def __init__(self, path: str, header: dict[str, Any], module: Any, start_step: int) -> None:
        super().__init__(self.__call__, _input_options(header))
        self._path, self._header, self._module, self._start_step = path, header, module, start_step

    def __call__(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """This host's batches, one for each of its replicas at each step. None means the only host."""
        cluster.refuse_parameter_server()
        is_chosen = input_context is not None and not is_called_by_strategy()
        if self.mode is Mode.TRAIN and not is_chosen and not keras_data.keras_would_shard():
            cluster.refuse_unsharded(input_context)
        host = Host.of(input_context, batch_size=0)  # That was checked when saving.
        if host.replicas != self.num_replicas:
            raise ValueError(
                f"{self._path} was saved with num_replicas={self.num_replicas}, but is called for "
                f"{host.replicas}. Call it with an InputContext of num_replicas_in_sync={self.num_replicas}, "
                f"or save it again with num_replicas={host.replicas}."
            )
        dataset = safe_for_strategies(self._module.dataset(host.index, host.count, self._start_step))
        if tf.executing_eagerly():
            keras_data.declare(dataset, keras_data.StepFacts(self.global_batch_size, hosts=host.count))
        return dataset

    def replace(self, **changes: Any) -> "SavedInputFn":
        """A copy with another `start_step`."""
        if others := ", ".join(sorted(changes.keys() - {"start_step"})):
            raise ValueError(
                f"Of a saved pipeline only start_step can be changed, not {others}. Save it anew."
            )
        start_step = as_int("start_step", changes.get("start_step", self._start_step), minimum=0)
        archive.check_start(start_step, self._header["last_start_step"])
        return SavedInputFn(self._path, self._header, self._module, start_step)

    @property
    def start_step(self) -> int:
        return self._start_step

    @property
    def mode(self) -> Mode:
        return Mode(self._header["mode"])

    def _fact(self, name: str) -> Any:
        if name not in self._header:
            raise ValueError(f"{self._path} has no {name}, like the input function that it was saved from.")
        return self._header[name]

    num_replicas = property(lambda self: self._fact("num_replicas"))
    global_batch_size = property(lambda self: self._fact("global_batch_size"))
    seed = property(lambda self: self._fact("seed"))
    num_examples = property(lambda self: self._fact("num_examples"))
    steps_per_epoch = property(lambda self: self._fact("steps_per_epoch"))
    num_steps = property(lambda self: self._fact("num_steps"))
    fingerprint = property(lambda self: self._fact("fingerprint"))

    def __repr__(self) -> str:
        return (
            f"<Saved InputFn: {self.mode}, global batch {self.global_batch_size}, from {self._path}. {HINT}>"
        )
