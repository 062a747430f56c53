"""`holdout` and `folds`: checks what is asked for, and picks the way to split. `order/splitting` has them."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from official_inputs.errors import as_int, as_seed, is_int, warn
from official_inputs.files.record_set import Records
from official_inputs.order import splitting
from official_inputs.sources.categories import Categories, KeyOrValues

# A fold with so many times its due, or that part of it, gets a warning.
_FAR_OFF = 2
_SEEDS_TRIED = 200


class Splitter:
    """Gives each record its fold.

    Attributes:
        depth: How many splits by group alone the records have been through, with this one.
    """

    def __init__(
        self, records: Records, seed: int, group: KeyOrValues | None, stratify: KeyOrValues | None, depth: int
    ) -> None:
        self._records, self._seed, self._group, self._stratify = records, as_seed(seed), group, stratify
        self._is_hashed = group is not None and stratify is None
        self.depth = depth + self._is_hashed

    def holdout(self, size: Any) -> np.ndarray:
        """0 for each held record, and 1 for the others."""
        total = len(self._records)
        count = _held_count(size, total)
        fraction = count / total if is_int(size) else float(size)
        if self._is_hashed and is_int(size):
            raise ValueError(
                f"With group=, size={size} must be a fraction, such as {fraction:.2g}. To meet a count, "
                "groups would have to change sides when records are added."
            )
        groups, classes = self._categories()
        if groups and classes:
            folds = splitting.holdout_by_both(*_sorted(groups, classes), fraction, self._seed)
            return self._checked(folds, groups, [fraction, 1 - fraction])
        if groups:
            return self._by_hash(groups, lambda points: points >= fraction, [fraction, 1 - fraction])
        if classes:
            return splitting.stratified_holdout(classes.numbers, count, self._seed)
        return splitting.scattered(total, self._seed, [count])

    def folds(self, k: Any) -> np.ndarray:
        total, k = len(self._records), as_int("k", k, minimum=2)
        if k > total:
            raise ValueError(f"k={k} is more than the source's {total} records. Use fewer folds.")
        groups, classes = self._categories()
        if groups and k > len(groups.values):
            raise ValueError(f"k={k} is more than the source's {len(groups.values)} groups. Use fewer folds.")
        if groups and classes:
            folds = splitting.folds_by_both(*_sorted(groups, classes), k, self._seed)
            return self._checked(folds, groups, [1 / k] * k)
        if groups:
            edges = np.arange(1, k) / k
            return self._by_hash(groups, lambda points: np.searchsorted(edges, points, "right"), [1 / k] * k)
        if classes:
            return splitting.stratified_folds(classes.numbers, k, self._seed)
        return splitting.scattered(total, self._seed, [(fold + 1) * total // k for fold in range(k)])

    def _categories(self) -> tuple[Categories | None, Categories | None]:
        groups, classes = (
            None if given is None else Categories.of(self._records, name, given)
            for name, given in (("group", self._group), ("stratify", self._stratify))
        )
        if groups and len(groups.values) == 1:
            raise ValueError(
                f"All records are in the one group {groups.texts()[0].numpy()!r}, which can't be on both "
                "sides. Check group=."
            )
        if groups and (alike := groups.spelt_in_two_ways()):
            first, second = (each.decode(errors="replace") for each in alike)
            warn(
                f"{first!r} and {second!r} are two groups, and may be on different sides. If they are one, "
                "spell them alike."
            )
        if classes and 2 * np.sum(np.bincount(classes.numbers) == 1) > len(classes.numbers):
            warn(
                "Most records have a value of stratify= that no other has, so there are no classes to keep "
                "in proportion. For a measurement, pass ranges: np.digitize(source.column(key), edges)."
            )
        return groups, classes

    def _by_hash(
        self, groups: Categories, fold_at: Callable[[np.ndarray], np.ndarray], shares: list[float]
    ) -> np.ndarray:
        texts = groups.texts()

        def folds_with(seed: int) -> np.ndarray:
            return fold_at(splitting.group_points(texts, seed, self.depth - 1)).astype(np.int32)

        def way_out() -> str:
            sizes = np.bincount(groups.numbers)
            seeds = range(_SEEDS_TRIED if len(sizes) < 10_000 else 0)
            counts = ((seed, np.bincount(folds_with(seed), sizes, len(shares))) for seed in seeds)
            good = next((f"seed={seed}, " for seed, each in counts if _worst(each, shares) is None), "")
            return (
                "Each group's side is drawn by itself, so that it never moves. "
                f"Use {good or 'another seed, '}or add stratify=, which evens out the sizes."
            )

        return self._checked(folds_with(self._seed)[groups.numbers], groups, shares, way_out)

    def _checked(
        self,
        folds: np.ndarray,
        groups: Categories,
        shares: list[float],
        way_out: Callable[[], str] = lambda: "Use larger parts, or smaller groups.",
    ) -> np.ndarray:
        """`folds`. Raises if whole groups have left one empty, and warns if they make one far off in size."""
        counts = np.bincount(folds, minlength=len(shares))
        if (fold := _worst(counts, shares)) is not None:
            message = (
                f"Split by its {len(groups.values):,} groups, a part of the source has {counts[fold]:,} of "
                f"{len(folds):,} records, where about {max(round(shares[fold] * len(folds)), 1):,} were "
                f"asked for. {way_out()}"
            )
            if not counts[fold]:
                raise ValueError(message)
            warn(message)
        return folds


def _sorted(groups: Categories, classes: Categories) -> tuple[np.ndarray, np.ndarray]:
    return groups.in_sorted_order(), classes.in_sorted_order()


def _worst(counts: np.ndarray, shares: list[float]) -> int | None:
    """A fold that is far from its share, and an empty one before all others."""
    ratios = counts / counts.sum() / shares
    if ratios.min() < 1 / _FAR_OFF:
        return int(ratios.argmin())
    return int(ratios.argmax()) if ratios.max() > _FAR_OFF else None


def _held_count(size: Any, total: int) -> int:
    if not is_int(size) and not (isinstance(size, numbers.Real) and 0 < float(size) < 1):
        raise ValueError(f"size={size!r} must be a number of records, or a fraction between 0 and 1.")
    count = int(size) if is_int(size) else round(float(size) * total)
    if not 0 < count < total:
        raise ValueError(f"size={size} holds out {count} of {total} records, which leaves one side empty.")
    return count
