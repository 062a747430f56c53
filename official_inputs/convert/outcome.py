"""Keeps count of what became of the images that a converter was given."""

import dataclasses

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

    @property
    def first_left_out(self) -> str:
        """A sentence for the end of an error."""
        return f" The first: {self.left_out[0]}" if self.left_out else ""
