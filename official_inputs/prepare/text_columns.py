"""A table's columns as `Tokens` takes them: texts, lists of ids, and others that are kept."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.formats.batches import place_of
from official_inputs.info.vocabulary import made_equal
from official_inputs.prepare.cells import Column
from official_inputs.problems import Refusal, option
from official_inputs.tokens.templates import Ids

_BETWEEN_IDS = r"[\s\[\],]+"
MOST_IDS = 2**31


def texts_in(batch: pa.RecordBatch, name: str) -> pa.Array:
    column = Column.of(batch, name)
    if column.lengths or column.kind not in ("text", None):
        held = "lists" if column.lengths else "numbers"
        are_ids = column.lengths and column.kind == "whole"
        raise Refusal(
            column.place(),
            f"{option('tokenize')} takes one text for each row, but it holds {held}",
            f"If those are token ids, name it with {option('ids')}." if are_ids else "Name another column.",
        )
    return column.as_text().fill_null("")


def _whole_numbers(column: Column) -> Column:
    """`column` as a list of numbers for each row. Text such as "5 6 7" or "[5, 6, 7]" is one too."""
    if not column.lengths and column.kind in ("text", None):
        texts = pc.utf8_trim(
            pc.replace_substring_regex(column.as_text().fill_null(""), _BETWEEN_IDS, " "), " "
        )
        if (at := pc.index(pc.match_substring_regex(texts, r"^(-?\d{1,18}( |$))*$"), False).as_py()) >= 0:
            way_out = f"Correct it, or if the column holds text, name it with {option('tokenize')}."
            raise Refusal(column.place(at), f"{str(column.values[at])[:60]!r} is no list of ids", way_out)
        lists = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), " ")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        return Column(column.batch, column.name, lists.flatten().cast(pa.int64()), (lengths,))
    if (
        len(column.lengths) != 1
        or (column.kind != "whole" and len(column.values))
        or column.values.null_count
    ):
        cause = f"{option('ids')} takes a list of whole numbers for each row, but it holds something else"
        raise Refusal(column.place(), cause, "Name another column.")
    return (
        column
        if len(column.values)
        else Column(column.batch, column.name, pa.array([], pa.int64()), column.lengths)
    )


def ids_in(rows: pa.RecordBatch, name: str, mask_name: str | None, size: int | None) -> Ids:
    """A column's ids, which lie below a tokenizer's `size`, without those whose mask is 0."""
    column = _whole_numbers(Column.of(rows, name))
    values, ends = column.values.to_numpy(), column.ends()
    is_real = np.ones(len(values), bool)
    if mask_name:
        mask = _whole_numbers(Column.of(rows, mask_name))
        if len(unlike := np.flatnonzero(mask.lengths[0] != column.lengths[0])):
            raise Refusal(place_of(rows, unlike[0]), f"{mask.name} is not as long as {name}", "Mend it.")
        is_real = mask.values.to_numpy() != 0
    if len(wrong := np.flatnonzero(((values < 0) | (values >= (size or MOST_IDS))) & is_real)):
        way_out = f"Give the {option('tokenizer')} that made it" if size else "Correct it"
        cause = f"the id {values[wrong[0]]} is outside 0 to {(size or MOST_IDS) - 1:,}"
        raise Refusal(column.place(wrong[0]), cause, f"{way_out}, or name another column.")
    if mask_name:
        values, ends = values[is_real], np.concatenate([[0], np.cumsum(is_real)])[ends]
    return Ids(values.astype(np.int64), np.diff(ends))


def kept_column(column: Column, *, are_cells: bool) -> pa.Array:
    """A column that is stored beside the ids, as it is."""
    if column.lengths:
        raise Refusal(
            column.place(), f"it holds lists, and with text {option('columns')} takes one value a row"
        )
    if are_cells:  # Or "ann" and " ann" would be two groups in a split.
        cells = column.cells()
        return cells.texts.take(cells.picks)
    if column.kind in ("text", None):
        return column.as_text().fill_null("")
    numbers, way_out = column.numbers(), "Store the column as text."
    numbers.refuse(
        numbers.blank, "is missing, and 0 would look like a value", "Fill it in, or store the column as text."
    )
    if column.kind == "whole":
        return pa.array(numbers.wholes(way_out))
    if equal := made_equal(floats := numbers.floats(way_out)):
        raise Refusal(column.place(), f"float32 would make {equal[0]!r} and {equal[1]!r} equal", way_out)
    return pa.array(floats)
