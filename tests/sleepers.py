"""A parser and a step that sleep, and how long the loop then really waited."""

import time

import numpy as np
import tensorflow as tf

import official_inputs as oi


def sleeping_input(files, seconds, **options):
    """Batches of four rows `(x, y)`, one every `seconds`."""

    def sleep():
        time.sleep(seconds)
        return np.zeros([4, 1], np.float32)

    def parse(records):
        rows = tf.ensure_shape(tf.numpy_function(sleep, [], tf.float32), [4, 1])
        return rows, rows

    return oi.InputFn(files, oi.Parser(batch=parse), "train", 4, threads=1, **options)


class SleepingStep:
    """Notes when it ran. The time between its runs is waiting, if it sleeps far longer than Keras works."""

    def __init__(self, seconds):
        self._seconds, self._runs = seconds, []

    def __call__(self, *_):
        start = time.perf_counter()
        time.sleep(self._seconds)
        self._runs.append((start, time.perf_counter()))
        return np.float32(0)

    def waiting_share(self, steps):
        """That of the last `steps`."""
        runs = self._runs[-steps - 1 :]
        return 1 - sum(end - start for start, end in runs[1:]) / (runs[-1][1] - runs[0][1])
