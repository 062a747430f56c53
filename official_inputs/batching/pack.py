"""`Pack`: rows of one length, filled with documents while reading."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from official_inputs.batching.steps import Steps
from official_inputs.errors import as_int, check_bool
from official_inputs.sources import Source
from official_inputs.sources.packed import Packing, packed

_LONGEST = 2**24


@dataclasses.dataclass(frozen=True)
class Pack(Steps):
    """Packs documents into rows of `length` tokens while reading, so one conversion serves any length.

    Rows are planned once, from each document's count of tokens, so every epoch has as many. Each epoch deals
    the documents of equal length anew, and shuffles the rows. Each token comes once an epoch, the steps are
    the same on any number of hosts, and a step's number is the whole state.

    The parser is `language_model`, which then gives positions and segments. A function of your own gets one
    row of its dict. A feature that has a number for each token, such as `loss_mask`, is packed alongside.

    - `global_batch_size` and `num_examples` count rows, and `records_at` names their documents. But the
      argument `num_examples` takes the first so many documents.
    - The weights of a `Mix` count tokens.
    - Outside training the rows are not in the files' order. `remainder="pad"` adds rows with no token.
    - The first start reads every record, to count its tokens. From 8 MiB on, that is kept with the index.
      A damaged record is named then. One that is damaged later, and is skipped, takes its row with it.
    - Each document is read by itself, as for `balanced`. So more than 128 MiB on `gs://` or in compressed
      files needs `local_copy`, `cache=True`, or to be decompressed. A long one is read once for each row.
    - The plan takes about 16 bytes of memory for each document, and joined 28.

    Args:
        length: The tokens of a row. By default it is filled by best fit, and nothing is dropped.
        join: Puts documents end to end, so that only the last row has padding, and any document may be cut.
        cut: Whether a document that is longer than a row goes on in others. Otherwise it is refused. By
            default only conversations are refused, which are records with a `loss_mask`.
    """

    length: int
    _: dataclasses.KW_ONLY
    join: bool = False
    cut: bool | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "length", as_int("length", self.length, minimum=2))
        if self.length > _LONGEST:
            raise ValueError(f"length={self.length} must be at most {_LONGEST:,}.")
        check_bool("join", self.join)
        if self.cut is not None:
            check_bool("cut", self.cut)
        if self.join and self.cut is False:
            raise ValueError("join=True cuts documents wherever a row ends, so it doesn't go with cut=False.")

    def _source_for(self, source: Source, options: Mapping[str, Any]) -> Source:
        return packed(source, Packing(self.length, self.join, self.cut, options.get("text_key")))
