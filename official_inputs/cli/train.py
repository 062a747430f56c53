"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data, or --experiment=small_classifier --train_data=FILES on
your own. Started again with the same folder, a run continues.
"""

import importlib
import os
import sys

from absl import flags

MODES = ["train_and_eval", "train", "eval", "train_and_post_eval", "continuous_eval"]


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment", None, "The name of a registered experiment.", flag_values=values)
    flags.DEFINE_string("model_dir", None, "The folder for checkpoints and summaries.", flag_values=values)
    flags.DEFINE_enum("mode", MODES[0], MODES, "What to do.", flag_values=values)
    flags.DEFINE_multi_string(
        "config_file", [], "A YAML file that changes the experiment. It may be repeated.", flag_values=values
    )
    flags.DEFINE_string(
        "params_override", "", "Changes after those, such as trainer.train_steps=100.", flag_values=values
    )
    flags.DEFINE_string(
        "train_data", None, "The training records, as task.train_data.input_path.", flag_values=values
    )
    flags.DEFINE_string("validation_data", None, "The validation records, likewise.", flag_values=values)
    flags.DEFINE_string("tpu", None, "The name or address of the TPU to use.", flag_values=values)
    flags.DEFINE_multi_string(
        "import",
        [],
        "A module or .py file that registers parsers or experiments. It may be repeated.",
        flag_values=values,
    )


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise flags.Error(f"{arguments[0]!r} is not a flag. If it comes from a pattern, put that in quotes")
    for name in ("experiment", "model_dir"):
        if not values[name].value:
            raise flags.Error(f"--{name} is required")
    from official_inputs.garden import configuration, running

    for module in values["import"].value:
        _import(module)
    config = configuration.load(values.experiment, values.config_file, values.params_override)
    for name in ("train_data", "validation_data"):
        if values[name].value:
            config.task.get(name).override({"input_path": values[name].value, "tfds_name": ""})
    config.runtime.tpu = values.tpu or config.runtime.tpu
    results = running.run(config, values.mode, values.model_dir, verbose=values.verbose)
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}")


def _import(module: str) -> None:
    is_file = module.endswith(".py")
    # An installed command doesn't look in the current folder, and a file may import its neighbours.
    sys.path.insert(0, os.path.abspath(os.path.dirname(module) if is_file else ""))
    name = os.path.basename(module).removesuffix(".py") if is_file else module
    if is_file and not os.path.isfile(module):
        raise ValueError(f"--import={module} is not a file. Check the path.")
    try:
        found = getattr(importlib.import_module(name), "__file__", None)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"--import={module}: {error}. Give a .py file, or a module that Python can find."
        ) from None
    if is_file and not (found and os.path.samefile(found, module)):
        raise ValueError(f"--import={module}: Python has another module named {name}. Rename the file.")
