"""Writes other formats as TFRecord files."""

import dataclasses
import itertools
import os
import re
from typing import Any

from absl import flags

from official_inputs import limits
from official_inputs.cli.common_flags import (
    define_cluster,
    define_path,
    refuse_arguments,
    require_flags,
    require_matches,
)
from official_inputs.formats.options import Names, types_of
from official_inputs.formats.registry import NAMES, format_named, recognised
from official_inputs.problems import Refusal, Report, as_flag, spelled
from official_inputs.terminal import say

SUBCOMMANDS = NAMES
_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    Names: flags.DEFINE_list,
}


@dataclasses.dataclass
class Subcommand:
    """`convert FORMAT`, which is like a command's module."""

    name: str

    def __post_init__(self) -> None:
        self._format = format_named(self.name)
        self.__doc__ = self._format.__doc__

    def define_flags(self, values: flags.FlagValues) -> None:
        define_options(values, self._format.Options)
        define_path(values, "output", "The start of the written files' names, such as data/train.")
        like = (
            "The training set's prefix, whose ids and options this split takes. By default the ids beside it."
        )
        define_path(values, "like", like)
        shards = "The number of record files. By default one for each 128 MiB."
        flags.DEFINE_integer("num_shards", None, shards, 1, limits.SHARDS.most, flag_values=values)
        flags.DEFINE_bool("overwrite", False, "Replace the files of an earlier run.", flag_values=values)
        size = "About how many MiB of the input make a part. A stopped run keeps the finished ones."
        flags.DEFINE_float("part_size", limits.PART_MEBIBYTES, size, 0, flag_values=values)
        define_cluster(values)

    def run(self, values: flags.FlagValues, arguments: list[str]) -> None:
        from official_inputs.files.spreading import on_cluster
        from official_inputs.prepare.cache import with_absolute_paths
        from official_inputs.prepare.conversion import Conversion
        from official_inputs.prepare.other_splits import like_training_set

        if len(arguments) == 1 and not values.input:
            values["input"].parse(arguments.pop())
        refuse_arguments(arguments)
        require_flags(values, "output")
        report = Report(as_flag)
        options = like_training_set(
            options_in(values, self._format.Options), values.output, values.like, report
        )
        with on_cluster(values.cluster):
            # A worker has another working folder.
            conversion = Conversion(
                self.name, with_absolute_paths(options) if values.cluster else options, report
            )
            conversion.write(
                values.output,
                num_shards=values.num_shards,
                overwrite=values.overwrite,
                part_size=values.part_size,
            )
        say(*(spelled(line, as_flag) for line in conversion.summary(values.output)))


def subcommand_for(argv: list[str]) -> str | None:
    """`convert PATH` is `convert FORMAT PATH`. Returns None if `argv` names no path."""
    named = [each.removeprefix("--input=") for each in argv if each.startswith("--input=")]
    named += [after for before, after in itertools.pairwise(argv) if before == "--input"]
    # What follows a flag with no = is its value, and a bare word that is no file is a misspelt format.
    named += [
        each
        for before, each in itertools.pairwise(["", *argv])
        if not each.startswith("-")
        and not re.fullmatch(r"--(?!overwrite|verbose)\w+", before)
        and (os.path.exists(each) or re.search("[./*]", each))
    ]
    if not named or (argv[0] not in named and not argv[0].startswith("-")):
        return None
    if "{" not in (path := os.path.expanduser(named[0])):
        require_matches(path)
    if name := recognised(path):
        return name
    raise Refusal(path, "its format can't be told", f"Put one before it: {', '.join(NAMES)}.")


def define_options(values: flags.FlagValues, options: type) -> None:
    for field in dataclasses.fields(options):
        rules = field.metadata
        if rules.get("repeated"):
            define = flags.DEFINE_multi_string
        else:
            define = _DEFINERS[types_of(options)[field.name][0]]
        choices = f" One of {', '.join(rules['choices'])}." if "choices" in rules else ""
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        define(field.name, default, rules["meaning"] + choices, flag_values=values)


def options_in(values: flags.FlagValues, options: type) -> Any:
    names = (field.name for field in dataclasses.fields(options))
    return options(**{name: values[name].value for name in names if values[name].present})
