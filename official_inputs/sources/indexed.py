"""Sources whose records can be counted and reached by number, and their subsets."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from official_inputs.errors import DataError, as_int, counted, is_number, warn
from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.info.data_info import DataInfo
from official_inputs.order import shuffles
from official_inputs.order.steps import Run
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.held import HeldReader, HeldRecords
from official_inputs.reading.image_reader import ImageReader
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader
from official_inputs.reading.short_blocks import ShortBlockReader
from official_inputs.sources import Source
from official_inputs.sources.balanced import Balanced
from official_inputs.sources.columns import column_of
from official_inputs.sources.given import KeyOrValues, RecordValues, ValueGroups, numbers_for
from official_inputs.sources.growth import earlier_in
from official_inputs.sources.predicates import matching
from official_inputs.sources.splits import Depth, Splitter


class IndexedSource(Source):
    """What the sources that can be counted, and their subsets, have in common.

    Their records are numbered from 0 across the files. `len(source)` counts them, `source[i]` is one
    serialized record, and iterating gives them all in order.

    A subset is a source of the same kind, and keeps every promise. One whose records are scattered takes 12
    bytes of memory for each.
    """

    _depth, _takes_limit = Depth(), True
    # Reads the same examples anew, with the ids of the `DataInfo` that it gets as `like`.
    _reopen: Callable[..., "IndexedSource"] | None = None

    def __init__(self, records: Records, name: str, decoder: Callable[..., Any] | None = None) -> None:
        self._records, self._name, self._decoder = records, name, decoder
        self._record_sets = [records]

    def _open(self, run: Run) -> BlockReader:
        return block_reader(self._records_for(run), run)

    def _like(self, info: DataInfo) -> "IndexedSource":
        if not self._reopen:
            return self
        source = self._reopen(like=info)
        source._depth, source._is_split_by_content = self._depth, self._is_split_by_content
        source._whole = self._whole and _root(self._reopen)(like=info)._records
        return source

    def _earlier(
        self, inventory: Mapping[str, Any] | None, facts: Mapping[str, Any]
    ) -> tuple["IndexedSource", Renumbering] | None:
        count = facts["num_examples"]
        if count >= len(self) or not (found := earlier_in(self._records, inventory, count)):
            return None
        source = copy.copy(self)
        source._records = found.records.with_blocks(facts["block_bytes"] or self.block_bytes)
        source._record_sets = [source._records]
        return source, found.renumbering

    @property
    def _is_shuffled(self) -> bool:
        return bool(self.info.is_shuffled)

    def _records_for(self, run: Run) -> Records:
        records, rows = self._records, self._records.rows_per_record
        if not len(records):
            raise DataError(f"{self!r} is empty, so there is nothing to give. Check the files.")
        if run.limit and run.limit > len(records):
            size = counted(len(records) * rows, "row" if rows > 1 else "record")
            raise ValueError(
                f"num_examples={run.limit * rows} is more than the source's {size}. "
                "Lower it, or leave it out to use them all."
            )
        records = records.head(run.limit) if run.limit else records
        return records if run.training or run.seed is not None else records.listed()

    @property
    def block_bytes(self) -> int:
        """The size of a block: neighbouring records that are read together. The order depends on it."""
        return self._records.block_bytes

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: int) -> bytes:
        """The serialized record."""
        number = as_int("number", number)
        if not -len(self) <= number < len(self):
            raise IndexError(f"There is no record {number:,} in a source of {len(self):,}.")
        return self._records.listed().record(number % len(self))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._records.listed())

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self):,} records, block_bytes={self.block_bytes}>"

    def column(self, key: str | int) -> np.ndarray:
        """One feature of every record, in the order of evaluation, so that it lines up with predictions.

        | The N records have | The array |
        | --- | --- |
        | One value each | Shape `[N]`: int64, float32, or for text, objects that are `bytes` |
        | L values each | Shape `[N, L]` |
        | Lists of different lengths | N objects, each an array |

        Records are read once, whole, but for `Images` no image file is read. From 8 MiB of records on, the
        column is then kept with the index, so that a restart, or a host that shares the index, doesn't read
        them again. That puts its values, such as patients' ids, into the index folder.

        Args:
            key: The feature's name in the records, which have to be `tf.train.Example`s. For `Arrays` and an
                `Indexable` it is a key or a tuple's position, and the values keep their types.

        Raises:
            DataError: A record is damaged, also if training would skip it. Or some records have one value and
                others none: it names the first of those, and `where` can leave them out.
        """
        values = column_of(self._records.listed(), key)
        return RecordValues.of(values, self._records.digest) if self._why_numbers_differ() else values

    def _why_numbers_differ(self) -> str | None:
        """Why the records' numbers are not those of the rows in the user's own table, if they are not."""
        return "`convert images` has shuffled these records" if self._is_shuffled else None

    def select(self, numbers: Iterable[int] | Iterable[str]) -> "IndexedSource":
        """A subset of just these records. They keep the order that they have here.

        The rows of your own list have other numbers than the records if `convert images` has shuffled those,
        or if `Images` has left some out. Then it takes only file names, a `range`, or numbers that NumPy has
        worked out from `column`, as in `np.flatnonzero(source.column("age") > 40)`.

        Args:
            numbers: The records' numbers, from 0, of which none may be repeated. Or the images' file names.
        """
        return subset_of(self, numbers_for(self._records, numbers, self._why_numbers_differ()))

    def _subset(self, numbers: np.ndarray) -> "IndexedSource":
        subset = copy.copy(self)  # So that it keeps what its kind offers, such as `class_names`.
        subset._records = self._records.subset(numbers)
        subset._record_sets = [subset._records]
        subset._name = "Subset of " + self._name.removeprefix("Subset of ")
        if self._reopen:
            subset._reopen = functools.partial(_reopened_subset, self._reopen, len(self), numbers)
        return subset

    def where(self, predicate: Callable[[Any], Any]) -> "IndexedSource":
        """A subset of the records for which `predicate` is true. It reads the source once, now.

        Args:
            predicate: Gets each serialized record. It may be plain Python on `bytes`, or TensorFlow ops on a
                scalar string.
        """
        return subset_of(self, matching(self._records.listed(), predicate))

    def holdout(
        self,
        size: int | float,
        *,
        seed: int = 0,
        group: KeyOrValues | bool | None = None,
        stratify: KeyOrValues | None = None,
        exact: bool = False,
    ) -> tuple["IndexedSource", "IndexedSource"]:
        """Splits the records into two subsets. On the same data, every host and run gets the same ones.

        **With neither `group` nor `stratify`,** a record's side depends only on the seed, the number of
        earlier splits, and what the record is. So it stays when other records are added, removed or moved.

        - An image counts by its file's content, so its copies stay together, whatever their names and labels.
          Any other record counts by its bytes, and equal ones are spread, by which copy each is.
        - A fraction `f` of N records is met on average, and strays by about `sqrt(f(1-f)/N)`. An empty side
          is an error. A count is met exactly, so a new record may take a held one's place.
        - TFRecords are read once for this. From 8 MiB on, the result is kept with the index.
        - With `exact=True`, no record is read, and the size is exact. The sides then depend on the seed and
          the number of records, so one more record changes them all, and copies of an image may be parted.

        **With `group` alone,** a hash of a group's value and the seed decides its side, which therefore stays
        when the data changes.

        - With G groups of one size, the held fraction `f` strays by about `sqrt(f(1-f)/G)`: 0.2 becomes 0.16
          to 0.24 with 100 groups. A part that is off by more than a factor of two gets a warning, and an
          empty one is an error. With `exact=True`, the size is as near as whole groups allow, and groups may
          change sides when the data changes.
        - Values count as text, so `7`, `7.0` and `"7"` are one group, and `"007"` is another. So is the empty
          text. None, NaN and a list's blank cell are errors. So are `"P7"` beside `"p7"` or `"P 7"`.
        - A larger fraction holds all that a smaller one does, and `holdout(1 / k)` is the first of
          `folds(k)`.
        - A side can be split by group again, as for training, validation and test. Each further split draws
          afresh, and is as stable as the first. If you write a side to files and split those, pass another
          seed.

        **With `stratify` alone,** each class has as many held records as with scikit-learn's
        `StratifiedKFold`, or its `train_test_split` for the same count. Which records they are differs, and
        so may the class that wins a tie. A fraction is rounded to the nearest count, where scikit-learn
        rounds up. A class may be too small to be in every part.

        **With both,** the folds are those of scikit-learn 1.9's
        `StratifiedGroupKFold(k, shuffle=True, random_state=seed)`, record for record. `holdout(1 / k)` is the
        first of them, up to `k=20`. For any other size, each group goes to the side that keeps the classes
        and the size nearest to what is due. Groups may change sides when the data changes. They are placed
        one by one, so a million of them take minutes.

        Args:
            size: The count or the fraction to hold out. With `group` alone it has to be a fraction, unless
                `exact` is set.
            seed: Decides which records are held.
            group: A feature's key, a dict by the images' file names, or one value for each record in the
                source's order. Records with the same value stay together. Rows of a table that share a record
                can't be parted. `convert images` shuffles its records, so there a list is refused, unless
                NumPy has made it of `column`. If the records have a feature of people, such as `patient` or
                `SubjectID`, and someone has several records, it has to be given. False means no groups.
            stratify: Likewise. Each class is split in proportion, to within one record. A record needs
                exactly one value: for one-hot labels pass `source.column(key).argmax(1)`, and of several
                labels one of your choice, such as the rarest.
            exact: Gives an exact size, at the price that records change sides when the data changes. A split
                with `stratify` is always so.

        Returns:
            `(rest, held)`.
        """
        splitter = Splitter(self._records, seed, group, stratify, exact, self._depth, self._is_shuffled)
        return self._sides(splitter.holdout(size) == 0, splitter)

    def folds(
        self,
        k: int,
        *,
        seed: int = 0,
        group: KeyOrValues | bool | None = None,
        stratify: KeyOrValues | None = None,
        exact: bool = False,
    ) -> list[tuple["IndexedSource", "IndexedSource"]]:
        """Splits for cross-validation, by the rules of `holdout`. Each record is held in exactly one.

        If there are so few groups that their hashes would leave a fold empty, as with five sites in five
        folds, they are dealt out as with `exact=True`. They may then change folds when the data changes.

        Args:
            k: The number of folds.
            seed: As for `holdout`.
            group: As for `holdout`.
            stratify: As for `holdout`.
            exact: As for `holdout`.

        Returns:
            A list of `k` pairs `(rest, held)`.
        """
        splitter = Splitter(self._records, seed, group, stratify, exact, self._depth, self._is_shuffled)
        folds = splitter.folds(k)
        return [self._sides(folds == fold, splitter) for fold in range(k)]

    def _sides(self, is_held: np.ndarray, splitter: Splitter) -> tuple["IndexedSource", "IndexedSource"]:
        rest, held = (self._subset(np.flatnonzero(side)) for side in (~is_held, is_held))
        for side in (rest, held):
            side._depth, side._whole = splitter.next_depth, self._whole or self._records
            side._is_split_by_content |= splitter.goes_by_content
        return rest, held

    def balanced(self, by: KeyOrValues, *, power: float = 0) -> Balanced:
        """A source for training, in which each class's share is its size to the `power`.

        A class gives all its examples before it repeats any, in a new order each time. An epoch is still as
        many examples as there are records, so `steps_per_epoch` and `epochs` count as without balancing. But
        it gives up *exactly once*: small classes come more often, and large ones less. *Any topology* and
        *resume at once* hold. `records_at`, caches, `Bucket`, `Mix`, `Service` and `save` work as usual, and
        the fingerprint covers the classes and their shares. Evaluating it is refused.

        The shares hold over every step, not only on average. With `power=0` and C classes, the run falls into
        turns of C examples that have each class once. With any power, a class's count in a range of positions
        is within `2 * ceil(log2(C))` of its due.

        **How it reads.** One reader serves all classes, so the start hardly depends on their number. Its
        tables take about 20 bytes of memory for each record. Neighbouring records rarely come together, so
        each is fetched by itself. The order is the same in all these cases, whatever `block_bytes` is.

        - `Images`, and records over 32 KiB on a disk, are read as without balancing.
        - Any other source of up to 128 MiB and 393,216 records is read once, into each host's memory.
        - More small records than that take a seek each, which is far slower than blocks. A warning says so.
          `cache=True` brings the speed back.
        - More than that in compressed files needs `cache=True`, or to be decompressed.
        - More than that on `gs://` needs `local_copy` or `cache=True`.

        Args:
            by: A feature's key, or values as for the `group` of `holdout`. Each value is a class.
            power: From 0, for equal shares, to 1, for the shares that the classes have anyway.
        """
        if not is_number(power) or not 0 <= power <= 1:
            raise ValueError(
                f"power={power!r} must be a number from 0, which gives the classes equal shares, to 1, which "
                "leaves their shares as they are."
            )
        return Balanced(
            self, ValueGroups.of(self._records, "by", by, self._is_shuffled).numbers, float(power)
        )


def _reopened_subset(
    reopen: Callable[..., IndexedSource], count: int, numbers: np.ndarray, like: DataInfo
) -> IndexedSource:
    if len(whole := reopen(like=like)) != count:
        raise DataError(f"{whole!r} had {count:,} records when a subset was taken. Make the source anew.")
    return whole._subset(numbers)


def _root(reopen: Callable[..., IndexedSource]) -> Callable[..., IndexedSource]:
    """What reopens the source of which `reopen` gives a subset."""
    is_subset = isinstance(reopen, functools.partial) and reopen.func is _reopened_subset
    return _root(reopen.args[0]) if is_subset else reopen  # type: ignore[attr-defined]


def as_indexed(source: Source | None, refusal: str) -> IndexedSource:
    """`source`, for a caller that needs its records by number. Otherwise it raises with `refusal`."""
    if not isinstance(source, IndexedSource):
        raise ValueError(refusal)
    return source


def records_of(source: IndexedSource) -> Records:
    return source._records


def subset_of(source: IndexedSource, numbers: np.ndarray) -> IndexedSource:
    """`select`, for ascending numbers that are known to be the source's own."""
    places = source._records.places
    return source._subset(numbers if places is None else np.flatnonzero(np.isin(places, numbers)))


