"""Checks of flags and arguments that several commands share."""

from absl import flags


def require_flags(values: flags.FlagValues, *names: str) -> None:
    for name in names:
        if not values[name].value:
            raise flags.Error(f"--{name} is required")


def refuse_arguments(arguments: list[str]) -> None:
    if arguments:
        raise flags.Error(f"{arguments[0]!r} is not a flag. If it comes from a pattern, put that in quotes")
