"""The rows of Criteo's CSV files, as the records that `convert criteo` would write."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from official_inputs.convert.tables.cells import Cells
from official_inputs.convert.tables.criteo import CriteoRecipe, field_sizes
from official_inputs.convert.tables.encodings import Encoding, read_vocabulary
from official_inputs.convert.tables.examples import examples
from official_inputs.convert.tables.files import Chunk, TableFiles
from official_inputs.convert.tables.layout import Dialect
from official_inputs.errors import DataError
from official_inputs.predicting.examples import Example
from official_inputs.terminal import quoted

_RECIPE = CriteoRecipe()


def refuse_other_vocabulary(vocabulary: str, trained: str | None, num_ids: int) -> None:
    """Raises unless `vocabulary` gives the ids of the one that was `trained` on, or without it, as many."""
    if trained and _fields(vocabulary) != _fields(trained):
        raise DataError(
            f"{vocabulary} gives values other ids than the model has learned. Predict on the CSV file, with "
            f"no --vocabulary, or convert it with --vocabulary={quoted(trained)}."
        )
    if not trained and (size := sum(field_sizes(_fields(vocabulary)))) != num_ids:
        raise DataError(
            f"{vocabulary} has {size:,} ids, and the model {num_ids:,}. Give the training data's. If it is "
            "that, convert the rows with it, and predict on those records."
        )


def _fields(vocabulary: str) -> list[Encoding]:
    return [each for each in read_vocabulary(vocabulary, _RECIPE.converter) if not each.label]


def click_rows(inputs: Sequence[str], vocabulary: str) -> Iterator[Example]:
    """An example for each row. One with a bad cell has a `problem`, and one with no 0 or 1 has no label."""
    fields = _fields(vocabulary)
    numbers = itertools.count()
    for pattern in inputs:
        files = TableFiles(pattern, Dialect(), _RECIPE.names)
        names = [each.name for each in fields] + ["label"] * files.has("label")
        for chunk in files.chunks(names, ""):
            first = chunk[names[0]]
            for row, record in zip(first.rows.tolist(), _records(chunk, fields), strict=True):
                example = Example(f"{first.path}, row {row:,}", next(numbers), place=(first.path, row))
                if isinstance(record, DataError):
                    example.problem = str(record).removeprefix(f"{example.name}, ")
                else:
                    example.payload = record
                yield example


def _records(chunk: Chunk, fields: Sequence[Encoding]) -> Iterator[bytes | DataError]:
    """A record or an error for each row. Errors are narrowed down by halves."""
    inputs = {each.name: chunk[each.name] for each in fields}
    count = len(inputs[fields[0].name].rows)
    try:
        values = {each.name: each.encode(inputs[each.name], _RECIPE.advice) for each in fields}
    except DataError as error:
        if count == 1:
            yield error
        for half in (slice(count // 2), slice(count // 2, None)) if count > 1 else ():
            yield from _records({name: _part(cells, half) for name, cells in chunk.items()}, fields)
        return
    features = _RECIPE.features(fields, values, inputs)
    if cells := chunk.get("label"):
        labels = cells.numbers[cells.picks].astype(np.float32)
        is_given = np.isin(labels, (0, 1))
        features["label"] = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(is_given)), labels[is_given])
    yield from examples(pa.table(features), 1)


def _part(cells: Cells, rows: slice) -> Cells:
    used, picks = np.unique(cells.picks[rows], return_inverse=True)
    return dataclasses.replace(cells, rows=cells.rows[rows], texts=cells.texts.take(used), picks=picks)
