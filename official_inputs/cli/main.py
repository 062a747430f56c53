"""Picks the command, parses its flags, and turns a user's mistake into one message."""

import importlib
import logging
import os
import re
import sys
import textwrap
import warnings
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from absl import flags

import official_inputs
from official_inputs.errors import InputWarning, suggestion

PROGRAM = "official-inputs"
# Each module has a docstring for `--help`, `define_flags(values)` and `run(values, arguments)`.
COMMANDS = ("train", "index", "convert")


def main(argv: Sequence[str] | None = None) -> None:
    sys.exit(run(list(sys.argv[1:] if argv is None else argv)))


def run(argv: list[str]) -> int:
    """Runs a command line, and returns its exit status: 1 for a failure, 2 for wrong usage."""
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_overview(), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    if argv[0] == "--version":
        print(PROGRAM, official_inputs.__version__)
        return 0
    name, *rest = argv
    if name not in COMMANDS:
        print(f"{PROGRAM}: there is no command {name!r}. {suggestion(name, COMMANDS)}", file=sys.stderr)
        return 2

    command, values = _command(name), flags.FlagValues()
    command.define_flags(values)
    flags.DEFINE_bool("verbose", False, "Show TensorFlow's logs, and tracebacks.", flag_values=values)
    if {"-h", "--help"} & set(rest):
        print(_help(command, values))
        return 0
    try:
        arguments = values([name, *rest])[1:]
        with warnings.catch_warnings():
            _set_up_logs(values.verbose)
            command.run(values, arguments)
    except flags.Error as error:
        print(f"{PROGRAM} {name}: {str(error).rstrip('.?')}. See `{PROGRAM} {name} --help`.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        message = _users_mistake(error)
        if message is None or values.verbose:
            raise
        print(f"{PROGRAM} {name}: {message}", file=sys.stderr)
        return 1
    return 0


def _command(name: str) -> ModuleType:
    return importlib.import_module(f"official_inputs.cli.{name}")


def _overview() -> str:
    lines = [f"  {name:9}{str(_command(name).__doc__).splitlines()[0]}" for name in COMMANDS]
    return "\n".join(
        [f"Usage: {PROGRAM} COMMAND [FLAGS]", "", *lines, "", f"`{PROGRAM} COMMAND --help` says more."]
    )


def _help(command: ModuleType, values: flags.FlagValues) -> str:
    lines = [str(command.__doc__).strip(), "", "Flags:"]
    for name in values:
        flag = values[name]
        default = f" (default: {flag.default})" if flag.default else ""
        text = flag.help.split(";\n")[0] + default  # absl adds a line to the help of a repeatable flag.
        lines += [f"  --{name}", textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)]
    return "\n".join(lines)


def _set_up_logs(verbose: bool) -> None:
    """Lets through this package's messages and warnings, one line each, and keeps other libraries quiet."""
    ours = logging.getLogger("official_inputs")
    ours.handlers, ours.propagate = [logging.StreamHandler(sys.stderr)], False
    ours.setLevel(logging.INFO)
    if verbose:
        logging.basicConfig(level=logging.INFO)
        logging.getLogger("absl").setLevel(logging.INFO)
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for library in ("absl", "tensorflow"):
        logging.getLogger(library).addFilter(lambda record: record.levelno >= logging.ERROR)

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, InputWarning):
            ours.warning("Warning: %s", message)

    warnings.showwarning = show


def _users_mistake(error: Exception) -> str | None:
    """The message for an error that bad input causes, or None for what looks like a bug."""
    tensorflow = sys.modules.get("tensorflow")
    if tensorflow and isinstance(error, tensorflow.errors.OpError):
        return graph_error_cause(error.message)
    # gin, which Model Garden uses, adds the calls that an error passed through.
    message = str(error).partition("\n  In call to configurable")[0]
    return message if isinstance(error, ValueError | OSError) else None


def graph_error_cause(message: str) -> str:
    """What went wrong, without the stacks and node names that TensorFlow wraps around it."""
    if own := re.search(r"assertion failed: \[(.*)\]\s*$", message, re.MULTILINE):
        return own[1]
    cause = re.search(r"^(.*)\n\s*\[\[", message, re.MULTILINE)
    text = cause[1] if cause else message
    return re.sub(r"\{\{.*?\}\}|Error in user-defined function .*?Iterator::\S+", "", text).strip()
