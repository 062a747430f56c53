"""Tokenizes a corpus on all cores, and writes its records."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs.convert.shards import Companions, Framed, Output
from official_inputs.convert.tables.examples import framed, serialized, table_of
from official_inputs.convert.text.corpus import Chunk, Corpus, LeftOut
from official_inputs.convert.text.layouts import Layout, Tokenized
from official_inputs.errors import DataError
from official_inputs.files.workers import CORES, in_parallel
from official_inputs.tokens.templates import Ids
from official_inputs.tokens.text_records import Stamp
from official_inputs.tokens.tokenizer import Tokenizer

# The libraries spread each chunk over all cores themselves. These threads keep them busy meanwhile.
_THREADS = min(CORES, 8)


@dataclasses.dataclass
class Written:
    """What the records hold. `empty` are the examples of which the tokenizer left nothing."""

    records: int = 0
    tokens: int = 0
    longest: int = 0
    empty: LeftOut = dataclasses.field(default_factory=LeftOut)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Conversion:
    """From a corpus to records.

    Attributes:
        tokenizer: None if the corpus holds ids.
        added_end: The id to add after those of them that lack it.
    """

    corpus: Corpus
    tokenizer: Tokenizer | None
    layout: Layout[Any]
    stamp: Stamp
    added_end: int | None = None

    def write(self, output: Output, companions: Companions, num_shards: int | None) -> Written:
        written = Written()
        count = self.corpus.counted() if num_shards and not self.layout.length else None
        output.write_framed(self._records(written), companions, num_shards=num_shards, count=count)
        return written

    def _records(self, written: Written) -> Iterator[Framed]:
        shared = table_of(
            {k: pa.array([v], pa.large_list(pa.int64())) for k, v in self.stamp.features().items()}
        )
        groups = self.layout.groups(self._tokenized(written.empty))
        for records, lengths in in_parallel(functools.partial(self._framed, shared=shared), groups, _THREADS):
            written.records += len(records.edges) - 1
            written.tokens += int(lengths.sum())
            written.longest = max(written.longest, int(lengths.max()))
            yield records
        if not written.records:
            raise DataError("The tokenizer gives no id for any of the texts. Check that it is the right one.")

    def _tokenized(self, empty: LeftOut) -> Iterator[Tokenized]:
        for chunk, sides in in_parallel(self._with_ids, self.corpus.chunks("Converting"), _THREADS):
            # A tokenizer may drop all of a text's characters, and a parser refuses a record with no id.
            has_ids = np.all([ids.lengths + len(self.layout.template.ids) > 1 for ids in sides], axis=0)
            if not has_ids.all():
                chunk, sides = self._with_ids(empty.without(chunk, has_ids))
            if has_ids.any():
                yield Tokenized(sides, chunk.sides if self.tokenizer else [], chunk.others)

    def _with_ids(self, chunk: Chunk) -> tuple[Chunk, list[Ids]]:
        if self.tokenizer:
            return chunk, [self.tokenizer.bare_ids(side.to_pylist()) for side in chunk.sides]
        sides = [Ids(side.flatten().to_numpy(), np.diff(side.offsets.to_numpy())) for side in chunk.sides]
        return chunk, sides if self.added_end is None else [ids.ended(self.added_end) for ids in sides]

    def _framed(self, group: Any, shared: pa.Table) -> tuple[Framed, np.ndarray]:
        """The records of one of the layout's groups, and the lengths of their sequences."""
        columns = self.layout.columns(group)
        lengths = [
            np.diff(columns[key].offsets.to_numpy()) for key in self.layout.token_keys if key in columns
        ]
        return framed(serialized(table_of(columns), shared=shared)), np.concatenate(lengths)
