"""Keeps count of what became of the images that a converter was given."""

import dataclasses
import glob
import itertools
import posixpath

from google.protobuf.message import DecodeError

from official_inputs.convert.shards import Output, records_in
from official_inputs.errors import DataError, StorageError, counted
from official_inputs.files.folders import Folders
from official_inputs.files.images.image_records import Converted


@dataclasses.dataclass
class Outcome:
    """What became of the images so far.

    Attributes:
        images: How many got a record.
        encoded_anew: How many of those did not keep their bytes.
        objects: How many objects those hold.
        left_out: A line for each thing that could not be used.
        dark_bits: By name, for each 16-bit image that looks dark, how many bits it uses.
    """

    images: int = 0
    encoded_anew: int = 0
    objects: int = 0
    left_out: list[str] = dataclasses.field(default_factory=list)
    dark_bits: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, name: str, result: Converted) -> None:
        self.left_out += result.left_out
        if result.dark_bits:
            self.dark_bits[name] = result.dark_bits
        if result.record:
            self.images += 1
            self.encoded_anew += not result.is_original
            self.objects += result.objects

    def refuse_great_loss(self, output: Output, lost: int) -> None:
        """Raises if more images and objects were `lost` than kept, and the set to be replaced has more."""
        kept = self.images + self.objects
        if lost > kept and _holds_more(output.prefix, kept, with_objects=bool(self.objects)):
            raise DataError(
                f"Most of the input can't be used: {lost:,} left out, and {counted(self.images, 'record')} "
                f"made. So the larger set at {output.prefix} stays. Mend the input, choose another --output, "
                f"or delete that set.{self.first_left_out}"
            )

    @property
    def first_left_out(self) -> str:
        """A sentence for the end of an error."""
        return f" The first: {self.left_out[0]}" if self.left_out else ""


def _holds_more(prefix: str, count: int, *, with_objects: bool) -> bool:
    """Whether the shards at `prefix` have more than `count` sound records and objects."""
    import tensorflow as tf

    folder, name = posixpath.split(prefix)
    shards = Folders().walk(folder, [glob.escape(name) + "-?????-of-?????.tfrecord"])
    try:
        for record in itertools.chain.from_iterable(map(records_in, shards)):
            count -= 1
            if with_objects:
                features = tf.train.Example.FromString(record).features.feature
                count -= len(features["image/object/class/label"].int64_list.value)
            if count < 0:
                return True
    except StorageError:
        raise
    except (DataError, DecodeError):
        pass
    return False
