"""CSV and TFRecord files, read as `TypedFiles` reads Parquet and JSON Lines."""

import itertools
from collections.abc import Collection, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from official_inputs.convert.shards import records_in
from official_inputs.convert.tables.cells import Cells, distinct
from official_inputs.convert.tables.files import TableFiles
from official_inputs.convert.typed.leaves import Leaf, Rows
from official_inputs.errors import DataError, graph_error_cause

_RECORDS_AT_ONCE = 1024


class Table(Protocol):
    """`TypedFiles` describes it."""

    names: list[str]

    def described(self, name: str) -> dict[str, Any]: ...

    def chunks(self, names: Collection[str], activity: str) -> Iterator[dict[str, Leaf]]: ...


class CsvTable:
    """Each cell is text. The columns `verbatim` are exactly as written, and others as in any CSV file."""

    def __init__(self, files: TableFiles, verbatim: Collection[str]) -> None:
        self._files, self.names, self._verbatim = files, files.names, verbatim

    def described(self, name: str) -> dict[str, Any]:
        return {}

    def chunks(self, names: Collection[str], activity: str) -> Iterator[dict[str, Leaf]]:
        for chunk in self._files.chunks(names, activity, verbatim=True):
            yield {name: self._leaf(name, cells) for name, cells in chunk.items()}

    def _leaf(self, name: str, cells: Cells) -> Leaf:
        values = cells.texts.take(cells.picks)
        if name not in self._verbatim:  # Or "ann" and " ann" would be two groups in a split.
            texts, picks = distinct(pa.chunked_array([values]))
            values = texts.take(picks)
        return Leaf(name, Rows(cells.path, "row", cells.rows, None), values)


class RecordTable:
    """The features of `tf.train.Example`s. Those in `lists` are lists even where they have one value."""

    def __init__(self, paths: list[str], lists: Collection[str]) -> None:
        # These load TensorFlow, which the other tables do without.
        from official_inputs.files.record_set import leading_sample
        from official_inputs.parsers.sample import SampleKeys

        self._paths, self._lists = paths, lists
        sample = leading_sample(itertools.chain.from_iterable(map(records_in, paths)))
        self._kinds = {key: min(kinds) for key, kinds in SampleKeys(sample).kinds.items() if kinds}
        self.names = sorted(self._kinds)
        if not self.names:
            raise DataError("The files of --input hold no record. Check the path.")

    def described(self, name: str) -> dict[str, Any]:
        return {}

    def chunks(self, names: Collection[str], activity: str) -> Iterator[dict[str, Leaf]]:
        import tensorflow as tf

        types = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}
        features = {name: tf.io.RaggedFeature(types[self._kinds[name]]) for name in names}
        for path in self._paths:
            records, first = records_in(path), 0
            while some := list(itertools.islice(records, _RECORDS_AT_ONCE)):
                rows = Rows(path, "record", np.arange(first, first := first + len(some)), None)
                try:
                    parsed = tf.io.parse_example(some, features)
                except tf.errors.InvalidArgumentError as error:
                    raise DataError(
                        f"{rows.place(0)} or one soon after is unlike the first records: "
                        f"{graph_error_cause(error.message)} Write all of them alike."
                    ) from None
                yield {name: self._leaf(name, rows, values) for name, values in parsed.items()}

    def _leaf(self, name: str, rows: Rows, parsed: Any) -> Leaf:
        values, lengths = pa.array(parsed.values.numpy()), parsed.row_lengths().numpy().astype(np.int64)
        if name in self._lists or lengths.max() > 1:
            return Leaf(name, rows, values, (lengths,))
        return Leaf(name, rows, values.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0)))
