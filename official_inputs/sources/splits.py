"""`holdout` and `folds`: checks what is asked for, and picks the way to split. `order/splitting` has them."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from official_inputs.errors import DataError, StorageError, as_int, as_seed, check_bool, is_int, warn
from official_inputs.files.record_set import Records
from official_inputs.formats.image_lists import names_people
from official_inputs.order import splitting
from official_inputs.sources import Source
from official_inputs.sources.columns import column_of, features_of
from official_inputs.sources.contents import contents_of
from official_inputs.sources.given import KeyOrValues, ValueGroups

# A fold with so many times its due, or that part of it, gets a warning.
_FAR_OFF = 2
_SEEDS_TRIED = 200


class EmptySideError(ValueError):
    """A split whose sides are drawn by a hash has left one empty. `exact=True` would not."""


class Depth(NamedTuple):
    """How many splits have led to a subset. Each further one by a hash draws afresh by these counts."""

    splits: int = 0
    by_group: int = 0  # Those by a hash of the groups.


class Splitter:
    """Gives each record its fold. The arguments are those of `IndexedSource.holdout`.

    Attributes:
        goes_by_content: Whether this is a plain split, by a hash of what each record is.
        next_depth: That of the sides.
    """

    def __init__(
        self,
        records: Records,
        seed: int,
        group: KeyOrValues | bool | None,
        stratify: KeyOrValues | None,
        exact: bool,
        depth: Depth,
        is_shuffled: bool,
    ) -> None:
        check_bool("exact", exact)
        self._records, self._seed, self._depth = records, as_seed(seed), depth
        self._asks_for_group, self._stratify, self._is_shuffled = group is None, stratify, is_shuffled
        self._group: Any = None if group is False else group
        is_hashed = stratify is None and not exact
        self._goes_by_group = is_hashed and self._group is not None
        self.goes_by_content = is_hashed and self._group is None
        self.next_depth = Depth(depth.splits + 1, depth.by_group + self._goes_by_group)

    def holdout(self, size: Any) -> np.ndarray:
        """0 for each held record, and 1 for the others."""
        total = len(self._records)
        count = _held_count(size, total)
        fraction = count / total if is_int(size) else float(size)
        if self._goes_by_group and is_int(size):
            raise ValueError(
                f"With group=, size={size} must be a fraction, such as {fraction:.2g}. To come near a count, "
                "pass exact=True, with which groups change sides when records are added."
            )
        groups, classes = self._categories()
        shares = [fraction, 1 - fraction]
        if self.goes_by_content and is_int(size):
            return self._by_content_up_to(count)
        if self.goes_by_content or self._goes_by_group:
            return self._by_hash(groups, lambda points: points >= fraction, shares)
        if groups:
            folds = splitting.holdout_by_both(*_sorted(groups, classes), fraction, self._seed)
            return _checked(folds if classes else _with_both_sides(folds, groups), groups, shares)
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
        if self.goes_by_content or self._goes_by_group:
            edges = np.arange(1, k) / k

            def fold_at(points: np.ndarray) -> np.ndarray:
                return np.searchsorted(edges, points, "right")

            # So few groups that the hash leaves a fold empty are dealt out evenly, below.
            if not groups or np.unique(fold_at(self._group_points(groups.texts(), self._seed))).size == k:
                return self._by_hash(groups, fold_at, [1 / k] * k)
        if groups:
            folds = splitting.folds_by_both(*_sorted(groups, classes), k, self._seed)
            return _checked(folds, groups, [1 / k] * k)
        if classes:
            return splitting.stratified_folds(classes.numbers, k, self._seed)
        return splitting.scattered(total, self._seed, [(fold + 1) * total // k for fold in range(k)])

    def _categories(self) -> tuple[ValueGroups | None, ValueGroups | None]:
        key = _key_of_people(self._records) if self._asks_for_group else None
        if key and not (isinstance(self._stratify, str) and self._stratify == key):
            raise ValueError(
                f"Several records have the same {key!r}, and this split would put them on both sides, which "
                f"makes scores too good. Pass group={key!r}. To part them on purpose, or to go on with a run "
                "that did, pass group=False."
            )
        groups, classes = (
            None if given is None else ValueGroups.of(self._records, name, given, self._is_shuffled)
            for name, given in (("group", self._group), ("stratify", self._stratify))
        )
        if groups and len(groups.values) == 1:
            raise ValueError(
                f"All records are in the one group {groups.texts()[0].numpy()!r}, which can't be on both "
                "sides. Check group=."
            )
        if groups and (alike := groups.spelt_in_two_ways()):
            raise ValueError(
                f"The groups {alike[0]!r} and {alike[1]!r} differ only in case or spaces. If they are one, "
                "spell them alike. If they are two, give group= a number for each, as "
                "np.unique(values, return_inverse=True)[1] does."
            )
        if classes and 2 * np.sum(np.bincount(classes.numbers) == 1) > len(classes.numbers):
            warn(
                "Most records have a value of stratify= that no other has, so there are no classes to keep "
                "in proportion. For a measurement, pass ranges: np.digitize(source.column(key), edges)."
            )
        return groups, classes

    def _content_points(self) -> np.ndarray:
        return splitting.content_points(contents_of(self._records), self._seed, self._depth.splits)

    def _group_points(self, texts: Any, seed: int) -> np.ndarray:
        return splitting.group_points(texts, seed, self._depth.by_group)

    def _by_content_up_to(self, count: int) -> np.ndarray:
        folds = splitting.lowest_points(self._content_points(), count)
        if (held := int(np.sum(folds == 0))) < count:
            raise ValueError(
                f"size={count} can't be met, since copies of an image stay together: the nearest is {held}. "
                "Use another size, or exact=True, which may part them."
            )
        return folds

    def _by_hash(
        self, groups: ValueGroups | None, fold_at: Callable[[np.ndarray], np.ndarray], shares: list[float]
    ) -> np.ndarray:
        if groups is None:
            folds = fold_at(self._content_points()).astype(np.int32)
            if not np.bincount(folds, minlength=len(shares)).all():
                raise EmptySideError(
                    f"The split leaves a part of these {len(folds):,} records empty. Each record's side is "
                    "drawn by itself, so that it never moves. For so few, pass exact=True."
                )
            return folds
        texts = groups.texts()

        def folds_with(seed: int) -> np.ndarray:
            return fold_at(self._group_points(texts, seed)).astype(np.int32)

        def way_out() -> str:
            sizes = np.bincount(groups.numbers)
            seeds = range(_SEEDS_TRIED if len(sizes) < 10_000 else 0)
            counts = ((seed, np.bincount(folds_with(seed), sizes, len(shares))) for seed in seeds)
            good = next((f"seed={seed}, " for seed, each in counts if _worst(each, shares) is None), "")
            return (
                "Each group's side is drawn by itself, so that it never moves. "
                f"Use {good or 'another seed, '}or exact=True, which evens out the sizes."
            )

        return _checked(folds_with(self._seed)[groups.numbers], groups, shares, way_out, EmptySideError)


def key_of_people(source: Source) -> str | None:
    """The key of a feature such as `patient`, under which someone has several records, if there is one."""
    return next(filter(None, map(_key_of_people, source._record_sets)), None)


def _key_of_people(records: Records) -> str | None:
    keys = {key for record in records.sample for key in features_of(record)}
    return next((key for key in sorted(keys) if names_people(key) and _makes_groups(records, key)), None)


def _makes_groups(records: Records, key: str) -> bool:
    """False if all records have the same value, or each has its own."""
    try:
        values = column_of(records, key)
    except StorageError:
        raise
    except ValueError as error:  # A `DataError` if only some records lack it, which shows nothing.
        return isinstance(error, DataError)
    return bool(np.ndim(values[0])) or 1 < len(set(values.tolist())) < len(values)


def _with_both_sides(folds: np.ndarray, groups: ValueGroups) -> np.ndarray:
    """`folds`. If all groups are too large for one side, the smallest goes there all the same."""
    if folds.min() < folds.max():
        return folds
    return np.where(groups.numbers == np.bincount(groups.numbers).argmin(), 1 - folds, folds)


def _checked(
    folds: np.ndarray,
    groups: ValueGroups,
    shares: list[float],
    way_out: Callable[[], str] = lambda: "Use larger parts, or smaller groups.",
    error: type[ValueError] = ValueError,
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
            raise error(message)
        warn(message)
    return folds


def _sorted(groups: ValueGroups, classes: ValueGroups | None) -> tuple[np.ndarray, np.ndarray]:
    """Each record's group and class. With no classes, all are of one."""
    return groups.in_sorted_order(), classes.in_sorted_order() if classes else np.zeros_like(groups.numbers)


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
