"""Choosing the record numbers of a subset."""

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_seed, is_int
from official_inputs.order.hashing import Purpose, permute, root_key
from official_inputs.progress import progress_bar
from official_inputs.sources.record_set import RecordSet

_CHUNK_RECORDS = 4096
_CHUNK_BYTES = 16 * 2**20


def sorted_numbers(given: Iterable[int], size: int) -> np.ndarray:
    """`given` as an ascending array, if each is the number of another of `size` records."""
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


def held_count(size: Any, total: int) -> int:
    if not is_int(size) and not (isinstance(size, numbers.Real) and 0 < float(size) < 1):
        raise ValueError(f"size={size!r} must be a number of records, or a fraction between 0 and 1.")
    count = int(size) if is_int(size) else round(float(size) * total)
    if not 0 < count < total:
        raise ValueError(f"size={size} holds out {count} of {total} records, which leaves one side empty.")
    return count


def scattered(size: int, seed: int, places: range) -> np.ndarray:
    """The numbers at `places` of a permutation of `range(size)`. Part of the stored order format."""
    index = tf.range(places.start, places.stop, dtype=tf.int64)
    return permute(index, size, root_key(as_seed(seed), Purpose.SPLITS)).numpy()


def matching(records: RecordSet, predicate: Callable[[Any], Any]) -> np.ndarray:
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
    """The first record alone, which shows what kind the predicate is, and then many at a time."""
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
            ((path, row),) = self._records.locate(np.array([number]))
            raise ValueError(f"The predicate failed on {path}, record {row}: {error}") from error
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
