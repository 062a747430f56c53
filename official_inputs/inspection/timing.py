"""Times a pipeline up to the end of each of its stages."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.errors import counted
from official_inputs.input_fn import dataset_from, pipeline_of
from official_inputs.inspection.batches import size_of
from official_inputs.inspection.pipelines import PipelineSpec
from official_inputs.inspection.text_tables import aligned, number
from official_inputs.parsing.parser import Parser, decodes_images
from official_inputs.progress import progress_bar

# A pipeline that runs at this much of the rate of reading alone is waiting for that, whatever uses the CPU.
_CLOSE = 0.8
_ADVICE = {
    "reading": "Try cache=True, uncompressed files, faster storage, or for small records a larger batch.",
    "parsing": "Try more cores, smaller stored images, cache='decoded' for a few thousand, "
    "less augmentation, or for tables a larger batch.",
    "batching": "Try smaller examples (dtype='uint8'), or less work on whole batches.",
}


class Timing(NamedTuple):
    """The speed and cost of the pipeline up to the end of `stage`."""

    stage: str
    rate: float  # Examples a second.
    cpu: float  # Seconds for each example, over all cores.


def time_stages(pipeline: PipelineSpec, seconds: float) -> list[Timing]:
    stages = list(_stages(pipeline))
    return [
        Timing(name, *_time(dataset, examples_per_row, seconds))
        for name, dataset, examples_per_row in progress_bar(
            "Timing", iterable=stages, unit="stage", leave=False
        )
    ]


def _stages(pipeline: PipelineSpec) -> Iterator[tuple[str, tf.data.Dataset, int]]:
    """Each stage's name, the pipeline up to its end, and the examples in each row that this gives."""
    fn, rows = pipeline.input_fn, pipeline.recipe.rows_per_record
    settings = pipeline_of(fn).settings
    parser = pipeline.recipe.parser if pipeline.rebatched else pipeline_of(fn).parser

    def ending_with(parser: Parser) -> tf.data.Dataset:
        cache = settings.cache if decodes_images(parser) else bool(settings.cache)
        return dataset_from(
            fn.replace(parser=parser, params=None, batching=None, service=None, cache=cache), 0, None
        )

    @tf.autograph.experimental.do_not_convert
    def reduced(example: Any) -> tf.Tensor:
        """A number made from all of an example's tensors, so that all is parsed but little is stacked."""
        leaves = [x for x in tf.nest.flatten(example, expand_composites=True) if x is not None]
        firsts = [tf.reshape(x, [-1])[:1] for x in leaves]
        numbers = [tf.cast(tf.strings.length(x) if x.dtype == tf.string else x, tf.float32) for x in firsts]
        return tf.fill([rows], tf.reduce_sum(tf.concat(numbers, 0)))

    yield "reading", ending_with(Parser()), rows
    if parser.each or parser.batch:
        unstacked = Parser(each=parser.each).then(each=reduced) if parser.each else parser
        yield "parsing", ending_with(unstacked), 1
        yield "batching", pipeline.dataset(0), 1


def _time(dataset: tf.data.Dataset, examples_per_row: int, seconds: float) -> tuple[float, float]:
    batches = iter(dataset.repeat())
    # Warming up also empties the buffers that fill during the first batch.
    next(batches)
    _consume(batches, seconds / 4)
    wall, cpu = time.perf_counter(), time.process_time()
    examples = _consume(batches, seconds) * examples_per_row
    return examples / (time.perf_counter() - wall), (time.process_time() - cpu) / examples


def _consume(batches: Iterator[Any], seconds: float) -> int:
    rows, end = 0, time.perf_counter() + seconds
    for count, batch in enumerate(batches, 1):
        rows += size_of(batch)
        if count >= 4 and time.perf_counter() >= end:  # Slow batches come in pairs.
            break
    return rows


def own_costs(timings: Sequence[Timing]) -> list[float]:
    """The CPU time that each stage adds to those before it. Noise may make a cheap one seem to add none."""
    totals = itertools.accumulate((timing.cpu for timing in timings), max, initial=0.0)
    return [after - before for before, after in itertools.pairwise(totals)]


def limiting_stage(timings: Sequence[Timing]) -> str:
    costs = own_costs(timings)
    return timings[0 if timings[-1].rate >= _CLOSE * timings[0].rate else costs.index(max(costs))].stage


def timing_text(timings: Sequence[Timing], global_batch_size: int) -> str:
    costs, whole, limit = own_costs(timings), timings[-1], limiting_stage(timings)
    rows = [
        [timing.stage, f"{timing.rate:,.0f}", number(float(f"{cost * 1e6:.3g}")), f"{cost / sum(costs):.0%}"]
        for timing, cost in zip(timings, costs, strict=True)
    ]
    table = aligned([["Stage", "Examples/s up to here", "CPU microseconds an example", "Share"], *rows])
    cores = f"{whole.rate * whole.cpu:.1f} of {counted(os.cpu_count() or 1, 'core')}"
    steps = f"{whole.rate / global_batch_size:,.1f} steps of {global_batch_size:,}"
    result = f"The pipeline gives {whole.rate:,.0f} examples a second ({steps}), and keeps {cores} busy."
    verdict = (
        f"The limit is {limit}. {_ADVICE[limit]}" if timings[1:] else "With --parser, parsing is timed too."
    )
    return "\n".join([*table, "", result, verdict])
