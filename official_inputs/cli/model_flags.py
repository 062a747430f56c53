"""The flags that `predict` and `export --format=model` share."""

from typing import Any

from absl import flags

from official_inputs.cli.paths import define_path, require_paths
from official_inputs.predicting.request import FIELDS, Request

NAMES = ("checkpoint", "class_names", "bits")


def define_flags(values: flags.FlagValues) -> None:
    other = "A checkpoint, or a folder such as that of the best one, in place of the run's latest."
    define_path(values, "checkpoint", other)
    names = "A class list or label map that gives the model's classes other names."
    define_path(values, "class_names", names)
    bits = "The --bits that the training images were converted with, or 16 if there was none."
    flags.DEFINE_integer("bits", None, bits, lower_bound=1, upper_bound=16, flag_values=values)


def request_of(values: flags.FlagValues, **others: Any) -> Request:
    require_paths(values, "model_dir", "class_names")
    given = {name: values[name].value for name in FIELDS if name in values}
    return Request(**given, imports=values["import"].value, **others)
