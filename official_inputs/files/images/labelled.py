"""What a folder or a list says about its images."""

import dataclasses
from typing import NamedTuple


class LabelledImage(NamedTuple):
    name: str  # As the user knows it: within the folder, or as the table has it.
    path: str
    class_name: str


@dataclasses.dataclass
class LabelledSet:
    """The images to convert, and their classes.

    `left_out` has one line for each file or CSV row that can't be used, beginning with its name.
    """

    images: list[LabelledImage] = dataclasses.field(default_factory=list)
    class_names: set[str] = dataclasses.field(default_factory=set)
    left_out: list[str] = dataclasses.field(default_factory=list)
