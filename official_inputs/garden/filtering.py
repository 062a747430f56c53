"""A reader's `filter_fn` as a subset of its source. A filter in the dataset would leave hosts unequal."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from official.core.config_definitions import DataConfig

from official_inputs.errors import DataError
from official_inputs.garden import reading
from official_inputs.garden.start_step import current_input
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.parsing.parser import Parser
from official_inputs.progress import progress_bar
from official_inputs.sources import Source
from official_inputs.sources.indexed import IndexedSource, subset_of

_BATCH_SIZE = 256


def filtered(config: DataConfig, parser: Parser, filter_fn: Callable[..., Any]) -> Source:
    """The records of `config` whose parsed examples `filter_fn` accepts.

    This is `source.where`, but in parallel, with the parser's seeds and with the config's `on_error`.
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
        dataset = dataset_from(InputFn(source, judge, "eval", _BATCH_SIZE, on_error=on_error), 0, None)
    except DataError:
        raise
    except (TypeError, ValueError) as error:
        raise ValueError(f"filter_fn can't be traced on the parser's examples: {error}") from error
    batches = progress_bar("Filtering", iterable=dataset.as_numpy_iterator(), unit="batch", delay=2)
    numbers = np.concatenate(list(batches))
    return numbers[numbers >= 0]
