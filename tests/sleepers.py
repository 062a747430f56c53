"""A parser and a step that sleep, and how long the loop then really waited."""

import time

import numpy as np
import tensorflow as tf

import official_inputs as oi

_START = time.perf_counter()


def _now():
    """In thousands of seconds, which a model can take."""
    return (time.perf_counter() - _START) / 1000


def sleeping_input(files, seconds, **options):
    """Batches of four rows `(x, y)`, one every `seconds`. Their values are when they were made."""

    def sleep():
        time.sleep(seconds)
        return np.full([4, 1], _now(), np.float32)

    def parse(records):
        rows = tf.ensure_shape(tf.numpy_function(sleep, [], tf.float32), [4, 1])
        return rows, rows

    return oi.InputFn(files, oi.Parser(batch=parse), "train", 4, threads=1, **options)


class SleepingStep:
    """Notes when each batch was made, and when its step ended."""

    def __init__(self, seconds):
        self._seconds, self._made, self._ends = seconds, [], []

    def __call__(self, rows):
        self._made.append(float(rows[0, 0]))
        time.sleep(self._seconds)
        self._ends.append(_now())
        return np.float32(0)

    def waiting_share(self, steps):
        """Of the time of the last `steps`, that in which one had ended and the next had no batch yet."""
        ends = np.array(self._ends[-steps - 1 :])
        return np.maximum(self._made[-steps:] - ends[:-1], 0).sum() / (ends[-1] - ends[0])
