"""Picks the command, parses its flags, and turns a user's mistake into one message."""

import contextlib
import importlib
import inspect
import logging
import os
import signal
import sys
import textwrap
import threading
import warnings
from collections.abc import Container, Iterator, Sequence
from types import ModuleType
from typing import Any

from absl import flags

import official_inputs
from official_inputs.errors import DataError, InputWarning, graph_error_cause, suggestion, tensorflow_errors
from official_inputs.packages import MissingPackage, needed_by
from official_inputs.problems import Refusal, WrongOptions, as_argument, as_flag
from official_inputs.terminal import printable

PROGRAM = "official-inputs"
# Each module has its help as a docstring, `define_flags(values)` and `run(values, arguments)`,
# which may return a status. A group has `SUBCOMMANDS` in place of the functions.
COMMANDS = ("train", "predict", "index", "check", "preview", "bench", "convert", "export", "serve", "cache")
# On SIGTERM these remove their hidden files. Training has its own use for the signal.
_CLEANING_UP = ("convert", "export", "index", "predict")


def main(argv: Sequence[str] | None = None) -> None:
    sys.exit(run(list(sys.argv[1:] if argv is None else argv)))


def run(argv: list[str]) -> int:
    """Runs a command line, and returns its exit status: 1 for a failure, 2 for wrong usage."""
    if argv[:1] == ["--version"]:
        print(PROGRAM, official_inputs.__version__)
        return 0
    return _choose([], COMMANDS, argv)


def _choose(group: list[str], names: Sequence[str], argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_overview(group, names), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    name, *rest = argv
    if group == ["convert"] and name not in names:
        try:
            name, rest = command_named(group).subcommand_for(argv) or name, argv
        except (ValueError, OSError) as error:
            print(f"{PROGRAM} convert: {_users_mistake(error)}", file=sys.stderr)
            return 1
    if name not in names:
        problem = f"there is no command {name!r}. {suggestion(name, names)}"
        print(f"{' '.join([PROGRAM, *group])}: {problem}", file=sys.stderr)
        return 2
    command = command_named([*group, name])
    if hasattr(command, "SUBCOMMANDS"):
        return _choose([*group, name], command.SUBCOMMANDS, rest)
    return _run(command, " ".join([*group, name]), rest)


def _run(command: ModuleType, name: str, rest: list[str]) -> int:
    values = flags.FlagValues()
    command.define_flags(values)
    flags.DEFINE_bool("verbose", False, "Show TensorFlow's logs, and tracebacks.", flag_values=values)
    if {"-h", "--help"} & set(rest):
        print(_help(command, values))
        return 0
    try:
        arguments = values([name, *rest])[1:]
        # absl keeps the last, which would drop every key of the first.
        if twice := [
            flag for flag in ("params", "params_override") if flag in values and values[flag].present > 1
        ]:
            raise flags.Error(f"--{twice[0]} is given twice. Join the two, with a comma")
        with warnings.catch_warnings(), _unwinding_on_sigterm(name.split()[0] in _CLEANING_UP):
            _set_up_logs(values.verbose)
            with needed_by("This"):
                return command.run(values, arguments) or 0
    except (flags.Error, WrongOptions) as error:
        message = _message_of(error, values)
        print(
            f"{PROGRAM} {name}: {printable(message.rstrip('.?'))}. See `{PROGRAM} {name} --help`.",
            file=sys.stderr,
        )
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        mistake = _users_mistake(error, values)
        if mistake is None or values.verbose:
            raise
        print(f"{PROGRAM} {name}: {mistake}", file=sys.stderr)
        return 1


@contextlib.contextmanager
def _unwinding_on_sigterm(is_wanted: bool) -> Iterator[None]:
    if not is_wanted or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def command_named(words: list[str]) -> Any:
    if words[0] == "serve" and words[1:]:
        return command_named(words[:1]).SUBCOMMANDS[words[1]]
    if words[0] == "convert" and words[1:]:
        return command_named(words[:1]).Subcommand(words[1])
    return importlib.import_module(".".join(["official_inputs.cli", *words]))


def _overview(group: list[str], names: Sequence[str]) -> str:
    width = max(map(len, names)) + 2
    lines = [
        f"  {name:{width}}{str(command_named([*group, name]).__doc__).splitlines()[0]}" for name in names
    ]
    start = " ".join([PROGRAM, *group, "COMMAND"])
    return "\n".join([f"Usage: {start} [FLAGS]", "", *lines, "", f"`{start} --help` says more."])


def _help(command: ModuleType, values: flags.FlagValues) -> str:
    lines = [inspect.cleandoc(str(command.__doc__)), "", "Flags:"]
    for name in values:
        flag = values[name]
        default = f" (default: {flag.default})" if flag.default else ""
        text = flag.help.split(";\n")[0] + default  # absl adds a line to the help of a repeatable flag.
        lines += [f"  --{name}", textwrap.fill(text, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)]
    return "\n".join(lines)


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(record.message)


def _set_up_logs(verbose: bool) -> None:
    """Lets through this package's messages and warnings, one line each, and keeps other libraries quiet."""
    ours = logging.getLogger("official_inputs")
    ours.handlers, ours.propagate = [logging.StreamHandler(sys.stderr)], False
    ours.handlers[0].setFormatter(_OneLine())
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


def _message_of(error: Exception, flag_names: Container[str]) -> str:
    """Options that are the command's flags are spelled so, and others as a config has them."""
    if not isinstance(error, Refusal):
        return str(error)
    others = []

    def spelling(name: str, value: Any) -> str:
        if name in flag_names:
            return as_flag(name, value)
        others.append(name)
        return as_argument(name, value)

    text = error.problem.text(spelling)
    if others and "convert" in flag_names and not isinstance(error, WrongOptions):
        text += f"{'' if text.endswith('.') else '.'} Such options go into --convert=NAME=VALUE,..."
    return text


def _users_mistake(error: Exception, flag_names: Container[str] = ()) -> str | None:
    """The message for an error that bad input causes, or None for what looks like a bug."""
    if isinstance(error, tensorflow_errors("OpError")):
        lines = graph_error_cause(error.message).split("\n")  # type: ignore[attr-defined]
    elif isinstance(error, ValueError | OSError | MissingPackage):
        # gin, which Model Garden uses, adds the calls that an error passed through.
        message = _message_of(error, flag_names).partition("\n  In call to configurable")[0]
        # In a message about a file, a line feed is part of a name. Other libraries' have several lines.
        lines = [message] if isinstance(error, DataError | OSError) else message.split("\n")
    else:
        return None
    return "\n".join(map(printable, lines))
