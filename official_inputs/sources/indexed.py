"""Sources whose records can be counted and reached by number, and their subsets."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, as_int, counted, is_number, warn
from official_inputs.files.images.image_set import ImageSet
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.order import shuffles
from official_inputs.order.steps import Run
from official_inputs.progress import progress_bar
from official_inputs.reading.image_reader import ImageReader
from official_inputs.reading.in_bulk import read_in_bulk
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader
from official_inputs.reading.short_blocks import ShortBlockReader
from official_inputs.sources import Source
from official_inputs.sources.balanced import Balanced
from official_inputs.sources.categories import Categories, KeyOrValues
from official_inputs.sources.columns import column_of
from official_inputs.sources.splits import Splitter


class IndexedSource(Source):
    """What `TFRecords`, `Tfds`, `Images` and their subsets have in common.

    Their records are numbered from 0 across the files. `len(source)` counts them, `source[i]` is one
    serialized record, and iterating gives them all in order.

    A subset is a source of the same kind, and keeps every promise. One whose records are scattered takes 12
    bytes of memory for each.
    """

    _group_splits = 0  # How many splits by group alone have led to this subset.

    def __init__(self, records: Records, name: str, decoder: Callable[..., Any] | None = None) -> None:
        self._records, self._name, self._decoder = records, name, decoder
        self._record_sets = [records]
        self._columns_taken: set[str] = set()  # Its subsets share this.

    def _open(self, run: Run) -> BlockReader:
        return block_reader(self._records_for(run), run)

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
        return records.head(run.limit) if run.limit else records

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
        return self._records.record(number % len(self))

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._records)

    def __repr__(self) -> str:
        return f"<{self._name}: {len(self):,} records, block_bytes={self.block_bytes}>"

    def column(self, key: str) -> np.ndarray:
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
            key: The feature's name in the records, which have to be `tf.train.Example`s.

        Raises:
            DataError: A record is damaged, also if training would skip it. Or some records have one value and
                others none: it names the first of those, and `where` can leave them out.
        """
        self._columns_taken.add(key)
        return column_of(self._records, key)

    def _check_order(self, **given: KeyOrValues | None) -> None:
        """Warns of values for each record that seem to be in another order than the source."""

    def select(self, numbers: Iterable[int]) -> "IndexedSource":
        """A subset of just these records. They keep the order that they have here.

        Args:
            numbers: The records' numbers, from 0. A repeated one is an error.
        """
        return self._subset(_sorted_numbers(numbers, len(self)), self._group_splits)

    def _subset(self, numbers: np.ndarray, group_splits: int) -> "IndexedSource":
        subset = copy.copy(self)  # So that it keeps what its kind offers, such as `class_names`.
        subset._records, subset._group_splits = self._records.take(numbers), group_splits
        subset._record_sets = [subset._records]
        subset._name = "Subset of " + self._name.removeprefix("Subset of ")
        return subset

    def where(self, predicate: Callable[[Any], Any]) -> "IndexedSource":
        """A subset of the records for which `predicate` is true. It reads the source once, now.

        Args:
            predicate: Gets each serialized record. It may be plain Python on `bytes`, or TensorFlow ops on a
                scalar string.
        """
        return self.select(_matching(self._records, predicate))

    def holdout(
        self,
        size: int | float,
        *,
        seed: int = 0,
        group: KeyOrValues | None = None,
        stratify: KeyOrValues | None = None,
    ) -> tuple["IndexedSource", "IndexedSource"]:
        """Splits the records into two subsets. On the same data, every host and run gets the same ones.

        **With neither `group` nor `stratify`,** the held records are scattered over the source. They depend
        only on the seed and the number of records, so adding records changes them all.

        **With `group` alone,** a hash of a group's value and the seed decides its side, which therefore stays
        when the data changes.

        - With G groups of one size, the held fraction `f` strays by about `sqrt(f(1-f)/G)`: 0.2 becomes 0.16
          to 0.24 with 100 groups. A part that is off by more than a factor of two gets a warning, and an
          empty one is an error. Both name a seed that does better, if one is found.
        - Values count as text, so `7`, `7.0` and `"7"` are one group, and `"007"` is another. So is the empty
          text. None, NaN and a list's blank cell are errors. `"P7"` and `"p7"` are two, with a warning.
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
            size: The count or the fraction to hold out. With `group` alone it has to be a fraction, and is
                met only on average.
            seed: Decides which records are held.
            group: A feature's key, or one value for each record in the source's order. Records with the same
                value stay together. Rows of a table that share a record can't be parted.
            stratify: Likewise. Each class is split in proportion, to within one record. A record needs
                exactly one value: for one-hot labels pass `source.column(key).argmax(1)`, and of several
                labels one of your choice, such as the rarest.

        Returns:
            `(rest, held)`.
        """
        self._check_order(group=group, stratify=stratify)
        splitter = Splitter(self._records, seed, group, stratify, self._group_splits)
        return self._sides(splitter.holdout(size) == 0, splitter.depth)

    def folds(
        self, k: int, *, seed: int = 0, group: KeyOrValues | None = None, stratify: KeyOrValues | None = None
    ) -> list[tuple["IndexedSource", "IndexedSource"]]:
        """Splits for cross-validation, by the rules of `holdout`. Each record is held in exactly one.

        Args:
            k: The number of folds.
            seed, group, stratify: As for `holdout`.

        Returns:
            A list of `k` pairs `(rest, held)`.
        """
        self._check_order(group=group, stratify=stratify)
        splitter = Splitter(self._records, seed, group, stratify, self._group_splits)
        folds = splitter.folds(k)
        return [self._sides(folds == fold, splitter.depth) for fold in range(k)]

    def _sides(self, is_held: np.ndarray, group_splits: int) -> tuple["IndexedSource", "IndexedSource"]:
        rest, held = (self._subset(np.flatnonzero(side), group_splits) for side in (~is_held, is_held))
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
          `cache=True` brings the speed back, and `native=True` some of it.
        - More than that in compressed files needs `cache=True`, or to be decompressed.
        - More than that on `gs://` needs `local_copy` or `cache=True`.

        Args:
            by: A feature's key, or one value for each record. Each value is a class.
            power: From 0, for equal shares, to 1, for the shares that the classes have anyway.
        """
        if not is_number(power) or not 0 <= power <= 1:
            raise ValueError(
                f"power={power!r} must be a number from 0, which gives the classes equal shares, to 1, which "
                "leaves their shares as they are."
            )
        self._check_order(by=by)
        return Balanced(self, Categories.of(self._records, "by", by).numbers, float(power))


def records_of(source: IndexedSource) -> Records:
    return source._records


def block_reader(records: Records, run: Run) -> BlockReader:
    """The reader that suits the records, and the size of their blocks."""
    if isinstance(records, ImageSet):
        return ImageReader(records, run)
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


def _sorted_numbers(given: Iterable[int], size: int) -> np.ndarray:
    """`given` as an ascending array. Raises for a number that is repeated, or not below `size`."""
    is_array = isinstance(given, np.ndarray | tf.Tensor) or not isinstance(given, Iterable)
    chosen = np.asarray(given if is_array else list(given))
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        advice = " For a mask, pass np.flatnonzero(mask)." if chosen.dtype == bool else ""
        raise ValueError(
            f"select takes a list of record numbers, not {chosen.dtype} of shape {chosen.shape}.{advice}"
        )
    chosen = np.sort(chosen.astype(np.int64), kind="stable")  # The quickest on numbers that ascend already.
    for number in chosen[(chosen < 0) | (chosen >= size)][:1]:
        raise ValueError(f"select was given {number}, but the records are numbered from 0 to {size - 1}.")
    for number in chosen[1:][np.diff(chosen) == 0][:1]:
        raise ValueError(f"select was given {number} twice. To give records more weight, use oi.Mix.")
    return chosen


def _matching(records: Records, predicate: Callable[[Any], Any]) -> np.ndarray:
    """The numbers of the records that `predicate` accepts."""
    if not callable(predicate):
        raise ValueError(f"where takes a function of one serialized record, not {predicate!r}.")
    judge, verdicts = _Judge(predicate, records), [np.zeros(0, bool)]
    with progress_bar("Selecting", total=len(records), unit="record", unit_scale=True) as bar:
        for chunk in read_in_bulk(records):
            verdicts.append(judge.chunk(chunk, bar.n))
            bar.update(len(chunk))
    return np.flatnonzero(np.concatenate(verdicts))


class _Judge:
    """Calls a predicate with `bytes`. One that answers with a tensor is traced, which is far faster."""

    def __init__(self, predicate: Callable[[Any], Any], records: Records) -> None:
        self._predicate, self._records = predicate, records
        self._traced: Callable[[tf.Tensor], tf.Tensor] | None = None

    def chunk(self, chunk: list[bytes], first: int) -> np.ndarray:
        if first == 0 and len(chunk) > 1:  # The first record shows how to call the predicate.
            return np.append(self.chunk(chunk[:1], 0), self.chunk(chunk[1:], 1))
        if self._traced:
            # A failure is met again below, where its record is known.
            with contextlib.suppress(tf.errors.OpError):
                return self._traced(tf.constant(chunk)).numpy()
        return np.array([self._one(record, number) for number, record in enumerate(chunk, first)], bool)

    def _one(self, record: bytes, number: int) -> bool:
        try:
            verdict = self._predicate(record)
            answer = np.asarray(verdict)
            if answer.dtype != bool or answer.size != 1:
                raise ValueError(f"It returned {verdict!r}, and must return True or False.")
        except Exception as error:
            raise ValueError(f"The predicate failed on {self._records.name_of(number)}: {error}") from error
        if number == 0 and tf.is_tensor(verdict):
            self._trace()
        return answer.item()

    def _trace(self) -> None:
        # Traced by itself first: an error inside `map_fn` leaves state behind that breaks strategies.
        try:
            judge = tf.function(lambda record: tf.reshape(self._predicate(record), []))
            judge_one = judge.get_concrete_function(tf.TensorSpec([], tf.string))
        except Exception:  # It mixes Python with ops, and has to be called as before.
            return
        judge_all = tf.function(lambda records: tf.map_fn(judge_one, records, fn_output_signature=tf.bool))
        self._traced = judge_all.get_concrete_function(tf.TensorSpec([None], tf.string))
