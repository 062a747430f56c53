"""Where records lie in their files, as tables that a graph can look things up in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.sources.record_set import Part, RecordSet
from official_inputs.sources.seek_tables import kept


class RunTables(NamedTuple):
    """`Runs` as tensors. Each has a value for each run, unless its comment says otherwise."""

    starts: tf.Tensor  # And then the number of records.
    stops: tf.Tensor  # As a matrix of one row.
    offsets: tf.Tensor
    ends: tf.Tensor
    row_shifts: tf.Tensor
    owners: tf.Tensor
    paths: tf.Tensor  # For each owner.
    compressions: tf.Tensor  # For each owner.
    rows: tf.Tensor | None  # For each record, where there are gaps.

    @property
    def has_gaps(self) -> bool:
        """Whether any run passes over rows."""
        return self.rows is not None

    def run_of(self, numbers: tf.Tensor) -> tf.Tensor:
        # `tf.searchsorted` would add a dozen ops that reshape its arguments.
        values = tf.expand_dims(numbers, 0)
        return tf.squeeze(
            tf.raw_ops.UpperBound(sorted_inputs=self.stops, values=values, out_type=tf.int64), 0
        )

    def start(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.starts, run)

    def offset(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.offsets, run)

    def end(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.ends, run)

    def row(self, run: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
        """The number in its file of each record, which belongs to `run`."""
        if self.has_gaps:
            return tf.cast(tf.gather(self.rows, numbers), tf.int64)
        return numbers + tf.gather(self.row_shifts, run)

    def path(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.paths, tf.gather(self.owners, run))

    def compression(self, run: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.compressions, tf.gather(self.owners, run))

    def names(self, numbers: tf.Tensor) -> tf.Tensor:
        run = self.run_of(numbers)
        return tf.strings.join([self.path(run), tf.as_string(self.row(run, numbers))], ", record ")


class Runs:
    """A record set cut into *runs*: records of one file that are read after one seek.

    In a subset, a run passes over the rows between its records.

    Attributes:
        starts: The number of each run's first record, and then the number of records.
        offsets: The byte at which each run begins.
        ends: The byte at which each run ends.
    """

    def __init__(self, records: RecordSet, rule: str, first_places: Callable[[Part], np.ndarray]) -> None:
        """`first_places` gives the places in a part at which its runs begin, from 0. `rule` names it."""
        table = kept(records, f"runs {rule}", lambda: _table_of_runs(records, first_places))
        starts, owners, first_rows, self.offsets, self.ends = table
        self.starts = np.append(starts, len(records))

        # Made eagerly and once, these are shared by every pipeline instead of copied into each graph.
        with tf.init_scope():
            self.tables = RunTables(
                starts=tf.constant(self.starts),
                stops=tf.constant(self.starts[None, 1:]),
                offsets=tf.constant(self.offsets),
                ends=tf.constant(self.ends),
                row_shifts=tf.constant(first_rows - starts),
                owners=tf.constant(owners),
                paths=tf.constant([part.file.path for part in records.parts]),
                compressions=tf.constant([part.file.compression for part in records.parts]),
                rows=_rows_with_gaps(records.parts),
            )

    def __len__(self) -> int:
        return len(self.offsets)


def _table_of_runs(records: RecordSet, first_places: Callable[[Part], np.ndarray]) -> np.ndarray:
    columns = []
    for number, part in enumerate(records.parts):
        places = first_places(part)
        rows, last_rows = part.rows_at(places), part.rows_at(np.append(places[1:], len(part)) - 1)
        offsets, ends = part.file.offsets(rows), part.file.offsets(last_rows + 1)
        columns.append([records.starts[number] + places, np.full_like(rows, number), rows, offsets, ends])
    return np.concatenate(columns, 1)


def _rows_with_gaps(parts: list[Part]) -> tf.Tensor | None:
    if all(isinstance(part.rows, range) for part in parts):
        return None
    dtype = np.int32 if max(part.rows[-1] for part in parts) < 2**31 else np.int64
    return tf.constant(np.concatenate([part.rows_at(np.arange(len(part))).astype(dtype) for part in parts]))
