"""One page of the reference: Markdown from docstrings, signatures, option classes and flags."""

import dataclasses
import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import griffe
from absl import flags

Kind = griffe.DocstringSectionKind
_NOTE = "<!-- `make docs` writes this page from the code. Change the docstrings, and not this file. -->"
_CODE = r"```.*?```|`[^`\n]*`"
_NO_DEFAULT = inspect.Parameter.empty


def _is_ours(thing: Any) -> bool:
    return getattr(thing, "__module__", "").startswith("official_inputs")


def _sections(thing: Any) -> list[griffe.DocstringSection]:
    """Of its own docstring. `dataclass` makes one up from the signature, which doesn't count."""
    text = thing.__doc__ or ""
    if inspect.isclass(thing) and text.startswith(f"{thing.__name__}("):
        return []
    # Among attributes, griffe would take what follows a space for a type.
    before, title, after = text.partition("Attributes:\n")
    after = re.sub(r"(?<=    )\w+(, \w+)+:", lambda names: names[0].replace(" ", ""), after)
    docstring = griffe.Docstring(before + title + after)
    return docstring.parse("google", warnings=False, returns_multiple_items=False, returns_named_value=False)


def _entries(thing: Any, *kinds: Kind) -> dict[str, str]:
    """What `Args:` or `Attributes:` say, by name. `a, b: text` is one entry."""
    sections = (section for section in _sections(thing) if section.kind in kinds)
    return {entry.name: entry.description for section in sections for entry in section.value}


def _names(entry: str) -> list[str]:
    return [name.strip("* ") for name in entry.split(",")]


def _shown(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        return "..."
    if isinstance(value, enum.Enum):
        return _shown(value.value)
    if isinstance(value, tuple | list):
        inner = ", ".join(map(_shown, value))
        return f"[{inner}]" if isinstance(value, list) else f"({inner}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    return getattr(value, "__name__", None) or repr(value).replace("'", '"')


def arguments_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if name != "self" and not name.startswith("_")}


def _signature(name: str, function: Callable[..., Any]) -> str:
    parts, is_starred = [], False
    for each in arguments_of(function).values():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind is each.KEYWORD_ONLY and not is_starred:
            parts.append("*")
        is_starred = is_starred or each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        parts.append(stars + each.name + ("" if each.default is _NO_DEFAULT else f"={_shown(each.default)}"))
    lines = textwrap.fill(f"{name}({', '.join(parts)})", 88, subsequent_indent="    ", break_on_hyphens=False)
    return f"```text\n{lines}\n```"  # As `python`, the tests would run it, and ruff would format it.


def own_fields(cls: type) -> dict[str, Any]:
    """The defaults of the fields that `cls` itself declares."""
    return {
        field.name: (
            field.default_factory()
            if field.default_factory is not dataclasses.MISSING
            else (_NO_DEFAULT if field.default is dataclasses.MISSING else field.default)
        )
        for field in dataclasses.fields(cls)
        if field.name in inspect.get_annotations(cls) and not field.name.startswith("_")
    }


def our_classes(cls: type) -> list[type]:
    return list(filter(_is_ours, cls.__mro__))


def members_of(cls: type) -> Iterator[tuple[str, Any]]:
    """The methods and properties that have a docstring. Hooks for Keras and Orbit have none."""
    for name, member in vars(cls).items():
        is_member = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
        if is_member and member.__doc__ and (name == "__call__" or not name.startswith("_")):
            yield name, member


def _cell(text: str) -> str:
    text = re.sub(r"\n\s*(?=- )|\n\n", "<br>", text.strip())
    return re.sub(r"(?<!\\)\|", r"\|", " ".join(text.split()))


def _flag_help(flag: flags.Flag) -> str:
    text = flag.help.split(";\n")[0].replace("(no help available)", "")  # Both are absl's additions.
    if choices := re.match(r"<(.*?)>: (.*)", text, re.DOTALL):
        text = choices[2] and f"{choices[2]} One of {', '.join(f'`{one}`' for one in choices[1].split('|'))}."
    return as_markdown(text)


def as_markdown(text: str) -> str:
    """Plain text, with its flags and whatever Markdown would swallow in backticks."""
    special = r"(`[^`]*`)|(?<!\w)((?:--\w|[^\s(]*[*<])\S*?)(?=[.,;:)]*(?:\s|$))"
    return re.sub(special, lambda found: found[1] or f"`{found[2]}`", text)


