"""What the reference describes: the objects that its pages name for mkdocstrings, and their arguments."""

import dataclasses
import functools
import inspect
import pkgutil
import re

import griffe

from official_inputs.parsing import parser
from tests.docs.pages import ROOT

_SECTIONS = (griffe.DocstringSectionKind.parameters, griffe.DocstringSectionKind.attributes)


def objects_in(page):
    """By their anchors. A class comes with the members that have a docstring, unless the page says not to."""
    found = {}
    for name, options in re.findall(r"(?m)^::: (\S+)\n( +options.*)?", page.read_text()):
        found[name] = thing = pkgutil.resolve_name(name)
        if "members: false" not in options and not inspect.isfunction(thing):
            members = getattr(thing, "__all__", None) or filter(_is_public, vars(thing))
            found |= {f"{name}.{each}": vars(thing)[each] for each in members if _is_shown(vars(thing)[each])}
    return found


def _is_public(name):
    return name == "__call__" or not name.startswith("_")


def _is_shown(member):
    is_code = inspect.isfunction(member) or isinstance(member, property | functools.cached_property)
    return is_code and bool(member.__doc__)


@functools.cache
def all_objects():
    pages = (ROOT / "docs/reference").iterdir()
    return {name: thing for page in pages for name, thing in objects_in(page).items()}


def entries_of(thing):
    """The names under `Args:` and `Attributes:`."""
    sections = griffe.Docstring(thing.__doc__ or "").parse("google", warnings=False)
    return {
        each.name.strip("*") for section in sections if section.kind in _SECTIONS for each in section.value
    }


def arguments_of(function):
    parameters = inspect.signature(function).parameters
    return {name: each for name, each in parameters.items() if name != "self" and not name.startswith("_")}


def options_class(name):
    """A built-in parser's: the one dataclass named ...Options that its function uses."""
    factory = parser._factory(name)
    used = (factory.__globals__.get(each) for each in factory.__code__.co_names if each.endswith("Options"))
    (cls,) = filter(dataclasses.is_dataclass, used)
    return cls
