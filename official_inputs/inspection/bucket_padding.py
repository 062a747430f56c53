"""The lengths that a `Bucket` pads to, and how much padding to expect with them and with others."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf

from official_inputs.batching.buckets import AUTO, MOST_LENGTHS, Bucket, best_lengths
from official_inputs.batching.steps import Steps
from official_inputs.errors import DataError, counted
from official_inputs.input_fn import pipeline_of
from official_inputs.inspection.pipelines import PipelineSpec
from official_inputs.inspection.text_tables import aligned
from official_inputs.ops import padding
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host
from official_inputs.parsing.built_in import Inputs
from official_inputs.parsing.stacking import Stacker
from official_inputs.pipeline import Pipeline

# Rounded up to whole windows.
_EXAMPLES = 16_384
_OTHER_COUNTS = (4, 8, MOST_LENGTHS)


class _Measured(NamedTuple):
    """A run's first examples, in its order, without the bad ones."""

    lengths: np.ndarray
    cells: int  # Of their tensors that have a variable dimension.
    widths: Mapping[int, int]  # Padded to a length, an example has `width * length**power` for each power.


def bucket_summary(spec: PipelineSpec) -> dict[str, Any] | None:
    """The `buckets` of `check --json`. None without a `Bucket`, or if damage stops the run."""
    try:
        if not (given := spec.recipe.bucket):
            return None
        bucket = cast(Bucket, pipeline_of(spec.input_fn).batching)
        pipeline = pipeline_of(spec.input_fn.replace(batching=bucket, on_error="skip", cache=False))
        schedule = pipeline.reader.counted("Bucket")
        count = min(_EXAMPLES, schedule.num_examples)
        measured = _measure(pipeline, ceil_div(count, bucket.window * schedule.batch_size) * bucket.window)
    except (DataError, tf.errors.OpError):  # `check` has listed it.
        return None
    if not len(found := measured.lengths):
        return None

    def outcome(lengths: Sequence[int]) -> dict[str, Any]:
        rows, padded = _steps(found, lengths, bucket.window, schedule.batch_size)
        cells = sum(width * rows @ padded.astype(float) ** power for power, width in measured.widths.items())
        shares = [float(np.mean(padded == length)) for length in lengths]
        return {"lengths": list(lengths), "steps": shares, "padding": float(1 - measured.cells / cells)}

    needed = np.searchsorted(bucket._all_lengths, found.max()) + 1
    others = dict.fromkeys(tuple(best_lengths(found, most)) for most in _OTHER_COUNTS)
    own = bucket._all_lengths[: max(needed, len(bucket.lengths))]
    return {
        "chosen": given.lengths == AUTO,
        "window": bucket.window,
        "global_batch_size": schedule.batch_size,
        "examples": min(len(found), schedule.num_examples),
        **outcome(own),
        "others": [
            outcome(each) for each in others if given.lengths != AUTO or len(each) < len(bucket.lengths)
        ],
    }


@tf.autograph.experimental.do_not_convert
def _measure(pipeline: Pipeline, steps: int) -> _Measured:
    stacker, widths = pipeline.parsing.stacker, collections.Counter[int]()

    def sizes(one: Inputs) -> tuple[tf.Tensor, tf.Tensor]:
        example, first_axis = _unpadded(stacker, one), 0 if stacker.each else 1
        tensors = [
            x for x in tf.nest.flatten(example) if x is not None and None in x.shape[first_axis:].as_list()
        ]
        for shape in (tensor.shape.as_list()[first_axis:] for tensor in tensors):
            widths[shape.count(None)] += int(np.prod([size for size in shape if size is not None]))
        return tf.cast(padding.longest(example, first_axis), tf.int64), tf.add_n([_cells(x) for x in tensors])

    rows = Steps()._open(pipeline.reader, Host(0, 1, 1), pipeline.parsing.measure)(tf.constant(0, tf.int64))
    singly = rows.take(steps).map(lambda rows: Inputs.of(rows, pipeline.settings.seed)).unbatch()
    found = singly.map(sizes, num_parallel_calls=tf.data.AUTOTUNE).ignore_errors().batch(_EXAMPLES)
    lengths, cells = np.concatenate([np.zeros((2, 0), np.int64), *found.as_numpy_iterator()], axis=1)
    fits = lengths <= cast(Bucket, pipeline.batching)._all_lengths[-1]
    return _Measured(lengths[fits], int(cells[fits].sum()), widths)


def _unpadded(stacker: Stacker, one: Inputs) -> Any:
    """What the `Bucket` would pad: the result of `each`, or else a batch of this one record."""
    if stacker.each:
        return stacker.each(one.records, seed=one.seeds, record_id=one.numbers)
    assert stacker.batch
    return stacker.batch(one.records[None], seed=one.seeds, record_id=one.numbers[None])


def _cells(tensor: Any) -> tf.Tensor:
    return tf.size(tensor.values if isinstance(tensor, tf.SparseTensor) else tensor, tf.int64)


def _steps(
    found: np.ndarray, lengths: Sequence[int], window: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each step, and the length that they are padded to."""
    windows = np.split(found, range(window * size, len(found), window * size))
    ordered = np.concatenate([np.sort(each) for each in windows])
    ends = np.minimum(np.arange(size, len(found) + size, size), len(found))
    return np.diff(ends, prepend=0), np.array(lengths)[np.searchsorted(lengths, ordered[ends - 1])]


def bucket_text(summary: Mapping[str, Any]) -> Iterator[str]:
    chosen = ", chosen from the data" if summary["chosen"] else ""
    yield f"Bucket lengths{chosen}: {_listed(summary['lengths'])}"
    rows, window = counted(summary["global_batch_size"], "row"), counted(summary["window"], "step")
    yield (
        f"Expect {summary['padding']:.1%} padding, with {rows} a step and a window of {window}. "
        f"That is from {counted(summary['examples'], 'example')}."
    )
    shares = zip(summary["lengths"], summary["steps"], strict=True)
    yield from aligned([["Length", "Steps"], *([f"{n:,}", f"{share:.1%}"] for n, share in shares)], "  ")
    if summary["others"]:
        yield "Each length is a shape to compile for. With that window, these would suit the same examples:"
        others = [
            [str(len(x["lengths"])), f"{x['padding']:.1%}", _listed(x["lengths"])] for x in summary["others"]
        ]
        yield from aligned([["Shapes", "Padding", "Lengths"], *others], "  ")


def _listed(lengths: Sequence[int]) -> str:
    return ",".join(map(str, lengths))
