"""`Fetcher`: the running pipeline behind a `Loader`."""

import concurrent.futures
from typing import Any

import tensorflow as tf

from official_inputs.errors import DataError, graph_error_cause
from official_inputs.frameworks.arrays import Target
from official_inputs.input_fn import InputFn, dataset_from, pipeline_of

# These say nothing of the data.
_OTHER_FAILURES = (tf.errors.CancelledError, tf.errors.InternalError, tf.errors.ResourceExhaustedError)


class Fetcher:
    """Gives one host's batch of any step as `target`'s arrays. It is quick if the steps follow each other."""

    def __init__(self, fn: InputFn, target: Target, hosts: int, host: int) -> None:
        self._fn, self._target = fn, target
        self._context = tf.distribute.InputContext(hosts, host, hosts)  # So that a step is one batch.
        self._next_step: int | None = None
        self._iterator: Any = None
        self._datasets: dict[int, tf.data.Dataset] = {}
        self._ahead: concurrent.futures.Future[Any] | None = None
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "oi.Loader")

    def batch(self, step: int) -> Any:
        """The batch of `step`. Raises `StopIteration` if the run has ended before it."""
        try:
            if step != self._next_step:
                self._open(step)
            batch = self._ahead.result() if self._ahead else self._fetch(self._iterator)
        except BaseException as error:
            # The iterator may have passed a batch, so the next call starts another.
            self._next_step = self._iterator = self._ahead = None
            if isinstance(error, tf.errors.OpError) and not isinstance(error, _OTHER_FAILURES):
                raise DataError(graph_error_cause(error.message)) from None
            raise
        self._next_step = step + 1
        if self._target.moves_batches:
            self._ahead = self._thread.submit(self._fetch, self._iterator)
        return self._target.hand_over(batch)

    def _open(self, step: int) -> None:
        self._iterator = self._ahead = None
        with tf.device("CPU"):
            if step not in self._datasets:  # Kept, so that each evaluation doesn't trace again.
                if step != self._fn.start_step:
                    pipeline_of(self._fn).check_start(step)
                self._datasets = {step: dataset_from(self._fn, step, self._context)}
            dataset = self._datasets[step]
            for spec in tf.nest.flatten(dataset.element_spec):
                if isinstance(spec, tf.RaggedTensorSpec | tf.SparseTensorSpec):
                    raise ValueError(f"The parser gives a {spec}, which is no array. Pad it in the parser.")
            self._iterator = iter(dataset)
        self._target.start()

    def _fetch(self, iterator: Any) -> Any:
        with tf.device("CPU"):
            return self._target.convert(next(iterator))
