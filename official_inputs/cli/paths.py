"""Flags that are paths, and checks of them that come before TensorFlow's long import."""

import os

from absl import flags


class _PathParser(flags.ArgumentParser):
    def parse(self, argument: str) -> str:
        return os.path.expanduser(argument)  # Shells leave a ~ after = as it is.


def define_path(values: flags.FlagValues, name: str, meaning: str, default: str | None = None) -> None:
    flags.DEFINE(_PathParser(), name, default, meaning, values, flags.ArgumentSerializer())


def define_paths(values: flags.FlagValues, name: str, meaning: str) -> None:
    """A flag that may be repeated."""
    flags.DEFINE_multi(_PathParser(), flags.ArgumentSerializer(), name, [], meaning, values)


def define_split(values: flags.FlagValues) -> None:
    meaning = "In a folder, only the files with this word in their names. For images, the folder with it."
    flags.DEFINE_string("split", None, meaning, flag_values=values)


def define_overwrite(values: flags.FlagValues) -> None:
    meaning = "Also replaces a file that this command didn't write, or that has changed. Never an input."
    flags.DEFINE_bool("overwrite", False, meaning, flag_values=values)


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
