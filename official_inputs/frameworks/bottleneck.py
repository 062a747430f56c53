"""Finds the stage that limits a pipeline, and says what would help. `bench` and the wait meter share it."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.files.storage import is_remote
from official_inputs.frameworks import large_photos
from official_inputs.input_fn import InputFn, dataset_from, pipeline_of
from official_inputs.ops.datasets import size_of
from official_inputs.parsing.parser import Parser, image_function_of

# A pipeline that runs at this much of the rate of reading alone is waiting for that, whatever uses the CPU.
_CLOSE = 0.8
# A pipeline that keeps fewer cores than this busy is waiting for something itself.
_IDLE_CORES = 0.25
# Below this many CPU seconds an example, calling the ops costs more than their work.
_SMALL_EXAMPLE = 1e-4


class TimedStage(NamedTuple):
    """A pipeline up to the end of the stage `name`."""

    name: str
    dataset: tf.data.Dataset
    examples_per_row: int


class Timing(NamedTuple):
    """The speed and cost of the pipeline up to the end of `stage`."""

    stage: str
    rate: float  # Examples a second.
    cpu: float  # Seconds for each example, over all cores.


def stages_of(fn: InputFn, parser: Parser, whole: tf.data.Dataset, rows_per_record: int) -> list[TimedStage]:
    """The stages of `whole`, which is made of `fn`'s records by `parser`."""
    settings = pipeline_of(fn).settings

    def ending_with(parser: Parser) -> tf.data.Dataset:
        return dataset_from(fn.replace(parser=parser, params=None, batching=None, service=None), 0, None)

    @tf.autograph.experimental.do_not_convert
    def reduced(example: Any) -> tf.Tensor:
        """A number made from all of an example's tensors, so that all is parsed but little is stacked."""
        leaves = [x for x in tf.nest.flatten(example, expand_composites=True) if x is not None]
        firsts = [tf.reshape(x, [-1])[:1] for x in leaves]
        numbers = [tf.cast(tf.strings.length(x) if x.dtype == tf.string else x, tf.float32) for x in firsts]
        return tf.fill([rows_per_record], tf.reduce_sum(tf.concat(numbers, 0)))

    # A decoded cache takes the place of reading.
    stages = [] if settings.decoded else [TimedStage("reading", ending_with(Parser()), rows_per_record)]
    if parser.each or parser.batch:
        unstacked = Parser(each=parser.each).then(each=reduced) if parser.each else parser
        stages += [TimedStage("parsing", ending_with(unstacked), 1), TimedStage("batching", whole, 1)]
    return stages


def time_stage(stage: TimedStage, seconds: float) -> Timing:
    batches = iter(stage.dataset.repeat())
    # Warming up also empties the buffers that fill during the first batch.
    next(batches)
    _consume(batches, seconds / 4)
    wall, cpu = time.perf_counter(), time.process_time()
    examples = _consume(batches, seconds) * stage.examples_per_row
    return Timing(stage.name, examples / (time.perf_counter() - wall), (time.process_time() - cpu) / examples)


def _consume(batches: Iterator[Any], seconds: float) -> int:
    rows, end = 0, time.perf_counter() + seconds
    for count, batch in enumerate(batches, 1):
        rows += size_of(batch)
        if count >= 4 and time.perf_counter() >= end:  # Slow batches come in pairs.
            break
    return rows


def limiting_stage(timings: Sequence[Timing]) -> str:
    """The stage that adds the most CPU time, or the most time if the cores are idle."""
    whole = timings[-1]
    if whole.rate >= _CLOSE * timings[0].rate:
        return timings[0].stage
    is_idle = whole.rate * whole.cpu < _IDLE_CORES
    costs = added_by_each([1 / timing.rate if is_idle else timing.cpu for timing in timings])
    return timings[costs.index(max(costs))].stage


def added_by_each(totals: Sequence[float]) -> list[float]:
    """The cost that each stage adds to those before it. Noise may make a cheap one seem to add none."""
    rising = itertools.accumulate(totals, max, initial=0.0)
    return [after - before for before, after in itertools.pairwise(rising)]


def advice(fn: InputFn, limit: str, timings: Sequence[Timing], batch_spec: Any) -> str:
    """Names the stage `limit`, and what would speed it up that `fn` doesn't do already."""
    if limit == "reading":
        remedies = _for_reading(fn)
    else:
        remedies = _for_parsing(fn, timings[-2]) if limit == "parsing" else _for_batching(fn, batch_spec)
    *first, last = remedies
    listed = f"{'; '.join(first)}; or {last}" if first else last
    photos = large_photos.advice(fn, batch_spec)
    return f"The limit is {limit}. Try {listed}." + (f" {photos}" if photos else "")


def _for_reading(fn: InputFn) -> Iterator[str]:
    pipeline = pipeline_of(fn)
    files = pipeline.reader.indexes()
    if not pipeline.settings.cache:
        yield "cache=True, if the records fit in memory"
        if any(is_remote(file.path) for file in files):
            yield "the source's local_copy, which fetches each file once"
        if any(file.compression for file in files):
            yield "uncompressed files"
        if not all(records.record_files for records in fn.source._record_sets):
            yield "records from `official-inputs convert images`, which are read in blocks"
        yield "faster storage"
    yield "a larger batch, if the records are small"


def _for_parsing(fn: InputFn, timing: Timing) -> Iterator[str]:
    parser, settings = pipeline_of(fn).parser, pipeline_of(fn).settings
    if settings.threads:
        yield f"more than threads={settings.threads}"
    if timing.rate * timing.cpu < _IDLE_CORES:
        yield "a parser that doesn't wait: this one leaves the cores idle, as calls to Python or storage do"
        return
    if image_function_of(parser):
        if not settings.native:
            yield "native=True"
        if not settings.decoded:
            yield "cache='decoded', which decodes each image once"
        yield "less augmentation"
    elif timing.cpu < _SMALL_EXAMPLE:
        yield "oi.Parser(batch=...), which parses a batch at a time" if parser.each else "a larger batch"
    else:
        yield "doing the parser's fixed work once, when the records are written"
    yield "more cores, here or through an oi.Service"


def _for_batching(fn: InputFn, batch_spec: Any) -> Iterator[str]:
    parser, settings = pipeline_of(fn).parser, pipeline_of(fn).settings
    if image_function_of(parser) and not settings.native:
        yield "native=True"
    types = {spec.dtype for spec in tf.nest.flatten(batch_spec) if isinstance(spec, tf.TensorSpec)}
    if image_function_of(parser) and tf.uint8 not in types:
        yield "the parser's dtype='uint8', and normalising in the model"
    yield "less work on whole batches" if parser.batch else "smaller examples"
