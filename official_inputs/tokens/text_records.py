"""The names in the records that the text converters write. docs/formats.md describes them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from official_inputs.errors import DataError
from official_inputs.tokens.tokenizer import Tokenizer

# Pairs and labelled texts are short, so raw ids would gain them nothing. They keep the version before.
VERSION, VERSION_OF_LISTS = 3, 2
STAMP_KEYS = STAMP_KEY, SPECIAL_IDS_KEY = "text_format", "text_special_ids"
SEQUENCE_KEYS = ("inputs", "targets")
# Suffixes of a sequence's key. The first two are Flax's and Tensor2Tensor's, and the third is SeqIO's.
POSITION, SEGMENTATION, TEXT = "_position", "_segmentation", "_pretokenized"
LENGTHS = "_lengths"  # Of the examples in a packed row.
# Tensor2Tensor's, ours, TensorFlow Datasets' and Hugging Face's.
LANGUAGE_MODEL_KEYS = ("targets", "inputs", "text", "input_ids")
LOSS_MASK, LABELS, NO_LABEL = "loss_mask", "labels", -100
ROW_LENGTH = "text_row_length"  # Only in the rows that `Pack` makes while reading.
# A classifier's features. The first two are Model Garden's.
WORD_IDS, TYPE_IDS, SPANS = "input_ids", "segment_ids", "input_spans"
LABEL, LABEL_TEXT = "label", "label_text"
CLASSIFIER_TEXTS = ("text", "text_pair")
# The checksum of ids that came without their tokenizer, and the stored id of a token that there is not.
NO_TOKENIZER, NO_ID = 0, -1
# Padding's and the end's, in the models that we train, and in Tensor2Tensor's and T5's.
USUAL_IDS = 0, 1


def raw_type_in(name: str) -> str | None:
    """The type of the numbers that a feature such as `inputs:uint16` holds as bytes."""
    _, colon, kind = name.rpartition(":")
    return kind if colon and kind in ("uint8", "uint16", "int32", "float32") else None


def default_of(key: str) -> int:
    """For the tokens of a record that lacks this feature. Plain text among conversations counts whole."""
    return {LOSS_MASK: 1, LABELS: NO_LABEL}.get(key, 0)


def is_packed(names: Iterable[str]) -> bool:
    return any(name.partition(":")[0].endswith((SEGMENTATION, LENGTHS)) for name in names)


class Stamp(NamedTuple):
    """Which tokenizer made a record, and if it is packed. Each has it, since all ids look alike.

    Records of version 1, which is only read, have no `special_ids`.
    """

    tokenizer: int
    packed: bool
    special_ids: tuple[int, int] | None  # Padding's and the end's.

    def features(self, version: int = VERSION) -> dict[str, list[int]]:
        special = {SPECIAL_IDS_KEY: list(self.special_ids)} if self.special_ids else {}
        return {STAMP_KEY: [version if special else 1, self.tokenizer, int(self.packed)], **special}


def stamp_for(tokenizer: Tokenizer | None, pad_id: int | None, end_id: int | None, *, packed: bool) -> Stamp:
    special_ids = NO_ID if pad_id is None else pad_id, NO_ID if end_id is None else end_id
    return Stamp(tokenizer.checksum if tokenizer else NO_TOKENIZER, packed, special_ids)


def stamp_of(values_of: Callable[[str], list[list[int]]]) -> Stamp | None:
    """The stamp of the first records, if a text converter wrote them. `values_of` gives a key's values."""
    values = next(iter(values_of(STAMP_KEY)), None)
    if values is None:
        return None
    special = next(iter(values_of(SPECIAL_IDS_KEY)), [])
    if len(values) != 3 or not (
        values[0] == 1 or (values[0] in (VERSION_OF_LISTS, VERSION) and len(special) == 2)
    ):
        raise DataError(
            f"The records have {STAMP_KEY}={values}, and this release reads versions up to {VERSION}. "
            "Upgrade official_inputs, or convert the text again."
        )
    return Stamp(values[1], bool(values[2]), (special[0], special[1]) if values[0] > 1 else None)
