"""What `oi.Images` learns from a file when it first meets it. Worker processes run it, with no TensorFlow."""

import dataclasses
import hashlib

from official_inputs.errors import StorageError
from official_inputs.files.examples import record_of
from official_inputs.files.images import depths, pictures
from official_inputs.files.images.image_features import IMAGE_KEY
from official_inputs.files.images.image_records import Converted
from official_inputs.files.images.labelled import LabelledImage


@dataclasses.dataclass
class Look(Converted):
    """`record` holds only the image, and so ends with its `num_bytes`. `left_out` has the bare cause."""

    format: str = ""
    size: tuple[int, int] = (0, 0)
    num_bytes: int = 0
    original_digest: str = ""  # Only of a file that was encoded anew.

    @property
    def encoded(self) -> bytes:
        return (self.record or b"")[-self.num_bytes :]


def look_at(image: LabelledImage, may_keep: bool) -> Look:
    """Raises a `StorageError` if the file's bytes don't arrive, which is no reason to leave it out."""
    try:
        original = pictures.read_file(image.path)
        picture = pictures.opened(original)
        stored = pictures.for_tensorflow(original, picture, upright=True, may_keep=may_keep)
        dark_bits = depths.dark_bits(original, picture)
    except StorageError:
        raise
    except ValueError as error:
        return Look(left_out=[str(error)])
    is_original = stored.encoded is original
    return Look(
        record_of({IMAGE_KEY: stored.encoded}),
        is_original=is_original,
        dark_bits=dark_bits,
        format=stored.format,
        size=stored.size,
        num_bytes=len(stored.encoded),
        original_digest="" if is_original else hashlib.sha256(original).hexdigest()[:16],
    )
