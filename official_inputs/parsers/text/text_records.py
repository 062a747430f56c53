"""The names in the records that `convert text` writes. docs/text.md describes them."""

from typing import NamedTuple

from official_inputs.errors import DataError
from official_inputs.parsers.sample import SampleKeys

VERSION = 1
STAMP_KEY = "text_format"
# Suffixes of a sequence's key. The first two are Flax's and Tensor2Tensor's, and the third is SeqIO's.
POSITION, SEGMENTATION, TEXT = "_position", "_segmentation", "_pretokenized"
MODEL_SUFFIX = ".model"


class Stamp(NamedTuple):
    """The `text_format` feature: which format version and vocabulary made a record, and if it is packed.

    Each record has it, since ids of different vocabularies look alike.
    """

    version: int
    vocabulary: int
    packed: int


def stamp_of(keys: SampleKeys) -> Stamp | None:
    """The stamp of the first records, if `convert text` wrote them."""
    values = next(iter(keys.values(STAMP_KEY)), None)
    if values is None:
        return None
    if values[:1] != [VERSION] or len(values) != len(Stamp._fields):
        raise DataError(
            f"The records have {STAMP_KEY}={values}, and this release reads version {VERSION}. "
            "Upgrade official_inputs, or convert the text again."
        )
    return Stamp(*values)