def block_reader(records: Records, run: Run) -> BlockReader:
    """The reader that suits the records, and the size of their blocks."""
    if isinstance(records, ImageSet):
        return ImageReader(records, run)
    if isinstance(records, HeldRecords):
        return HeldReader(records, dataclasses.replace(run, caches=False))
    assert isinstance(records, RecordSet)
    compressed = records.compressed_paths
    if compressed and run.seed is not None:
        warn(
            f"{compressed[0]} is compressed. Every example still comes once an epoch, but large compressed "
            "data shuffles less and resumes more slowly. Decompress it for the best of both."
        )
    if records.is_on_gcs and run.seed is not None and not run.caches:
        _warn_of_small_blocks(records)
    is_long = compressed or records.extent.has_long_blocks or (records.is_on_gcs and run.seed is None)
    return (LongBlockReader if is_long else ShortBlockReader)(records, run)


def _warn_of_small_blocks(records: RecordSet) -> None:
    # A seek fetches 64 MiB, or up to the file's end, which on average is half the file.
    sizes = np.array([part.file.num_bytes for part in records.parts if not part.file.compression])
    block_bytes = max(records.block_bytes, records.extent.total_bytes // len(records))
    fetched = np.sum(sizes / block_bytes * np.minimum(sizes / 2, shuffles.REMOTE_BLOCK_BYTES))
    if (times := fetched / max(sizes.sum(), 1)) > 2:
        warn(
            f"With block_bytes={records.block_bytes}, each epoch fetches the data from the bucket about "
            f"{times:,.0f} times, because a seek there fetches up to 64 MiB. Leave block_bytes out, or pass "
            "local_copy=FOLDER."
        )
