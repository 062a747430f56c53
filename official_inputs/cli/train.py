"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.
"""

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.paths import define_path
from official_inputs.cli.usage import refuse_arguments, require_flags

MODES = ["train_and_eval", "train", "eval", "train_and_post_eval", "continuous_eval"]


def define_flags(values: flags.FlagValues) -> None:
    experiment_flags.define_flags(values)
    define_path(values, "model_dir", "The folder for checkpoints and summaries.")
    flags.DEFINE_enum("mode", MODES[0], MODES, "What to do.", flag_values=values)
    flags.DEFINE_string("tpu", None, "The name or address of the TPU to use.", flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "experiment", "model_dir")
    experiment_flags.check_paths(values, trains="train" in values.mode, evaluates="eval" in values.mode)
    from official_inputs.garden import running

    config = experiment_flags.load_config(values)
    config.runtime.tpu = values.tpu or config.runtime.tpu
    results = running.run(config, values.mode, values.model_dir, verbose=values.verbose)
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}")
