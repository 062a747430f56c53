"""What a case is, and the list of all cases.

To add one, write a function in any module of `cases/`:

    @case
    def my_feature():
        return run(oi.InputFn(data.numbers(), None, "train", 8))

Its name is then `module.my_feature`. It returns anything that JSON can hold, and must not fail. Where today's
code is asked for the same thing in other words, `releases.runs_code_after` tells the sides apart.
"""

import dataclasses
import fnmatch
import functools
import importlib
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

from compatibility.releases import RELEASES


@dataclasses.dataclass(frozen=True)
class Case:
    """A program that has to give the same result with a release and with today's code.

    Attributes:
        observe: Runs the program, and returns what it saw.
        files: Writes files into the folder that it is given. Only the release runs it. On each side,
            `observe` is then given a fresh copy of that folder.
        after: For a new feature, the last release that lacks it. Only later releases are compared.
        may_grow: Whether today's dicts may have keys that the release's lack.
    """

    observe: Callable[..., Any]
    files: Callable[[pathlib.Path], Any] | None = None
    after: str | None = None
    may_grow: bool = False

    @property
    def name(self) -> str:
        return f"{self.observe.__module__.rpartition('.')[2]}.{self.observe.__name__}"

    @property
    def releases(self) -> Sequence[str]:
        """Those to compare with. Each wrote files of its own, but for a mere result the first will do."""
        having = RELEASES[RELEASES.index(self.after) + 1 :] if self.after else RELEASES
        return having if self.files else having[:1]


def case(observe: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Makes a function a `Case`. Write `@case`, or `@case(...)` with that class's other attributes."""
    return Case(observe, **options) if observe else functools.partial(case, **options)


def all_cases() -> dict[str, Case]:
    paths = sorted(pathlib.Path(__file__).with_name("cases").glob("[a-z]*.py"))
    modules = [importlib.import_module(f"compatibility.cases.{path.stem}") for path in paths]
    return {each.name: each for module in modules for each in vars(module).values() if isinstance(each, Case)}


def select(patterns: Sequence[str]) -> list[Case]:
    """The cases that any pattern matches. A module's name matches its cases."""
    cases, chosen = all_cases(), set()
    for pattern in patterns:
        found = fnmatch.filter(cases, pattern) + fnmatch.filter(cases, f"{pattern}.*")
        if not found:
            raise SystemExit(f"No case matches {pattern!r}. `python -m compatibility list` names them all.")
        chosen.update(found)
    return [each for name, each in cases.items() if name in chosen]
