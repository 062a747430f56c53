"""Flags that several commands have, and checks of them that come before TensorFlow's long import."""

import os
from typing import Any

from absl import flags

from official_inputs.formats.images import LABELS


class _PathParser(flags.ArgumentParser):
    def parse(self, argument: str) -> str:
        return os.path.expanduser(argument)  # Shells leave a ~ after = as it is.


def define_path(values: flags.FlagValues, name: str, meaning: str, default: str | None = None) -> None:
    flags.DEFINE(_PathParser(), name, default, meaning, values, flags.ArgumentSerializer())


def define_paths(values: flags.FlagValues, name: str, meaning: str) -> None:
    """A flag that may be repeated."""
    flags.DEFINE_multi(_PathParser(), flags.ArgumentSerializer(), name, [], meaning, values)


def define_split(values: flags.FlagValues) -> None:
    meaning = "The split to take, such as train, where there are several. `all` takes them as one."
    flags.DEFINE_string("split", None, meaning, flag_values=values)


def define_convert(values: flags.FlagValues) -> None:
    meaning = "For data that is no records, a converter's options: such as format=csv,label=y,scale=[a,b]."
    define_path(values, "convert", meaning)


def define_cluster(values: flags.FlagValues) -> None:
    meaning = "The address of a Dask scheduler, such as tcp://10.0.0.1:8786, whose workers then do the work."
    flags.DEFINE_string("cluster", None, meaning, flag_values=values)


def define_overwrite(values: flags.FlagValues) -> None:
    meaning = "Also replaces a file that this command didn't write, or that has changed. Never an input."
    flags.DEFINE_bool("overwrite", False, meaning, flag_values=values)


def mapping_in(values: flags.FlagValues, name: str) -> dict[str, Any]:
    """The value of a flag such as `--params`."""
    from official_inputs.files.overrides import read_overrides

    return read_overrides(values[name].value, f"--{name}") if values[name].value else {}


def require_paths(values: flags.FlagValues, *names: str) -> None:
    """Raises if one of these flags names a local path that is not there."""
    for name in names:
        path = values[name].value
        if path and "://" not in path and not os.path.exists(path):
            raise ValueError(f"--{name}={path} doesn't exist. Check the path.")


def require_matches(*patterns: str | None) -> None:
    """Raises if one of `patterns` is local and matches no file."""
    from official_inputs.files.finding import refuse_unmatched

    refuse_unmatched(filter(None, patterns))


def require_flags(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise flags.Error(f"--{name} is required")


def refuse_arguments(arguments: list[str]) -> None:
    if arguments:
        raise flags.Error(f"{arguments[0]!r} is not a flag. If it comes from a pattern, put that in quotes")


def define_image_flags(values: flags.FlagValues) -> None:
    classes = "For images: a class list to take the labels from. By default classes go in sorted order."
    define_path(values, "classes", classes)
    labels = "For images: how many each has, by default one. With several, `cat dog` is two labels."
    flags.DEFINE_enum("labels", None, LABELS, labels, flag_values=values)
    define_list_flags(values, "a CSV file")


def define_list_flags(values: flags.FlagValues, kind: str) -> None:
    define_path(values, "images", f"The folder that {kind}'s paths start from. By default the file's own.")
    for held in ("path", "label"):
        meaning = f"The CSV file's column of {held}s, where its header doesn't show that."
        flags.DEFINE_string(f"{held}_column", None, meaning, flag_values=values)
