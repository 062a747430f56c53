"""Runs a Model Garden experiment on this input pipeline.

Usage: official-inputs train --experiment=NAME --model_dir=FOLDER

Try --experiment=digits, which needs no data. Started again with the same folder, a run continues.
"""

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


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise flags.Error(f"{arguments[0]!r} is not a flag. Flags look like --experiment=digits")
    for name in ("experiment", "model_dir"):
        if not values[name].value:
            raise flags.Error(f"--{name} is required")
    from official_inputs.garden import configuration, running

    config = configuration.load(values.experiment, values.config_file, values.params_override)
    results = running.run(config, values.mode, values.model_dir, verbose=values.verbose)
    for name, value in results.items():
        print(f"Validation {name}: {value:.4f}")
