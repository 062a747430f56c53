"""Runs a trained model on new data, and with labels, shows its mistakes.

Usage: official-inputs predict INPUT --model_dir=FOLDER --output=FILE [--sheet=FILE.png]
       official-inputs predict --validation --model_dir=FOLDER --output=FILE

INPUT is records, or what the task's converter takes: photos, a folder or a CSV file of them, a COCO
file, a CSV file of click logs, or a text file. Classification and clicks give CSV, detection gives COCO's
result JSON, segmentation a folder of masks, and translation lines of text.
"""

import os
from typing import Any

from absl import flags

from official_inputs.cli import experiment_flags, model_flags
from official_inputs.cli.paths import define_path, define_paths, require_matches, require_paths
from official_inputs.cli.usage import require_flags


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    positive = here | {"lower_bound": 1}
    define_path(values, "model_dir", "The folder that `train` wrote.")
    define_path(values, "output", "The file for the results.")
    flags.DEFINE_bool("validation", False, "In place of INPUT, takes the run's own validation data.", **here)
    define_path(values, "sheet", "A PNG file to draw predictions in. With labels, the worst come first.")
    flags.DEFINE_integer("count", None, "How many images the sheet has. By default 16.", **positive)
    flags.DEFINE_integer("top_k", None, "For classification: how many classes each image gets.", **positive)
    least = "For detection: the least score of a box. By default all are written, and drawn from 0.3."
    flags.DEFINE_float("min_score", None, least, lower_bound=0, upper_bound=1, **here)
    flags.DEFINE_string("split", None, "In a folder, only the files with this word in their names.", **here)
    define_path(
        values, "images", "The folder that a CSV or COCO file's paths start from. By default its own."
    )
    for held in ("path", "label"):
        meaning = f"The CSV file's column of {held}s, where its header doesn't show that."
        flags.DEFINE_string(f"{held}_column", None, meaning, **here)
    define_path(values, "vocabulary", "For click logs, if the model's folder has none: the training data's.")
    flags.DEFINE_integer("batch_size", None, "How many examples the model gets at once.", **positive)
    model_flags.define_flags(values)
    flags.DEFINE_string("experiment", None, "The run's experiment, if its folder doesn't name it.", **here)
    define_paths(values, "import", "A module or .py file that the run was trained with. It may be repeated.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    require_flags(values, "model_dir", "output")
    arguments = list(map(os.path.expanduser, arguments))  # A pattern in quotes keeps its ~.
    if bool(arguments) == values.validation:
        raise flags.Error("Name the input, or give --validation" + ", and not both" * values.validation)
    if values.validation and values.split:
        raise flags.Error("--split goes with a folder, and --validation takes the run's own data")
    if values.sheet and not values.sheet.lower().endswith(".png"):
        raise flags.Error(f"--sheet={values.sheet} must end in .png")
    if values.count and not values.sheet:
        raise flags.Error("--count goes with --sheet")
    require_paths(values, "images", "vocabulary")
    request = model_flags.request_of(values, inputs=arguments)
    require_matches(*arguments)
    _refuse_overwriting(values, arguments)
    experiment_flags.import_modules(values)
    from official_inputs.predicting.running import predict

    predict(request)


def _refuse_overwriting(values: flags.FlagValues, arguments: list[str]) -> None:
    own = (os.path.join(values.model_dir, name) for name in ("model.json", "params.yaml", "vocabulary.json"))
    taken = {
        os.path.realpath(path) for path in (*arguments, *own, values.class_names, values.vocabulary) if path
    }
    for name in ("output", "sheet"):
        if path := values[name].value:
            if os.path.realpath(path) in taken:
                raise flags.Error(
                    f"--{name}={path} would replace a file that this command needs. Choose another"
                )
            taken.add(os.path.realpath(path))