class Page:
    """Markdown that grows by each call.

    Attributes:
        classes: The names of the classes that have a heading here.
        names: Every function, member, argument and option that it describes.
        undescribed: What lacks a description, or has one though it doesn't exist.
        links: Where a class's name in backticks leads.
    """

    def __init__(self, title: str, introduction: str) -> None:
        self._parts = [f"# {title}", _NOTE, introduction]
        self.classes: list[str] = []
        self.names: set[str] = set()
        self.undescribed: list[str] = []
        self.links: dict[str, str] = {}

    def add(self, *parts: str) -> None:
        self._parts += filter(None, parts)

    def heading(self, level: int, name: str, thing: Any = None) -> None:
        self.add(f"{'#' * level} {name}")
        self.names.add(name)
        if inspect.isclass(thing):
            self.classes.append(name)

    def table(self, header: list[str], rows: Iterable[Iterable[str]]) -> None:
        if rows := list(rows):
            self.add(
                "\n".join(
                    f"| {' | '.join(map(_cell, row))} |" for row in [header, ["---"] * len(header), *rows]
                )
            )

    def function(self, name: str, function: Any, level: int = 2) -> None:
        """A function, or a class without its members. `name` is how a user writes it."""
        self.heading(level, name.rpartition(".")[2], function)
        self.call(name, function)

    def call(self, name: str, function: Any) -> None:
        self.add(_signature(name, function))
        defaults = {argument: each.default for argument, each in arguments_of(function).items()}
        self.docstring(name, function, "Argument", defaults)

    def members(self, variable: str, *classes: type, level: int = 3) -> None:
        for name, member in (pair for cls in classes for pair in members_of(cls)):
            if name == "__call__":
                self.heading(level, "Calling it")
                self.call(variable, member)
            elif inspect.isfunction(member):
                self.function(f"{variable}.{name}", member, level)
            else:
                self.heading(level, name)
                self.docstring(name, member)

    def options(self, cls: type, noun: str = "Option") -> None:
        """A dataclass's own fields. One that only changes a base's default keeps that description."""
        inherited: dict[str, str] = {}
        for base in reversed(our_classes(cls)[1:]):
            entries = _entries(base, Kind.attributes)
            inherited |= {name: text for entry, text in entries.items() for name in _names(entry)}
        self.docstring(cls.__name__, cls, noun, own_fields(cls), inherited)

    def flags(self, command: str, values: flags.FlagValues) -> None:
        rows = []
        for name in values:
            flag = values[name]
            is_list = isinstance(flag.default, list)
            default = (
                ",".join(map(str, flag.default)) if is_list else str(flag.default).replace("True", "true")
            )
            rows.append([f"`--{name}`", f"`{default}`" if flag.default else "", _flag_help(flag)])
            self.names.add(name)
            if not rows[-1][-1]:
                self.undescribed.append(f"{command}: --{name}")
        self.table(["Flag", "Default", "Meaning"], rows)

    def docstring(
        self,
        name: str,
        thing: Any,
        noun: str = "",
        defaults: dict[str, Any] | None = None,
        inherited: dict[str, str] | None = None,
    ) -> None:
        """`thing`'s sections in their order. `defaults` has the arguments or fields that it must describe."""
        sections, left = _sections(thing), dict(defaults or {})
        self.names |= left.keys()
        if not sections:
            self.undescribed.append(name)
        for section in sections:
            if section.kind is Kind.text:
                self.add(section.value)
            elif section.kind in (Kind.parameters, Kind.attributes):
                entries = {entry.name: entry.description for entry in section.value}
                if any(each in left for entry in entries for each in _names(entry)):
                    named = {each for entry in entries for each in _names(entry)}
                    entries |= {
                        key: text for key, text in (inherited or {}).items() if key in left.keys() - named
                    }
                    self._described(name, noun, entries, left)
                else:
                    self.names |= {each for entry in entries for each in _names(entry)}
                    title = "Attribute" if section.kind is Kind.attributes else "Argument"
                    self.table(
                        [title, "Meaning"], ([_quoted(_names(key)), text] for key, text in entries.items())
                    )
            elif section.kind in (Kind.returns, Kind.yields):
                # griffe takes whatever stands before a colon for a type.
                text = ": ".join(filter(None, [section.value[0].annotation, section.value[0].description]))
                self.add(f"**{section.kind.value.title()}:**" + ("\n\n" if text[0] in "|-" else " ") + text)
            elif section.kind in (Kind.raises, Kind.warns):
                for each in section.value:
                    self.add(f"**{section.kind.value.title()}** `{each.annotation}`: {each.description}")
            elif section.kind is Kind.admonition:
                self.add(f"{section.title}:", section.value.contents)
            else:
                raise ValueError(
                    f"{name} has a section of the kind {section.kind.value!r}. Write it as text."
                )
        self._described(
            name, noun, {key: text for key, text in (inherited or {}).items() if key in left}, left
        )
        self.undescribed += [f"{name}: {key}" for key in left]

    def _described(self, owner: str, noun: str, entries: dict[str, str], left: dict[str, Any]) -> None:
        """A table of `entries`, which it strikes from `left`."""
        rows = []
        for entry, text in entries.items():
            self.undescribed += [
                f"{owner}: {name}, which it lacks" for name in _names(entry) if name not in left
            ]
            values = [left.pop(name, _NO_DEFAULT) for name in _names(entry)]
            shown = [_shown(value) for value in values if value is not _NO_DEFAULT]
            rows.append([_quoted(_names(entry)), _quoted(shown[:1] if len(set(shown)) == 1 else shown), text])
        if any(default for _, default, _ in rows):
            self.table([noun, "Default", "Meaning"], rows)
        else:
            self.table([noun, "Meaning"], (row[::2] for row in rows))

    def text(self) -> str:
        """With links for the pages and classes that it names, but none from a section to itself."""
        sections = re.split(r"(?m)^(?=## )", "\n\n".join(self._parts))
        return "".join(map(self._linked, sections)) + "\n"

    def _linked(self, section: str) -> str:
        def link(found: re.Match[str]) -> str:
            if path := found["target"] or found["page"]:
                words = (
                    found["words"]
                    or re.split("[/#]", path.removesuffix(".md"))[-1].replace("-", " ").capitalize()
                )
                return f"[{words}]({re.sub('^docs/', '../', path).removeprefix('../reference/')})"
            name = re.sub(r"^oi\.(garden\.)?", "", found[0].strip("`"))
            if name not in self.links or name in seen:
                return found[0]
            seen.add(name)
            return f"[{found[0]}]({self.links[name]})"

        seen = set(re.findall(r"(?m)^#+ (\w+)$", section))
        page = r"`?(?P<page>docs/[\w/-]+\.md(#[\w-]+)?)`?"
        return re.sub(
            rf"\[(?P<words>[^][]+)\]\((?P<target>[^)]*)\)|{page}|{_CODE}", link, section, flags=re.DOTALL
        )


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names if name != "...")
