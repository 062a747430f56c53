"""Which records `holdout` and `folds` hold. Part of the stored order format (docs/formats.md).

Classes and groups come as one number for each record, which count from 0 with none left out. Each function
gives every record's fold. A holdout is fold 0.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.progress import progress_bar

# A holdout of 1/k is the first of k folds up to here. Many folds are slow to fill, and the first gets the
# most uneven group whatever its size.
_MOST_FOLDS_FOR_A_HOLDOUT = 20
_CELLS_AT_A_TIME = 2**20


def scattered(size: int, seed: int, stops: Sequence[int]) -> np.ndarray:
    """Fold `f` takes a permutation's places up to `stops[f]`. What is left makes one more fold."""
    folds = np.full(size, len(stops), np.int32)
    numbers = permute(tf.range(stops[-1], dtype=tf.int64), size, root_key(seed, Purpose.SPLITS)).numpy()
    folds[numbers] = np.repeat(np.arange(len(stops)), np.diff([0, *stops]))
    return folds


def group_points(texts: tf.Tensor, seed: int, depth: int) -> np.ndarray:
    """A point in [0, 1) for each group's text. `depth` counts the splits by group that came before."""
    hashes = tf.strings.to_hash_bucket_fast(texts, 2**62)  # TensorFlow promises never to change it.
    return _points(root_key(seed, Purpose.GROUPS), depth, hashes)


def content_points(contents: np.ndarray, seed: int, depth: int) -> np.ndarray:
    """A point in [0, 1) for each hash of a record's content. `depth` counts all splits that came before."""
    return _points(root_key(seed, Purpose.CONTENTS), depth, contents)


def _points(key: tf.Tensor, depth: int, hashes: tf.Tensor | np.ndarray) -> np.ndarray:
    return (derive(key, depth, hashes).numpy().view(np.uint64) >> 11) / 2**53


def lowest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Holds up to `count` records, from the lowest point on. Equal points are held together or not at all."""
    _, owners, sizes = np.unique(points, return_inverse=True, return_counts=True)
    is_held = np.cumsum(sizes) <= count
    left = count - sizes[is_held].sum()
    while len(fitting := np.flatnonzero(~is_held & (sizes <= left))):
        is_held[fitting[0]] = True
        left -= sizes[fitting[0]]
    return (~is_held[owners]).astype(np.int32)


def stratified_holdout(classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Each class gives its part of `count`, rounded down. The largest remainders round up."""
    sizes = np.bincount(classes)
    held, remainders = np.divmod(sizes * count, len(classes))
    lots = derive(root_key(seed, Purpose.STRATA), -1, np.arange(len(sizes))).numpy()
    held[np.lexsort((lots, -remainders))[: count - held.sum()]] += 1
    return (_places_in_classes(classes, sizes, seed) >= held[classes]).astype(np.int32)


