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
    """Records that can be counted and reached by number. Numbers run from 0 across the files."""

    _group_splits = 0  # How many splits by group alone have led to this subset.

    def __init__(self, records: Records, name: str, decoder: Callable[..., Any] | None = None) -> None:
        self._records, self._name, self._decoder = records, name, decoder
        self._record_sets = [records]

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
        """One feature of every record, in the order of evaluation: int64, float32, or objects that are bytes.

        With one value a record the shape is `[N]`, and with L values in each, `[N, L]`. Lists of different
        lengths give an array of N arrays. A large source's column is read once, and kept with the index.
        """
        return column_of(self._records, key)

    def select(self, numbers: Iterable[int]) -> "IndexedSource":
        """A source of just these records, with every promise. They keep the order that they have here."""
        return self._subset(_sorted_numbers(numbers, len(self)), self._group_splits)

    def _subset(self, numbers: np.ndarray, group_splits: int) -> "IndexedSource":
        subset = copy.copy(self)  # So that it keeps what its kind offers, such as `class_names`.
        subset._records, subset._group_splits = self._records.take(numbers), group_splits
        subset._record_sets = [subset._records]
        subset._name = "Subset of " + self._name.removeprefix("Subset of ")
        return subset

    def where(self, predicate: Callable[[Any], Any]) -> "IndexedSource":
        """The records for which `predicate` is true. It runs now, once for each serialized record.

        It may be plain Python on `bytes`, or TensorFlow ops on a scalar string.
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
        """Splits the records into `(rest, held)`.

        Args:
            size: The count or the fraction to hold out. With `group` alone it is a fraction, and is met
                only on average.
            seed: Decides which. With no `group`, adding records changes them all.
            group: A feature's key, or one value a record. Records with the same value stay together. A
                group's side depends on its value and the seed, so it stays when the data changes.
            stratify: Likewise. Each class is split in proportion, to within one record. With `group` too,
                whole groups come as near to that as they can, and may move when the data changes.
        """
        splitter = Splitter(self._records, seed, group, stratify, self._group_splits)
        return self._sides(splitter.holdout(size) == 0, splitter.depth)

    def folds(
        self, k: int, *, seed: int = 0, group: KeyOrValues | None = None, stratify: KeyOrValues | None = None
    ) -> list[tuple["IndexedSource", "IndexedSource"]]:
        """`k` pairs `(rest, held)` for cross-validation. Each record is held in exactly one.

        The other arguments are those of `holdout`.
        """
        splitter = Splitter(self._records, seed, group, stratify, self._group_splits)
        folds = splitter.folds(k)
        return [self._sides(folds == fold, splitter.depth) for fold in range(k)]

    def _sides(self, is_held: np.ndarray, group_splits: int) -> tuple["IndexedSource", "IndexedSource"]:
        rest, held = (self._subset(np.flatnonzero(side), group_splits) for side in (~is_held, is_held))
        return rest, held

    def balanced(self, by: KeyOrValues, *, power: float = 0) -> Balanced:
        """A source for training, in which each class's share is its size to the `power`.

        A class gives all its examples before it repeats any. An epoch is still as many positions as there
        are records, but gives up having each once: small classes come more often, and large ones less.

        Args:
            by: A feature's key, or one value a record. Each value is a class.
            power: From 0, for equal shares, to 1, for the shares that the classes have anyway.
        """
        if not is_number(power) or not 0 <= power <= 1:
            raise ValueError(
                f"power={power!r} must be a number from 0, which gives the classes equal shares, to 1, which "
                "leaves their shares as they are."
            )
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
