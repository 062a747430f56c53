"""What `bench` prints: the speed and cost of each stage of a pipeline, and what would help."""

import os
from collections.abc import Sequence

from official_inputs.errors import counted
from official_inputs.frameworks import bottleneck
from official_inputs.frameworks.bottleneck import Timing
from official_inputs.input_fn import pipeline_of
from official_inputs.inspection.pipelines import PipelineSpec
from official_inputs.inspection.text_tables import aligned, number
from official_inputs.progress import progress_bar


def timing_text(pipeline: PipelineSpec, seconds: float) -> str:
    """Times each stage of `pipeline` for `seconds`, and describes the result."""
    fn, whole = pipeline.input_fn, pipeline.dataset(0)
    parser = pipeline.recipe.parser if pipeline.rebatched else pipeline_of(fn).parser
    stages = bottleneck.stages_of(fn, parser, whole, pipeline.recipe.rows_per_record)
    bar = progress_bar("Timing", iterable=stages, unit="stage", leave=False)
    timings = [bottleneck.time_stage(stage, seconds) for stage in bar]
    if len(timings) == 1:
        verdict = "With --parser, parsing is timed too."
    else:
        verdict = bottleneck.advice(fn, bottleneck.limiting_stage(timings), timings, whole.element_spec)
    return "\n".join([*_table(timings), "", _summary(timings[-1], fn.global_batch_size), verdict])


def _table(timings: Sequence[Timing]) -> list[str]:
    costs = bottleneck.added_by_each([timing.cpu for timing in timings])
    rows = [
        [timing.stage, f"{timing.rate:,.0f}", number(float(f"{cost * 1e6:.3g}")), f"{cost / sum(costs):.0%}"]
        for timing, cost in zip(timings, costs, strict=True)
    ]
    return aligned([["Stage", "Examples/s up to here", "CPU microseconds an example", "Share"], *rows])


def _summary(whole: Timing, global_batch_size: int) -> str:
    cores = f"{whole.rate * whole.cpu:.1f} of {counted(os.cpu_count() or 1, 'core')}"
    steps = f"{whole.rate / global_batch_size:,.1f} steps of {global_batch_size:,}"
    return f"The pipeline gives {whole.rate:,.0f} examples a second ({steps}), and keeps {cores} busy."
