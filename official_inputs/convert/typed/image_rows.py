"""One row with an image, as a record. Worker processes import this, so it must load no TensorFlow."""

import dataclasses
import os
from typing import NamedTuple

from official_inputs.convert.shrinking import Shrinking
from official_inputs.errors import StorageError
from official_inputs.files.access import is_file
from official_inputs.files.examples import record_of
from official_inputs.files.images import pictures
from official_inputs.files.images.image_features import image_features, label_features
from official_inputs.files.images.image_records import Converted


class ImageCell(NamedTuple):
    """One row's image: its bytes, or else the path of its file. `name` is what the row calls it."""

    encoded: bytes | None
    name: str
    path: str


class ImageRow(NamedTuple):
    place: str
    image: ImageCell
    labels: list[int] | None
    class_names: list[str] | None
    others: bytes  # The other columns, as a record.

    @property
    def name(self) -> str:
        return self.place

    @property
    def nbytes(self) -> int:
        is_there = self.image.encoded is None and os.path.isfile(self.image.path)
        return len(self.others) + (
            os.path.getsize(self.image.path) if is_there else len(self.image.encoded or b"")
        )


@dataclasses.dataclass
class _Converted(Converted):
    place: str = ""
    is_labelled: bool = False


def converted_row(shrinking: Shrinking, bits: int | None, row: ImageRow, may_keep: bool) -> _Converted:
    image = row.image
    try:
        if image.encoded is None and not image.name:
            raise ValueError("it has no image")
        if image.encoded is None and not is_file(image.path):
            raise ValueError(f"there is no file {image.path}")
        original = pictures.read_file(image.path) if image.encoded is None else image.encoded
        stored, found = shrinking.stored(original, bits, may_keep=may_keep)
    except StorageError:
        raise
    except ValueError as error:
        return _Converted(left_out=[f"{row.place}{f' ({image.name[:200]})' * bool(image.name)}: {error}"])
    example = image_features(stored, image.name)
    if row.labels is not None:
        example |= label_features(row.labels, row.class_names)
    return _Converted(
        # Two serialized examples, joined, are one with the features of both.
        record_of(example) + row.others,
        is_original=found.is_original,
        dark_bits=found.dark_bits,
        place=row.place,
        is_labelled=row.labels is not None,
    )
