"""A data config's `holdout`: chooses what the config leaves open about it, and takes the sides."""

import warnings
from typing import Any

import numpy as np
from official.core.config_definitions import DataConfig

from official_inputs.errors import InputWarning, is_int
from official_inputs.sources.contents import contents_of
from official_inputs.sources.indexed import IndexedSource, records_of
from official_inputs.sources.splits import EmptySideError, key_of_people

RULE_FIELDS = ("holdout", "group", "stratify", "exact")
Rule = dict[str, Any]  # The values of those fields, which decide which records are held.

_FAR_OFF = 2  # A side with so many times its due, or that part of it.
_FEW_RECORDS = 50  # With more due on each side, chance puts hardly one split in 10,000 that far off.


def sides(source: IndexedSource, rule: Rule) -> tuple[IndexedSource, IndexedSource]:
    """Returns `(rest, held)`, by a rule from `choose_rule`."""
    return source.holdout(rule["holdout"], **{name: rule[name] for name in RULE_FIELDS[1:]})


def given_rule(config: DataConfig) -> Rule:
    """Returns the config's fields as they are. None stands for one that is left open."""
    return {name: None if config.get(name) == "" else config.get(name) for name in RULE_FIELDS}


def choose_rule(source: IndexedSource, config: DataConfig) -> Rule:
    """Returns the config's rule, with a choice for `group` and `exact` where it leaves them open."""
    rule = given_rule(config)
    if not (isinstance(rule["group"], str | None) or rule["group"] is False):
        raise ValueError(f"The data config's group={rule['group']!r} must be one feature's key, or false.")
    if not isinstance(rule["stratify"], str | None):
        raise ValueError(f"The data config's stratify={rule['stratify']!r} must be one feature's key.")
    if rule["group"] is None and (key := key_of_people(source)) != rule["stratify"]:
        rule["group"] = key
    if rule["exact"] is not False and (count := _least_count(rule["holdout"], len(source))):
        rule |= {"holdout": count, "exact": True}
    if rule["exact"] is None:
        rule["exact"] = not rule["stratify"] and _needs_exact(source, rule | {"exact": False})
    return rule


def is_stable(rule: Rule) -> bool:
    """Whether each record keeps its side when others are added or removed."""
    return not (is_int(rule["holdout"]) or rule["exact"] or rule["stratify"])


def _least_count(size: Any, total: int) -> int | None:
    """For a fraction that rounds to none or all of `total` records, the count that leaves each side one."""
    if not isinstance(size, float) or not 0 < size < 1 or total < 2:
        return None
    return {0: 1, total: total - 1}.get(round(size * total))


def _needs_exact(source: IndexedSource, rule: Rule) -> bool:
    """Whether sides that are drawn by a hash would be empty, or far off their sizes."""
    if not isinstance(rule["holdout"], float):
        return bool(rule["group"])  # A hash of the groups can't meet a count.
    due = np.array([1 - rule["holdout"], rule["holdout"]]) * len(source)
    if not rule["group"] and due.min() >= _FEW_RECORDS:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # They are for the split that is taken.
            ratios = list(map(len, sides(source, rule))) / due
    except EmptySideError:
        return True
    if not rule["group"] and len(np.unique(contents_of(records_of(source)))) < len(source):
        return False  # An exact split could part the copies of an image, which is worse than an odd size.
    return bool(ratios.min() < 1 / _FAR_OFF or ratios.max() > _FAR_OFF)
