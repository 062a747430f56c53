"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.
"""

import logging
import os
from typing import Any

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.common_flags import define_path, refuse_arguments, require_flags
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)

MODES = ["train_and_eval", "train", "eval", "train_and_post_eval", "continuous_eval"]


def define_flags(values: flags.FlagValues) -> None:
    experiment_flags.define_flags(values)
    define_path(values, "model_dir", "The folder for checkpoints, TensorBoard summaries and the description.")
    flags.DEFINE_enum("mode", MODES[0], MODES, "What to do.", flag_values=values)
    flags.DEFINE_string("tpu", None, "The name or address of the TPU to use.", flag_values=values)
    logical = "Runs on this many logical devices of the CPU, to try a config on several replicas."
    flags.DEFINE_integer("num_cpus", None, logical, lower_bound=1, flag_values=values)
    changed = "Goes on from the folder's checkpoint although the input has changed."
    flags.DEFINE_bool("allow_changed_input", False, changed, flag_values=values)
    replace = "Lets a new run replace files that train didn't write, such as a params.yaml."
    flags.DEFINE_bool("overwrite", False, replace, flag_values=values)


def _config_of(values: flags.FlagValues) -> Any:
    from official_inputs.predicting import model_folder

    stored = None
    if "train" not in values.mode and model_folder.has_stored_config(values.model_dir):
        experiment_flags.import_modules(values)
        stored = model_folder.stored_config(values.model_dir, values.experiment)
        values.experiment = values.experiment or model_folder.experiment_of(values.model_dir)
    require_flags(values, "experiment")
    config = experiment_flags.load_config(values, stored)
    config.runtime.tpu = values.tpu or config.runtime.tpu
    return config


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    trains = "train" in values.mode
    require_flags(values, *["experiment"] if trains else [], "model_dir")
    experiment_flags.check_paths(values, trains=trains, evaluates="eval" in values.mode)
    from official_inputs.garden import hardware, running
    from official_inputs.garden.reading import names_data
    from official_inputs.predicting import model_folder
    from official_inputs.predicting.model_folder import kind_of

    if values.num_cpus and values.num_cpus > 1:  # Before a module of `--import` can run an op.
        hardware.split_cpu(values.num_cpus)
    config, folder = _config_of(values), values.model_dir

    def check_task(task: object) -> None:
        if trains:
            inputs = [*values.config_file, *filter(os.path.isfile, [values.params_override])]
            model_folder.refuse_others_files(config, task, folder, inputs, overwrite=values.overwrite)
        if not values.allow_changed_input:
            model_folder.refuse_other_classes(task, folder)

    results = running.run(
        config,
        values.mode,
        folder,
        verbose=values.verbose,
        check_task=check_task,
        on_start=lambda task: model_folder.describe(task, folder, values.experiment, values["import"].value),
        allow_changed_input=values.allow_changed_input,
        num_cpus=values.num_cpus,
    )
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}", flush=True)
    if trains and (kind := kind_of(config.task)):
        imports = "".join(f" --import={quoted(module)}" for module in values["import"].value)
        same = f"--model_dir={quoted(values.model_dir)}{imports}"
        if names_data(config.task.validation_data):
            sheet = " --sheet=mistakes.png" if "sheet" in kind.options else ""
            outputs = f"--output=validation_{kind.result}{sheet}"
            _LOG.info("Validation in detail: official-inputs predict --validation %s %s", same, outputs)
        _LOG.info(
            "Training is done. Next: official-inputs predict %s %s --output=%s",
            kind.source,
            same,
            kind.result,
        )
