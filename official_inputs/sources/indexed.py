"""Sources whose records can be counted and reached by number, and their subsets."""

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, as_int, as_seed, counted, is_int, warn
from official_inputs.files.record_set import RecordSet
from official_inputs.order import shuffles
from official_inputs.order.hashing import Purpose, permute, root_key
from official_inputs.order.steps import Run
from official_inputs.progress import progress_bar
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader
from official_inputs.reading.short_blocks import ShortBlockReader
from official_inputs.sources import Source

_CHUNK_RECORDS = 4096
_CHUNK_BYTES = 16 * 2**20


class IndexedSource(Source):
    """Records that can be counted and reached by number. Numbers run from 0 across the files."""

    def __init__(self, records: RecordSet, name: str, decoder: Callable[..., Any] | None = None) -> None:
        self._records, self._name, self._decoder = records, name, decoder
        self._record_sets = [records]

    def _open(self, run: Run) -> BlockReader:
        records, rows = self._records, self._records.rows_per_record
        if not len(records):
            raise DataError(f"{self!r} is empty, so there is nothing to give. Check the files.")
        if run.limit and run.limit > len(records):
            size = counted(len(records) * rows, "row" if rows > 1 else "record")
            raise ValueError(
                f"num_examples={run.limit * rows} is more than the source's {size}. "
                "Lower it, or leave it out to use them all."
            )
        return block_reader(records.head(run.limit) if run.limit else records, run)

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

    def select(self, numbers: Iterable[int]) -> "IndexedSource":
        """A source of just these records, with every promise. They keep the order that they have here."""
        records = self._records.take(_sorted_numbers(numbers, len(self)))
        return IndexedSource(records, "Subset of " + self._name.removeprefix("Subset of "), self._decoder)

    def where(self, predicate: Callable[[Any], Any]) -> "IndexedSource":
        """The records for which `predicate` is true. It runs now, once for each serialized record.

        It may be plain Python on `bytes`, or TensorFlow ops on a scalar string.
        """
        return self.select(_matching(self._records, predicate))

    def holdout(self, size: int | float, *, seed: int = 0) -> tuple["IndexedSource", "IndexedSource"]:
        """Splits the records into `(rest, held)`. `size` is the count or the fraction to hold out.

        The held records are scattered, and depend only on `seed` and the number of records.
        """
        count = _held_count(size, len(self))
        return self._without(_scattered(len(self), seed, range(count)))

    def folds(self, k: int, *, seed: int = 0) -> list[tuple["IndexedSource", "IndexedSource"]]:
        """`k` pairs `(rest, held)` for cross-validation. Each record is held in exactly one."""
        size, k = len(self), as_int("k", k, minimum=2)
        if k > size:
            raise ValueError(f"k={k} is more than the source's {size} records. Use fewer folds.")
        folds = (range(fold * size // k, (fold + 1) * size // k) for fold in range(k))
        return [self._without(_scattered(size, seed, fold)) for fold in folds]

    def _without(self, held: np.ndarray) -> tuple["IndexedSource", "IndexedSource"]:
        return self.select(np.delete(np.arange(len(self)), held)), self.select(held)


def records_of(source: IndexedSource) -> RecordSet:
    return source._records


def block_reader(records: RecordSet, run: Run) -> BlockReader:
    """The reader that suits the size of the records' blocks."""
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


def _held_count(size: Any, total: int) -> int:
    if not is_int(size) and not (isinstance(size, numbers.Real) and 0 < float(size) < 1):
        raise ValueError(f"size={size!r} must be a number of records, or a fraction between 0 and 1.")
    count = int(size) if is_int(size) else round(float(size) * total)
    if not 0 < count < total:
        raise ValueError(f"size={size} holds out {count} of {total} records, which leaves one side empty.")
    return count


def _scattered(size: int, seed: int, places: range) -> np.ndarray:
    """The numbers at `places` of a permutation of `range(size)`. Part of the stored order format."""
    index = tf.range(places.start, places.stop, dtype=tf.int64)
    return permute(index, size, root_key(as_seed(seed), Purpose.SPLITS)).numpy()


def _matching(records: RecordSet, predicate: Callable[[Any], Any]) -> np.ndarray:
    """The numbers of the records that `predicate` accepts."""
    if not callable(predicate):
        raise ValueError(f"where takes a function of one serialized record, not {predicate!r}.")
    judge, verdicts = _Judge(predicate, records), [np.zeros(0, bool)]
    with progress_bar("Selecting", total=len(records), unit="record", unit_scale=True) as bar:
        for chunk in _chunks(records):
            verdicts.append(judge.chunk(chunk, bar.n))
            bar.update(len(chunk))
    return np.flatnonzero(np.concatenate(verdicts))


def _chunks(records: RecordSet) -> Iterator[list[bytes]]:
    """Lists of records. The first has just one, on which `_Judge` finds out how to call the predicate."""
    chunk, size = [], _CHUNK_BYTES
    for record in records:
        chunk.append(record)
        size += len(record)
        if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_RECORDS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class _Judge:
    """Calls a predicate with `bytes`. One that answers with a tensor is traced, which is far faster."""

    def __init__(self, predicate: Callable[[Any], Any], records: RecordSet) -> None:
        self._predicate, self._records = predicate, records
        self._traced: Callable[[tf.Tensor], tf.Tensor] | None = None

    def chunk(self, chunk: list[bytes], first: int) -> np.ndarray:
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
            ((path, ordinal),) = self._records.locate(np.array([number]))
            raise ValueError(f"The predicate failed on {path}, record {ordinal}: {error}") from error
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
