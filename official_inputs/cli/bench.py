"""Times a pipeline stage by stage, and says which stage limits it.

Usage: official-inputs bench FILES...|FOLDER --parser=NAME --global_batch_size=N
       official-inputs bench --experiment=NAME [--mode=eval]

It runs the pipeline up to the end of reading, of parsing and of batching, as one host with no model.

---

The pipeline is named [as for `check`](docs/reference/commands.md#check). Give it your real
`--global_batch_size`. It uses [the kernel](docs/guides/make-it-faster.md#the-kernel), and gives the
advice that [a loop which waits for this input](docs/guides/make-it-faster.md#is-input-my-bottleneck) gets.

| Stage | Covers |
| --- | --- |
| `reading` | The order, reading, decompressing, and grouping the serialized records |
| `parsing` | The parser's `each` function, or its `batch` function if it has only that |
| `batching` | Stacking, a `batch` function after `each` (mixup), buckets, and what a task adds |

A stage's CPU time is what it adds to the run before it, so a few percent are noise. The limit is reading if
the whole runs at 80% or more of the rate of reading alone, and otherwise the stage that takes the most CPU
time, or the most time if the cores are idle. Files that fit in memory are read from the system's cache, and
so more quickly than in a first epoch.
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
