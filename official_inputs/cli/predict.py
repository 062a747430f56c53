"""Runs a trained model on new data, and with labels, shows its mistakes.

Usage: official-inputs predict INPUT --model_dir=FOLDER --output=FILE [--sheet=FILE.png]
       official-inputs predict --validation --model_dir=FOLDER --output=FILE

INPUT is records, or data as `convert` takes it: photos, any format that holds images, a CSV file of
click logs, or a text file. Classification and clicks give CSV, detection gives COCO's
result JSON, segmentation a folder of masks, and translation lines of text.
"""

import os
from typing import Any

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.common_flags import (
    define_convert,
    define_list_flags,
    define_overwrite,
    define_path,
    define_paths,
    define_split,
    mapping_in,
    require_flags,
    require_matches,
    require_paths,
)
from official_inputs.formats.images import LABELS
from official_inputs.predicting.request import FIELDS, Request

MODEL_FLAGS = ("checkpoint", "class_names", "bits")


def define_model_flags(values: flags.FlagValues) -> None:
    """Those that `export --format=model` has too."""
    other = "A checkpoint, or a folder such as that of the best one, in place of the run's latest."
    define_path(values, "checkpoint", other)
    names = "A class list or label map that gives the model's classes other names."
    define_path(values, "class_names", names)
    bits = "The --bits that the training images were converted with, if the folder lacks it. 16 for none."
    flags.DEFINE_integer("bits", None, bits, lower_bound=1, upper_bound=16, flag_values=values)


def request_of(values: flags.FlagValues, **others: Any) -> Request:
    require_paths(values, "model_dir", "class_names")
    given = {name: values[name].value for name in FIELDS if name in values}
    given["convert"] = mapping_in(values, "convert")
    return Request(**given, imports=values["import"].value, **others)


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    positive = here | {"lower_bound": 1}
    define_path(values, "model_dir", "The folder that `train` wrote.")
    define_path(values, "output", "The file for the results, or for segmentation the folder.")
    define_overwrite(values)
    flags.DEFINE_bool("validation", False, "In place of INPUT, takes the run's own validation data.", **here)
    define_path(values, "sheet", "A PNG file to draw predictions in. With labels, the worst come first.")
    flags.DEFINE_integer("count", None, "How many images the sheet has. By default 16.", **positive)
    ranks = "For classification: how many classes each image gets. It adds class_2, probability_2 and so on."
    flags.DEFINE_integer("top_k", None, ranks, **positive)
    least = (
        "For detection: the least score. By default all boxes are written, but drawn and matched from 0.3."
    )
    flags.DEFINE_float("min_score", None, least, lower_bound=0, upper_bound=1, **here)
    define_split(values)
    define_convert(values)
    define_list_flags(values, "a CSV or COCO file")
    labels = "For classification: how many labels a CSV file gives each image. By default as in training."
    flags.DEFINE_enum("labels", None, LABELS, labels, **here)
    define_path(values, "vocabulary", "For click logs, if the model's folder has none: the training data's.")
    flags.DEFINE_integer("batch_size", None, "How many examples the model gets at once.", **positive)
    define_model_flags(values)
    flags.DEFINE_string("experiment", None, "The run's experiment, if its folder doesn't name it.", **here)
    define_paths(values, "import", "A module or .py file that the run was trained with. It may be repeated.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    require_flags(values, "model_dir", "output")
    arguments = list(map(os.path.expanduser, arguments))  # A pattern in quotes keeps its ~.
    if bool(arguments) == values.validation:
        raise flags.Error(
            "Name the input, or give --validation" + (", and not both" if values.validation else "")
        )
    if values.validation and values.split:
        raise flags.Error("--split goes with a folder, and --validation takes the run's own data")
    if values.sheet and not values.sheet.lower().endswith(".png"):
        raise flags.Error(f"--sheet={values.sheet} must end in .png")
    if values.count and not values.sheet:
        raise flags.Error("--count goes with --sheet")
    require_paths(values, "images", "vocabulary")
    request = request_of(values, inputs=arguments)
    require_matches(*arguments)
    experiment_flags.import_modules(values)
    from official_inputs.predicting.running import predict

    predict(request)
