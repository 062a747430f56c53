"""`where`: the records that a user's predicate accepts."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Records
from official_inputs.reading.in_bulk import read_in_bulk, with_progress


def matching(records: Records, predicate: Callable[[Any], Any]) -> np.ndarray:
    """The numbers of the records that `predicate` accepts."""
    if not callable(predicate):
        raise ValueError(f"where takes a function of one serialized record, not {predicate!r}.")
    judge, verdicts = _Judge(predicate, records), [np.zeros(0, bool)]
    for first, chunk in with_progress("Selecting", len(records), read_in_bulk(records)):
        verdicts.append(judge.chunk(chunk, first))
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
