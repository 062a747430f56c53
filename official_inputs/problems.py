"""What is wrong with a user's files, as values: each has a place, a cause and a way out."""

import collections
import dataclasses
import json
import logging
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar

from official_inputs.errors import DataError, suggestion, warn
from official_inputs.sums import Rules, add_totals, added_counts, by_key, earliest
from official_inputs.terminal import quoted

_LOG = logging.getLogger(__name__)
_OPTION = re.compile("\0(\\[.*?\\])\0")

# Writes an option's name and value as the user would type them.
Spelling = Callable[[str, Any], str]


def option(name: str, value: Any = None) -> str:
    """Stands for an option in a message, until `spelled` makes a flag or an argument of it."""
    return f"\0{json.dumps([name, value])}\0"


def as_flag(name: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return f"--no{name}" if value is False else f"--{name}"
    text = ",".join(value) if isinstance(value, list) else str(value)
    return f"--{name}={quoted(text)}"


def as_argument(name: str, value: Any) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


def spelled(text: str, spelling: Spelling = as_argument) -> str:
    return _OPTION.sub(lambda found: spelling(*json.loads(found[1])), text)


@dataclasses.dataclass(frozen=True, order=True)
class Problem:
    """One thing that is wrong.

    Attributes:
        place: Where, such as "list.csv, line 7". It is empty if the cause says so itself.
        cause: A clause with no full stop, such as "it has no label".
        way_out: Whole sentences, which name options by `option`.
    """

    place: str
    cause: str
    way_out: str = ""

    def text(self, spelling: Spelling = as_argument) -> str:
        found = f"{self.place}: {self.cause}" if self.place else self.cause
        return spelled(f"{found}. {self.way_out}" if self.way_out else found, spelling)


class Refusal(DataError):
    """Stops at a `Problem`. It takes the same arguments."""

    def __init__(self, place: str, cause: str, way_out: str = "") -> None:
        super().__init__(place, cause, way_out)
        self.problem = Problem(place, cause, way_out)

    def __str__(self) -> str:
        return self.problem.text()


class WrongOptions(Refusal):
    """Options that are unknown, out of range or don't go together, whatever the files hold."""

    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__("", cause, way_out)
        self.args = cause, way_out


def refuse_unknown(name: str, values: Iterable[str], known: Collection[str]) -> None:
    """Raises for the first of an option's `values` that is not `known`."""
    if unknown := [value for value in values if value not in known]:
        raise Refusal("", f"{option(name, unknown[0])} is unknown", suggestion(unknown[0], known))


class Unusable(Exception):
    """The bytes of one example were read, and are wrong. No other exception may leave an example out.

    It is no `ValueError`, so that a bug is never taken for it.
    """

    def __init__(self, cause: str, way_out: str = "") -> None:
        super().__init__(cause, way_out)

    def at(self, place: str) -> Problem:
        return Problem(place, *self.args)


class Report:
    """What there is to say about reading one input. Each remark is made once, and none if it is `quiet`.

    Attributes:
        notes: What was taken where the input left a choice, and what else is good to know.
        left_out: All that is not in the records.
        lost: For each unit, such as "example" or "object", how many should have been there and are not.
        kept: For each unit, how many are there.
        first_lost: For each unit, the first problem that counts as a loss.
    """

    sums: ClassVar[Rules] = {
        "left_out": operator.iadd,
        "lost": added_counts,
        "kept": added_counts,
        "first_lost": by_key(earliest),
    }

    def __init__(self, spelling: Spelling = as_argument, *, quiet: bool = False) -> None:
        self.spelling, self._quiet = spelling, quiet
        self.notes: list[str] = []
        self.left_out: list[Problem] = []
        self.lost, self.kept = collections.Counter[str](), collections.Counter[str]()
        self.first_lost: dict[str, Problem] = {}
        self._said: set[str] = set()

    def note(self, text: str) -> None:
        if self._is_new(text):
            self.notes.append(spelled(text, self.spelling))
            _LOG.info("%s", self.notes[-1])

    def warn(self, text: str) -> None:
        """For speed and comfort. What would give a wrong result is a `Refusal`."""
        if self._is_new(text):
            warn(spelled(text, self.spelling))

    def _is_new(self, text: str) -> bool:
        is_new = text not in self._said
        self._said.add(text)
        return is_new and not self._quiet

    def leave_out(self, problem: Problem, unit: str = "example", count: int = 1) -> None:
        """Lists a loss. Too large a share of any unit stops the conversion."""
        self.pass_over(problem)
        self.lost[unit] += count
        self.first_lost.setdefault(unit, problem)

    def pass_over(self, problem: Problem) -> None:
        """Lists what never was an example, such as a README among photos or a blank line."""
        if not self._quiet:
            self.left_out.append(problem)

    def add(self, totals: Mapping[str, Any]) -> None:
        """Takes over what a task's `PartReport` has heard."""
        add_totals(self, Report.sums, totals)
        for is_warning, text in totals["remarks"]:
            (self.warn if is_warning else self.note)(text)


class PartReport(Report):
    """That of a task, which keeps its remarks for the command to make."""

    sums: ClassVar[Rules] = {**Report.sums, "remarks": operator.ior}

    def __init__(self) -> None:
        super().__init__()
        self.remarks: dict[tuple[bool, str], None] = {}

    def note(self, text: str) -> None:
        self.remarks[False, text] = None

    def warn(self, text: str) -> None:
        self.remarks[True, text] = None
