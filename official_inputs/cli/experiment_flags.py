"""The flags that name an experiment and change its config, and `--import`."""

import importlib
import os
import sys
from typing import Any

from absl import flags

from official_inputs.cli.common_flags import (
    define_convert,
    define_path,
    define_paths,
    mapping_in,
    require_matches,
)

CHANGES = ("config_file", "params_override", "train_data", "validation_data")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("experiment", None, "The name of a registered experiment.", flag_values=values)
    define_paths(values, "config_file", "A YAML file that changes the experiment. It may be repeated.")
    define_path(values, "params_override", "Changes after those, such as trainer.train_steps=100.", "")
    define_path(
        values, "train_data", "The training data, in any format: short for task.train_data.input_path."
    )
    define_path(values, "validation_data", "Short for task.validation_data.input_path.")
    define_convert(values)
    modules = "A module or .py file that registers parsers, tasks or experiments. It may be repeated."
    define_paths(values, "import", modules)


def check_paths(values: flags.FlagValues, *, trains: bool, evaluates: bool) -> None:
    """Names a wrong path at once, and not after TensorFlow's import."""
    for name in ("config_file", "import"):
        for path in values[name].value:
            is_file = path.endswith(".py") if name == "import" else "://" not in path
            if is_file and not os.path.isfile(path):
                raise ValueError(f"--{name}={path} is not a file. Check the path.")
    given = [values.train_data if trains else None, values.validation_data if evaluates else None]
    # An experiment may write its own data: one that is imported anywhere, and ours into its folder.
    if not values["import"].value:
        own = os.path.join(os.path.abspath(values.model_dir), "") if values.model_dir else None
        require_matches(
            *(path for path in given if path and not (own and os.path.abspath(path).startswith(own)))
        )


def load_config(values: flags.FlagValues, stored: Any = None) -> Any:
    """The experiment's config, or a run's `stored` one, changed by the flags. It is not yet prepared."""
    from official_inputs.garden.configuration import Changes, asked_config

    import_modules(values)
    paths = {name: values[name].value for name in ("train_data", "validation_data") if values[name].value}
    return asked_config(
        values.experiment,
        Changes(values.config_file, values.params_override, paths, mapping_in(values, "convert")),
        stored,
    )


def import_modules(values: flags.FlagValues) -> None:
    for module in values["import"].value:
        _import(module)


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
