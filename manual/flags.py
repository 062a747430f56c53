"""Fills the marked places of the reference with each command's help and flags."""

import inspect
import pathlib
import re
from collections.abc import Iterator, Sequence
from types import ModuleType

from absl import flags

from official_inputs.cli import main

PAGES = [
    pathlib.Path(__file__).parents[1] / f"docs/reference/{name}.md" for name in ("commands", "converters")
]
PLACE = re.compile(r"<!-- flags: ([\w ]+) -->\n.*?<!-- end -->", re.DOTALL)


def commands(group: str = "", names: Sequence[str] = main.COMMANDS) -> Iterator[tuple[str, ModuleType]]:
    """Each command, and after a group such as "convert" its own."""
    for name in (f"{group} {name}".strip() for name in names):
        module = main.command_named(name.split())
        yield name, module
        yield from commands(name, getattr(module, "SUBCOMMANDS", ()))


def flags_of(command: ModuleType) -> flags.FlagValues:
    values = flags.FlagValues()
    if hasattr(command, "define_flags"):
        command.define_flags(values)
    return values


def _as_markdown(text: str) -> str:
    """Plain text, with its flags and whatever Markdown would swallow in backticks."""
    special = r"(`[^`]*`)|(?<!\w)((?:--\w|[^\s(]*[*<])\S*?)(?=[.,;:)]*(?:\s|$))"
    return re.sub(special, lambda found: found[1] or f"`{found[2]}`", text)


def _entry(flag: flags.Flag) -> str:
    text = flag.help.split(";\n")[0]  # absl adds a line to the help of a repeatable flag.
    if choices := re.match(r"<(.*?)>: (.*)", text, re.DOTALL):
        text = f"{choices[2]} One of {choices[1].replace('|', ', ')}."
    default = ",".join(flag.default) if isinstance(flag.default, list) else flag.default
    name = f"--{flag.name}={default}" if default else f"--{flag.name}"
    return f"- `{name}`: {_as_markdown(' '.join(text.split()))}"


def _entries(name: str) -> dict[str, str]:
    """A command's, by the flag's name. A group has those that all its commands share."""
    command = main.command_named(name.split())
    if members := [_entries(f"{name} {each}") for each in getattr(command, "SUBCOMMANDS", ())]:
        return {flag: entry for flag, entry in members[0].items() if all(flag in each for each in members)}
    values = flags_of(command)
    return {flag: _entry(values[flag]) for flag in values}


def _help(name: str) -> list[str]:
    paragraphs = inspect.cleandoc(str(main.command_named(name.split()).__doc__)).split("\n\n")
    return [
        f"```text\n{each}\n```" if each.startswith("Usage:") else _as_markdown(each) for each in paragraphs
    ]


def _filled(page: str) -> str:
    """A flag is described where it first comes. Later commands name it, unless their group has it."""
    described_in: dict[str, str] = {}

    def section(place: re.Match[str]) -> str:
        name, new, earlier = place[1], [], {}
        for flag, entry in _entries(name).items():
            owner = described_in.setdefault(entry, name)
            if owner == name:
                new.append(entry)
            elif not name.startswith(f"{owner} "):
                earlier.setdefault(owner.removeprefix("convert "), []).append(f"`--{flag}`")
        new += [
            f"- As for [`{owner}`](#{owner.replace(' ', '-')}): {', '.join(names)}."
            for owner, names in earlier.items()
        ]
        is_group = hasattr(main.command_named(name.split()), "SUBCOMMANDS")
        parts = [*([] if is_group else _help(name)), "\n".join(new)]
        return "\n\n".join([f"<!-- flags: {name} -->", *filter(None, parts), "<!-- end -->"])

    return PLACE.sub(section, page)


def filled_pages() -> dict[pathlib.Path, str]:
    return {page: _filled(page.read_text()) for page in PAGES}
