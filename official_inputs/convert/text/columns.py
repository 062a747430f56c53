"""A table's column of text or of ids, or a pair of them, with any label and further columns."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.text.corpus import Chunk, Corpus, LeftOut
from official_inputs.convert.text.labels import Labels
from official_inputs.convert.text.tables import Table
from official_inputs.convert.typed.cells import as_text, cells_of
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError, check_choice
from official_inputs.tokens.text_records import LABEL

# Where Hugging Face's tokenizers have padded the ids, this column says so.
MASKS = {"input_ids": "attention_mask"}
_BETWEEN_IDS = r"[\s\[\],]+"
_MOST_IDS = 2**31


@dataclasses.dataclass(frozen=True, kw_only=True)
class Wanted:
    """The columns to read.

    Attributes:
        sides: One or two of text, or with `are_ids` of ids.
        kept: Further ones, to store as they are.
        size: The ids lie below it.
    """

    sides: Sequence[str]
    are_ids: bool = False
    kept: Sequence[str] = ()
    size: int | None = None

    @property
    def flag(self) -> str:
        return "--ids" if self.are_ids else "--tokenize"


class ColumnCorpus(Corpus):
    """A row is an example, so a text may have line breaks.

    Attributes:
        names: The columns that it reads.
        unlabelled: The rows that have no label, where others have one.
    """

    def __init__(self, table: Table, wanted: Wanted, labels: Labels | None) -> None:
        super().__init__()
        for flag, names in ((wanted.flag, wanted.sides), ("--columns", wanted.kept)):
            for name in names:
                check_choice(flag, name, table.names)
        self._table, self._wanted, self.sides, self.unlabelled = table, wanted, len(wanted.sides), LeftOut()
        self._labels = labels if labels and labels.are_there else None
        self._masks = {name: MASKS[name] for name in wanted.sides if MASKS.get(name) in table.names}
        label = [self._labels.column] if self._labels else []
        self.names = list(dict.fromkeys([*wanted.sides, *self._masks.values(), *label, *wanted.kept]))

    def _all_chunks(self) -> Iterator[Chunk]:
        wanted, self.unlabelled = self._wanted, LeftOut()
        for leaves in self._table.chunks(self.names, ""):
            sides = [
                self._ids(name, leaves) if wanted.are_ids else _texts(leaves[name]) for name in wanted.sides
            ]
            others = {name: _as_it_is(leaves[name]) for name in wanted.kept}
            chunk = Chunk(sides, others, leaves[wanted.sides[0]].rows.place)
            if self._labels:
                others |= self._labels.features(leaves[self._labels.column])
                chunk = self.unlabelled.without(
                    chunk, others[LABEL].is_valid().to_numpy(zero_copy_only=False)
                )
            yield chunk

    def _check_whole(self) -> None:
        if not self.count:
            what = "ids" if self._wanted.are_ids else "text"
            raise DataError(
                f"No row has {what} in {' and '.join(self._wanted.sides)}. Check {self._wanted.flag}."
            )

    def _ids(self, name: str, leaves: dict[str, Leaf]) -> pa.Array:
        leaf, size = _whole_numbers(leaves[name]), self._wanted.size or _MOST_IDS
        values, ends = leaf.values.to_numpy(), leaf.ends()
        if name in self._masks:
            mask = _whole_numbers(leaves[self._masks[name]])
            if len(unlike := np.flatnonzero(mask.lengths[0] != leaf.lengths[0])):
                raise DataError(
                    f"{leaf.rows.place(unlike[0])}: {mask.name} is not as long as {name}. Mend it."
                )
            is_real = mask.values.to_numpy() != 0
            values, ends = values[is_real], np.concatenate([[0], np.cumsum(is_real)])[ends]
        if len(wrong := np.flatnonzero((values < 0) | (values >= size))):
            place = leaf.rows.place(np.searchsorted(ends, wrong[0], "right") - 1)
            advice = "Give the --tokenizer that made it" if self._wanted.size else "Correct it"
            raise DataError(
                f"{place}, column {name}: the id {values[wrong[0]]} is outside 0 to {size - 1:,}. {advice}, "
                "or name another column."
            )
        return pa.LargeListArray.from_arrays(ends, values.astype(np.int64))


def _texts(leaf: Leaf) -> pa.Array:
    if leaf.non_text:
        advice = (
            "If those are token ids, name it with --ids." if leaf.kind == "whole" else "Name another column."
        )
        raise DataError(
            f"--tokenize takes one text for each row, but {leaf.name} holds {leaf.non_text}. {advice}"
        )
    return as_text(leaf).fill_null("")


def _whole_numbers(leaf: Leaf) -> Leaf:
    """`leaf` as a list of numbers for each row. Text such as "5 6 7" or "[5, 6, 7]" is one too."""
    if not leaf.lengths and leaf.kind in ("text", None):
        texts = pc.utf8_trim(pc.replace_substring_regex(as_text(leaf).fill_null(""), _BETWEEN_IDS, " "), " ")
        if (at := pc.index(pc.match_substring_regex(texts, r"^(-?\d{1,18}( |$))*$"), False).as_py()) >= 0:
            raise DataError(
                f"{leaf.rows.place(at)}, column {leaf.name}: {str(leaf.values[at])[:60]!r} is no list of "
                "ids. Correct it, or if the column holds text, name it with --tokenize."
            )
        lists = pc.split_pattern(pc.if_else(pc.equal(texts, ""), None, texts), " ")
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        return Leaf(leaf.name, leaf.rows, lists.flatten().cast(pa.int64()), (lengths,))
    if len(leaf.lengths) != 1 or (leaf.kind != "whole" and len(leaf.values)) or leaf.values.null_count:
        raise DataError(
            f"{leaf.rows.path}: --ids takes a list of whole numbers for each row, but {leaf.name} holds "
            "something else. Name another column."
        )
    return leaf if leaf.kind == "whole" else dataclasses.replace(leaf, values=pa.array([], pa.int64()))


def _as_it_is(leaf: Leaf) -> pa.Array:
    if leaf.lengths:
        raise DataError(
            f"With text, --columns takes one value a row, but {leaf.name} holds lists. Leave it out."
        )
    if leaf.kind in ("text", None):
        return as_text(leaf).fill_null("")
    cells = cells_of(leaf, leaf.kind)
    cells.refuse(
        cells.blank, "is missing, and 0 would look like a value. Fill it in, or store the column as text."
    )
    advice = "Store the column as text."
    return pa.array(cells.wholes(advice) if leaf.kind == "whole" else cells.floats(advice).astype(np.float32))
