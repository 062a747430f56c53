"""Adding up what several tasks have counted, each on a copy of one object."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

# Takes an attribute's value so far and that of the next task, and returns the value for both.
Rule: TypeAlias = Callable[[Any, Any], Any]
Rules: TypeAlias = Mapping[str, Rule]


class Summed:
    """`sums` has a rule for each attribute that its work changes."""

    sums: ClassVar[Rules] = {}


def totals_of(part: Any, rules: Rules) -> dict[str, Any]:
    return {name: getattr(part, name) for name in rules}


def add_totals(whole: Any, rules: Rules, totals: Mapping[str, Any]) -> None:
    for name, rule in rules.items():
        setattr(whole, name, rule(getattr(whole, name), totals[name]))


def summed(whole: Summed | None, part: Summed | None) -> Summed | None:
    if whole and part:
        add_totals(whole, whole.sums, totals_of(part, whole.sums))
    return whole or part


def earliest(earlier: Any, later: Any) -> Any:
    return earlier or later


def added_counts(whole: collections.Counter[Any], part: Mapping[Any, int]) -> collections.Counter[Any]:
    """Unlike `+`, it keeps the counts of 0."""
    whole.update(part)
    return whole


def by_key(rule: Rule) -> Rule:
    def join(whole: dict[Any, Any], part: Mapping[Any, Any]) -> dict[Any, Any]:
        whole.update({key: rule(whole[key], value) if key in whole else value for key, value in part.items()})
        return whole

    return join
