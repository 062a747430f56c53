"""A replacement for `official.legacy.detection.dataloader.input_reader.InputFn`."""

import re
from typing import Any

import tensorflow as tf
from official.legacy.detection.dataloader import factory

from official_inputs import input_fn
from official_inputs.errors import as_int, as_member
from official_inputs.files.finding import Files
from official_inputs.modes import Mode
from official_inputs.sources.tfrecords import TFRecords

__all__ = ["InputFn"]


class InputFn:
    """Replaces `official.legacy.detection.dataloader.input_reader.InputFn`, and runs Model Garden's parsers.

    Shapes are static, as the legacy models need. So outside training, the examples have to fill whole steps.
    The parsers' augmentation is stateful: it differs between topologies and runs.

    Args:
        file_pattern: Anything that `TFRecords` takes.
        params: The legacy `ParamsDict`. With `train.input_sharding` or `eval.input_sharding` the hosts share
            each epoch, however few the files are. Without it, each host goes through all the records.
        mode: One of the legacy mode keys.
        batch_size: The batch size of one replica.
        num_examples: If above 0, one pass over at most this many of the first records, counted over all hosts
            that share them.
        start_step: The restored step. By default, in training, that of the last checkpoint in
            `params.model_dir`, which the legacy executor restores. Pass it if you restore another.
    """

    def __init__(
        self,
        file_pattern: Files,
        params: Any,
        mode: str,
        batch_size: int,
        num_examples: int | None = -1,
        *,
        start_step: int | None = None,
    ) -> None:
        self._mode = as_member("mode", mode, Mode)
        self._batch_size = as_int("batch_size", batch_size, minimum=1)
        self._start_step = None if start_step is None else as_int("start_step", start_step, minimum=0)
        self._model_dir = getattr(params, "model_dir", None) if self._mode is Mode.TRAIN else None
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
        if self._mode is not Mode.TRAIN and (dropped := fn.num_examples % fn.global_batch_size):
            raise ValueError(
                f"The last {dropped} of {fn.num_examples} examples don't fill a step of "
                f"{fn.global_batch_size}, and the legacy models take no short one. Use a batch size that "
                f"divides them, or leave them out with num_examples={fn.num_examples - dropped}."
            )
        step = self._restored_step() if self._start_step is None else self._start_step
        return input_fn.dataset_from(
            fn, step, tf.distribute.InputContext(hosts, host, hosts * local_replicas)
        )

    def _restored_step(self) -> int:
        if not self._model_dir or not (checkpoint := tf.train.latest_checkpoint(self._model_dir)):
            return 0
        if named := re.search(r"ctl_step_(\d+)\.ckpt[^/]*$", checkpoint):  # As the legacy executor saves.
            return int(named[1])
        raise ValueError(
            f"{checkpoint} doesn't name its step, so the input would begin again with the same examples. "
            "Pass the restored step as start_step=."
        )
