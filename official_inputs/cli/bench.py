"""Times a pipeline stage by stage, and says which stage limits it.

Usage: official-inputs bench FILES...|FOLDER --parser=NAME --global_batch_size=N
       official-inputs bench --experiment=NAME [--mode=eval]

It runs the pipeline up to the end of reading, of parsing and of batching, as one host with no model.
"""

import math

from absl import flags

from official_inputs.cli import pipeline_flags


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_float("seconds", 4, "How long each stage is timed, after a warm-up.", flag_values=values)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if not 0 < values.seconds < math.inf:
        raise flags.Error("--seconds must be a number above 0")
    with pipeline_flags.opened(values, arguments) as pipeline:
        from official_inputs.inspection.timing import timing_text

        print(timing_text(pipeline, values.seconds))
