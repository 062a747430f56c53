"""Model Garden's `InputReader`, on this package's order."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from official.core.config_definitions import DataConfig

from official_inputs.compat.swapping import shadowed
from official_inputs.errors import DataError, as_int
from official_inputs.garden import reading, tasks
from official_inputs.garden.data_config import without_namesakes
from official_inputs.garden.takeover.start_step import current_input, is_placed, starting_at
from official_inputs.garden.tasks import parser_named_in
from official_inputs.input_fn import InputFn, dataset_from, pipeline_of
from official_inputs.ops.datasets import Box
from official_inputs.parsing.parser import Parser
from official_inputs.progress import progress_bar
from official_inputs.sources import Source
from official_inputs.sources.indexed import IndexedSource, subset_of

Function = Callable[..., Any]

_FILTER_BATCH = 256


class InputReader:
    """Takes the arguments of `official.core.input_reader.InputReader`, and reads in this package's order.

    Use it in a task that should shard exactly, and name or skip bad records, under any trainer. Validation
    keeps its short last batch whatever `drop_remainder` says, unless the config has `remainder: drop`.

    | The input is built by | After a restart |
    | --- | --- |
    | `Trainer`, or Model Garden's own | It continues at the restored step |
    | An Orbit trainer with a `train_step` of its own | It needs `start_step`, or raises |
    | A loop of your own | It needs `start_step`, and raises if the task's `logging_dir` has a checkpoint |

    Unlike [the takeover](docs/model-garden.md#how-the-takeover-works), it leaves `tf.random` stateful.
    `decoder_fn`, `parser_fn` and `postprocess_fn` may take a stateless `seed`.

    Args:
        params: A `DataConfig`, or Model Garden's.
        dataset_fn: Has to read TFRecord files, whose compression is found from their content.
        decoder_fn: The first function of one record.
        combine_fn: Only Model Garden's own for `params.weights`, whose work `Mix` does.
        sample_fn: Refused.
        parser_fn: The second function of one record.
        filter_fn: Gets each parsed example, once, before the run. Only those that it accepts are used, as
            with a source's `where`.
        transform_and_batch_fn: Gets this host's parsed examples and the input context, and batches them, the
            remainder too. Unless each of its batches takes `global_batch_size / replicas` examples, a resume
            reads through the earlier steps. Bad records are still named or skipped. It runs on the trainer,
            so a service is refused.
        postprocess_fn: A function of each batch.
        start_step: The steps of this input that are done. Under `Trainer`, leave it out.

    Raises:
        ValueError: An argument or a field can't be honoured. The message names it.
    """

    def __init__(
        self,
        params: DataConfig,
        dataset_fn: Function = tf.data.TFRecordDataset,
        decoder_fn: Function | None = None,
        combine_fn: Function | None = None,
        sample_fn: Function | None = None,
        parser_fn: Function | None = None,
        filter_fn: Function | None = None,
        transform_and_batch_fn: Function | None = None,
        postprocess_fn: Function | None = None,
        *,
        start_step: int | None = None,
    ) -> None:
        if getattr(dataset_fn, "func", dataset_fn) is not tf.data.TFRecordDataset:
            _refuse("dataset_fn", "only TFRecord files can be indexed. Leave it out, or use oi.Stream")
        is_by_weights = getattr(combine_fn, "__qualname__", "").startswith(
            "build_weighted_sampling_combine_fn"
        )
        if combine_fn and not is_by_weights:
            _refuse(
                "combine_fn", "sources are mixed by the config's weights alone. Leave it out, and set those"
            )
        if sample_fn:
            _refuse(
                "sample_fn", "each step stands for fixed records. Use the config's num_examples or weights"
            )
        self._given = params
        if type(params).__module__.startswith("official."):  # A user's class may declare our fields.
            params = without_namesakes(params)
        if decoder_fn or parser_fn or transform_and_batch_fn:
            reading.refuse(
                params, ("parser_name",), "the task gives InputReader functions of its own. Remove it."
            )

        options = params.params.as_dict() if params.get("params") else None
        if transform_and_batch_fn and params.get("remainder") == "pad":
            reading.refuse(params, ("remainder",), "transform_and_batch_fn makes the batches. Remove it.")
        self._drops = params.drop_remainder if params.is_training else params.get("remainder") == "drop"
        # As in Model Garden, a function that batches decides about the remainder too.
        is_overruled = transform_and_batch_fn and params.get("remainder")
        config = params.replace(remainder=None) if is_overruled else params
        fn = tasks.input_fn(config, parser_named_in(params) or None, remainder="partial", params=options)
        self._start_step = None if start_step is None else as_int("start_step", start_step, minimum=0)
        parser = pipeline_of(fn).parser.then(each=decoder_fn).then(each=parser_fn)
        if filter_fn:
            reading.refuse(params, ("changes",), "the task filters its records.")
            fn = fn.replace(source=_filtered(params, parser, filter_fn))
        self._params, self._batch_fn, self._postprocess_fn = params, transform_and_batch_fn, postprocess_fn
        if transform_and_batch_fn is None:
            self._fn = fn.replace(parser=parser.then(batch=postprocess_fn), params=None)
        else:  # The examples may differ in shape, so each is packed into a scalar that can be stacked.
            self._each, self._box = parser.each, Box()
            self._fn = fn.replace(parser=parser.then(each=self._box.pack), params=None)

    def read(
        self, input_context: tf.distribute.InputContext | None = None, dataset: tf.data.Dataset | None = None
    ) -> tf.data.Dataset:
        """The dataset of one host.

        Args:
            input_context: Describes the host. None means the only one.
            dataset: Refused, since a ready-made dataset has no index.
        """
        if dataset is not None:
            _refuse("dataset", "a ready-made dataset has no index. Name the files in the config")
        current_input().is_taken_over = True
        if self._start_step is None:
            return self._dataset(input_context)
        if is_placed():
            raise ValueError("The trainer knows the restored step. Leave out InputReader's start_step.")
        with starting_at(self._start_step):
            return self._dataset(input_context)

    def _dataset(self, input_context: tf.distribute.InputContext | None) -> tf.data.Dataset:
        if self._batch_fn is None:
            return tasks.dataset(self._params, self._fn, input_context)

        current_input().each = self._each
        boxes = tasks.dataset(self._params, self._fn, input_context, rebatched=True).unbatch()
        with shadowed(self._given, drop_remainder=self._drops):
            batches = self._batch_fn(boxes.map(self._box.unpack), input_context)
        if self._postprocess_fn:
            batches = batches.map(self._postprocess_fn, num_parallel_calls=tf.data.AUTOTUNE)
        return batches.prefetch(2)


class RefusedArgument(ValueError):
    """An argument that Model Garden's reader takes, and ours does not."""


def _refuse(name: str, reason: str) -> None:
    raise RefusedArgument(f"InputReader can't honour {name}: {reason}.")


def _filtered(config: DataConfig, parser: Parser, filter_fn: Callable[..., Any]) -> Source:
    """The records of `config` whose parsed examples `filter_fn` accepts.

    A filter in the dataset would leave hosts unequal. This is
    `source.where`, but in parallel, with the parser's seeds and with the config's `on_error`.
    """
    if parser.batch or config.get("rows_per_record", 1) != 1:
        raise ValueError(
            "filter_fn needs a parser that makes one example of each record by itself. "
            "Use oi.InputFn on source.where(...)."
        )
    task_input = current_input()
    kept = task_input.kept  # The input is built for each host, and again after a restore.

    def narrow(source: IndexedSource) -> IndexedSource:
        # Each build makes new functions, and two filters may share their code. So they go by their order.
        key, task_input.filters_met = task_input.filters_met, task_input.filters_met + 1
        if key not in kept:
            with tf.init_scope():
                kept[key] = _accepted(source, parser, filter_fn, config.get("on_error", "raise"))
        if not len(kept[key]):
            raise ValueError(f"filter_fn accepts no record of {source!r}. Check the filter and the data.")
        return subset_of(source, kept[key])

    return reading.source_of(config, narrow)


@tf.autograph.experimental.do_not_convert
def _number_if(verdict: tf.Tensor, record_id: tf.Tensor) -> tf.Tensor:
    if not isinstance(verdict, tf.Tensor) or verdict.dtype != tf.bool:
        raise ValueError(f"It returned {verdict!r}, and must return one tf.bool.")
    return tf.where(tf.reshape(verdict, []), record_id, -1)


def _accepted(
    source: IndexedSource, parser: Parser, filter_fn: Callable[..., Any], on_error: str
) -> np.ndarray:
    try:
        judge = parser.then(each=filter_fn).then(each=_number_if)
        dataset = dataset_from(InputFn(source, judge, "eval", _FILTER_BATCH, on_error=on_error), 0, None)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise ValueError(f"filter_fn can't be traced on the parser's examples: {error}") from error
    batches = progress_bar("Filtering", iterable=dataset.as_numpy_iterator(), unit="batch", delay=2)
    numbers = np.concatenate(list(batches))
    return numbers[numbers >= 0]
