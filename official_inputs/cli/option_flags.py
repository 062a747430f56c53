"""Flags from a dataclass of options."""

import dataclasses
from typing import Any

from absl import flags

from official_inputs.formats.options import Names, types_of

_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    Names: flags.DEFINE_list,
}


def define_options(values: flags.FlagValues, options: type) -> None:
    for field in dataclasses.fields(options):
        rules = field.metadata
        define = (
            flags.DEFINE_multi_string
            if rules.get("repeated")
            else _DEFINERS[types_of(options)[field.name][0]]
        )
        choices = f" One of {', '.join(rules['choices'])}." if "choices" in rules else ""
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        define(field.name, default, rules["meaning"] + choices, flag_values=values)


def options_in(values: flags.FlagValues, options: type) -> Any:
    names = (field.name for field in dataclasses.fields(options))
    return options(**{name: values[name].value for name in names if values[name].present})
