"""Where records lie in their files, as tables that a graph can look things up in."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from official_inputs.sources.record_set import Part, RecordSet
from official_inputs.sources.seek_tables import kept


class Runs:
    """A record set cut into *runs*: records of one file that are read after one seek.

    In a subset, a run passes over the rows between its records.

    Attributes:
        starts: The number of each run's first record, and then the number of records.
        offsets: The byte at which each run begins.
        ends: The byte at which each run ends.
        has_gaps: Whether any run passes over rows.
    """

    def __init__(self, records: RecordSet, rule: str, first_places: Callable[[Part], np.ndarray]) -> None:
        """`first_places` gives the places in a part at which its runs begin, from 0. `rule` names it."""
        table = kept(records, f"runs {rule}", lambda: _table_of_runs(records, first_places))
        starts, owners, first_rows, self.offsets, self.ends = table
        self.starts = np.append(starts, len(records))
        self.has_gaps = any(isinstance(part.rows, np.ndarray) for part in records.parts)

        # Made eagerly and once, these are shared by every pipeline instead of copied into each graph.
        with tf.init_scope():
            self._starts, self._owners = tf.constant(self.starts), tf.constant(owners)
            self._offsets, self._ends = tf.constant(self.offsets), tf.constant(self.ends)
            self._paths = tf.constant([part.file.path for part in records.parts])
            self._compressions = tf.constant([part.file.compression for part in records.parts])
            self._row_shifts = tf.constant(first_rows - starts)
            if self.has_gaps:
                dtype = np.int32 if max(part.rows[-1] for part in records.parts) < 2**31 else np.int64
                self._rows = tf.constant(np.concatenate([_all_rows(part, dtype) for part in records.parts]))

    def __len__(self) -> int:
        return len(self.offsets)

    def run_of(self, numbers: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._starts, numbers, side="right", out_type=tf.int64) - 1

    def start(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._starts, run)

    def offset(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._offsets, run)

    def end(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._ends, run)

    def row(self, run: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """The number in its file of each record, which belongs to `run`."""
        if self.has_gaps:
            return tf.cast(tf.gather(self._rows, numbers), tf.int64)
        return numbers + tf.gather(self._row_shifts, run)

    def path(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._paths, tf.gather(self._owners, run))

    def names(self, numbers: tf.Tensor) -> tf.Tensor:
        run = self.run_of(numbers)
        return self.path(run) + ", record " + tf.as_string(self.row(run, numbers))

    def compression(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._compressions, tf.gather(self._owners, run))


def _table_of_runs(records: RecordSet, first_places: Callable[[Part], np.ndarray]) -> np.ndarray:
    columns = []
    for number, part in enumerate(records.parts):
        places = first_places(part)
        rows, last_rows = part.rows_at(places), part.rows_at(np.append(places[1:], len(part)) - 1)
        offsets, ends = part.file.offsets(rows), part.file.offsets(last_rows + 1)
        columns.append([records.starts[number] + places, np.full_like(rows, number), rows, offsets, ends])
    return np.concatenate(columns, 1)


def _all_rows(part: Part, dtype: type[np.integer]) -> np.ndarray:
    return part.rows_at(np.arange(len(part))).astype(dtype)