def stratified_folds(classes: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The classes are shuffled, laid end to end and dealt to the folds in turn, as in `StratifiedKFold`."""
    sizes = np.bincount(classes)
    return ((np.cumsum(sizes) - sizes)[classes] + _places_in_classes(classes, sizes, seed)) % k


def _places_in_classes(classes: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Each record's place in a permutation of its class."""
    ranks = np.empty(len(classes), np.int64)
    members = np.argsort(classes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    ranks[members] = np.arange(len(classes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    keys = derive(root_key(seed, Purpose.STRATA), np.arange(len(sizes))).numpy()
    return permute(tf.constant(ranks), tf.constant(sizes[classes]), tf.constant(keys[classes])).numpy()


def folds_by_both(groups: np.ndarray, classes: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Gives each group in turn to the fold where it leaves the classes most evenly spread.

    With groups and classes numbered in sorted order, these are the folds of scikit-learn's
    `StratifiedGroupKFold`. That isn't called, since its choices change between releases.
    """
    table, sizes = _GroupCounts(groups, classes), np.bincount(classes)
    counts, spreads = np.zeros((k, len(sizes))), np.zeros(len(sizes))
    totals, folds = [0] * k, np.zeros(table.num_groups, np.int32)
    one_fold_each = np.eye(k)[:, :, None]
    for group, own, added in table.most_uneven_first(seed):
        # Only the spreads of the group's own classes can change.
        tried = _deviations((counts[:, own] + one_fold_each * added) / sizes[own])
        all_spreads = np.repeat(spreads[None], k, 0)
        all_spreads[:, own] = tried
        folds[group] = fold = _best((all_spreads.sum(1) / len(sizes)).tolist(), totals)
        counts[fold, own] += added
        spreads[own] = tried[fold]
        totals[fold] += int(added.sum())
    return folds[groups]


def holdout_by_both(groups: np.ndarray, classes: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """The first of `folds_by_both`, if `fraction` is one fold.

    Otherwise each group in turn goes to the side that leaves the least sum of squares of what is held
    beyond the due: for each class, and for all together.
    """
    k = round(1 / fraction)
    if math.isclose(k * fraction, 1) and 2 <= k <= min(_MOST_FOLDS_FOR_A_HOLDOUT, groups.max() + 1):
        return np.minimum(folds_by_both(groups, classes, k, seed), 1)
    table = _GroupCounts(groups, classes)
    excess, folds = [0.0] * (table.num_classes + 1), np.zeros(table.num_groups, np.int32)
    for group, own, added in table.most_uneven_first(seed):
        cells = [*zip(own.tolist(), added.tolist(), strict=True), (-1, int(added.sum()))]
        is_held = (
            math.fsum(count * (2 * excess[each] + (1 - 2 * fraction) * count) for each, count in cells) < 0
        )
        folds[group] = not is_held
        for each, count in cells:
            excess[each] += (is_held - fraction) * count
    return folds[groups]


def _deviations(values: np.ndarray) -> np.ndarray:
    """`values.std(1)`, added up from first to last. The last bit breaks ties, so it must not vary."""
    centred = values - values.cumsum(1)[:, -1:] / values.shape[1]
    return np.sqrt((centred * centred).cumsum(1)[:, -1] / values.shape[1])


def _best(scores: list[float], totals: list[int]) -> int:
    """The fold with the lowest score. An emptier one wins over an earlier one whose score is about equal."""
    best = 0
    for fold, score in enumerate(scores):
        is_level = abs(score - scores[best]) <= 1e-8 + 1e-5 * scores[best]
        if score < scores[best] or (is_level and totals[fold] < totals[best]):
            best = fold
    return best


class _GroupCounts:
    """How many records each group has of each class. Only the cells that aren't 0 are held."""

    def __init__(self, groups: np.ndarray, classes: np.ndarray) -> None:
        self.num_groups, self.num_classes = int(groups.max()) + 1, int(classes.max()) + 1
        self._cells, self._counts = np.unique(groups * self.num_classes + classes, return_counts=True)
        self._edges = np.searchsorted(self._cells, np.arange(self.num_groups + 1) * self.num_classes)

    def most_uneven_first(self, seed: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each group, its classes and its records of each. The seed orders those that are as uneven."""
        order = np.random.RandomState(seed % 2**32).permutation(self.num_groups)  # NumPy never changes it.
        unevenness = np.concatenate([rows.std(1) for rows in self._chunks()])
        order = order[np.argsort(-unevenness[order], kind="stable")].tolist()
        classes, edges = self._cells % self.num_classes, self._edges.tolist()
        for group in progress_bar("Splitting", iterable=order, unit="group", unit_scale=True, delay=2):
            own = slice(edges[group], edges[group + 1])
            yield group, classes[own], self._counts[own]

    def _chunks(self) -> Iterator[np.ndarray]:
        """The whole table, some rows at a time."""
        width = self.num_classes
        height = max(_CELLS_AT_A_TIME // width, 1)
        for first in range(0, self.num_groups, height):
            stop = min(first + height, self.num_groups)
            rows, own = np.zeros((stop - first, width)), slice(self._edges[first], self._edges[stop])
            rows.flat[self._cells[own] - first * width] = self._counts[own]
            yield rows
