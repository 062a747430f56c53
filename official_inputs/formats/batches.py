"""The columns that formats and steps agree on. Their names have brackets, and none is written as it is."""

import os
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.problems import Refusal

PLACE = "<place>"  # Where a row came from. `places` and `named_places` make it.
IMAGE = "<image>"  # An image file: `IMAGE_TYPE`.
MASK = "<mask>"  # An image file whose pixels stand for classes: `IMAGE_TYPE`.
LABEL = "<label>"  # Classes that no column of the input holds as they are, such as folders' names.
OBJECTS = "<objects>"  # The annotated objects of each image.
SIZE = "<size>"  # The width and the height at which an image was annotated: `SIZE_TYPE`.
RECORD = "<record>"  # A serialized record, which is written as it is.
TEXTS = ("<text>", "<translation>")  # The lines of a file, and of one that goes with it.
RESERVED = frozenset([PLACE, IMAGE, MASK, LABEL, OBJECTS, SIZE, RECORD, *TEXTS])
# Where Hugging Face's tokenizers have padded a column of ids, another says so.
ID_MASKS = {"input_ids": "attention_mask"}

# It has a `path` or its `bytes`. The `name` is the one that the user knows. Names need not be UTF-8.
IMAGE_TYPE = pa.struct([("name", pa.binary()), ("path", pa.binary()), ("bytes", pa.large_binary())])
SIZE_TYPE = pa.struct([("width", pa.int64()), ("height", pa.int64())])


def places(where: str, numbers: np.ndarray) -> pa.Array:
    """The `PLACE` of rows of one file, as for `where="train.csv, row"`."""
    one = pa.DictionaryArray.from_arrays(np.zeros(len(numbers), np.int32), pa.array([os.fsencode(where)]))
    return pa.StructArray.from_arrays([one, pa.array(numbers, pa.int64())], ["where", "number"])


def named_places(names: Sequence[str]) -> pa.Array:
    """The `PLACE` of rows that each have a name, as images do."""
    texts = pa.array(map(os.fsencode, names), pa.binary(), size=len(names))
    each = pa.DictionaryArray.from_arrays(np.arange(len(names), dtype=np.int32), texts)
    return pa.StructArray.from_arrays([each, pa.nulls(len(names), pa.int64())], ["where", "number"])


def place_of(batch: pa.RecordBatch, row: int) -> str:
    where, number = batch[PLACE][int(row)].as_py().values()
    return os.fsdecode(where) if number is None else f"{os.fsdecode(where)} {number:,}"


def image_files(names: Sequence[str], paths: Sequence[str]) -> pa.Array:
    """A column of `IMAGE_TYPE` for files on disk."""
    texts = [pa.array(map(os.fsencode, each), pa.binary(), size=len(each)) for each in (names, paths)]
    return pa.StructArray.from_arrays(
        [*texts, pa.nulls(len(names), pa.large_binary())], fields=list(IMAGE_TYPE)
    )


def is_filled(texts: pa.Array) -> np.ndarray:
    """Which texts have more than spaces."""
    # Trimming stops at the first letter, while `utf8_is_space` reads them all.
    return pc.binary_length(pc.utf8_ltrim_whitespace(texts)).to_numpy() > 0


def changed(batch: pa.RecordBatch, used: Iterable[str], added: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """`batch` without the `used` columns, and with the `added` ones."""
    kept = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name in used:
        kept.pop(name, None)
    if twice := kept.keys() & added.keys():
        raise Refusal(place_of(batch, 0), f"two features would be named {min(twice)!r}", "Rename the column.")
    return pa.record_batch(kept | dict(added))
