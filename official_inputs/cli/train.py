"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.
"""

import logging

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.paths import define_path
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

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
    from official_inputs.predicting.kinds import kind_of
    from official_inputs.predicting.model_folder import describe

    config = experiment_flags.load_config(values)
    config.runtime.tpu = values.tpu or config.runtime.tpu

    def on_start(task: object) -> None:
        describe(task, values.model_dir, values.experiment, values["import"].value)

    results = running.run(config, values.mode, values.model_dir, verbose=values.verbose, on_start=on_start)
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}", flush=True)
    if "train" in values.mode and (kind := kind_of(config.task)):
        imports = "".join(f" --import={quoted(module)}" for module in values["import"].value)
        same = f"--model_dir={quoted(values.model_dir)}{imports} --output={kind.result}"
        if config.task.validation_data.input_path or config.task.validation_data.tfds_name:
            sheet = " --sheet=mistakes.png" * ("sheet" in kind.options)
            _LOG.info("Validation in detail: official-inputs predict --validation %s%s", same, sheet)
        _LOG.info("Training is done. Next: official-inputs predict %s %s", kind.source, same)
