"""A replacement for `official.legacy.detection.dataloader.input_reader.InputFn`."""

from typing import Any

import tensorflow as tf
from official.legacy.detection.dataloader import factory

from official_inputs import input_fn
from official_inputs.errors import as_int, as_member, warn
from official_inputs.files.finding import Files
from official_inputs.modes import Mode
from official_inputs.sources.tfrecords import TFRecords

__all__ = ["InputFn"]


class InputFn:
    """Replaces `official.legacy.detection.dataloader.input_reader.InputFn`, and runs Model Garden's parsers.

    Shapes are static, as the legacy models need, so evaluation drops a short last step. A warning gives the
    number of examples. The parsers' augmentation is stateful: it differs between topologies and runs.

    Args:
        file_pattern: Anything that `TFRecords` takes.
        params: The legacy `ParamsDict`. With `train.input_sharding` or `eval.input_sharding` the hosts share
            each epoch, however few the files are. Without it, each host goes through all the records.
        mode: One of the legacy mode keys.
        batch_size: The batch size of one replica.
        num_examples: If above 0, one pass over at most this many of the first records, counted over all hosts
            that share them.
        start_step: The restored step. The order is the same in each run, so without this, a restart begins
            with the same examples again.
    """

    def __init__(
        self,
        file_pattern: Files,
        params: Any,
        mode: str,
        batch_size: int,
        num_examples: int | None = -1,
        *,
        start_step: int = 0,
    ) -> None:
        self._mode = as_member("mode", mode, Mode)
        self._batch_size = as_int("batch_size", batch_size, minimum=1)
        self._start_step = as_int("start_step", start_step, minimum=0)
        self._parser = factory.parser_generator(params, self._mode.value)
        self._source = TFRecords(file_pattern)
        self._limit = min(num_examples, len(self._source)) if num_examples and num_examples > 0 else None
        training = self._mode is Mode.TRAIN
        self._sharding = getattr(
            getattr(params, "train" if training else "eval", None), "input_sharding", not training
        )

    def __call__(
        self, ctx: tf.distribute.InputContext | None = None, batch_size: int | None = None
    ) -> tf.data.Dataset:
        """The dataset of one host.

        Args:
            ctx: Describes the host. None means the only one.
            batch_size: Takes the place of the constructor's.
        """
        ctx = ctx or tf.distribute.InputContext()
        local_replicas = max(1, ctx.num_replicas_in_sync // ctx.num_input_pipelines)
        hosts, host = (ctx.num_input_pipelines, ctx.input_pipeline_id) if self._sharding else (1, 0)
        fn = input_fn.InputFn(
            self._source,
            self._parser,
            self._mode,
            (batch_size or self._batch_size) * hosts * local_replicas,
            seed=0 if self._sharding else ctx.input_pipeline_id,
            epochs=1 if self._limit else None,
            num_examples=self._limit,
            remainder="drop",
        )
        if fn.num_steps is not None and (dropped := fn.num_examples % fn.global_batch_size):
            warn(
                f"The last {dropped} of {fn.num_examples} examples are left out, because they don't fill a "
                f"step of {fn.global_batch_size}. To count them all, use a batch size that divides them."
            )
        return input_fn.dataset_from(
            fn, self._start_step, tf.distribute.InputContext(hosts, host, hosts * local_replicas)
        )
