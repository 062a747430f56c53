"""What a folder or a list says about its images."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

Value = int | float | str
# Takes a message about input that has two readings, of which the wrong one would train quietly.
OnDoubt = Callable[[str], None]
LABELS = ("one", "several", "none")


class Asked(NamedTuple):
    """The options of `convert images` and `oi.Images` that say how to read a folder or a list."""

    labels: str = "one"
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None


IMAGE_OPTIONS = ("classes", *Asked._fields)


class LabelledImage(NamedTuple):
    name: str  # As the user knows it: within the folder, or as the table has it.
    path: str
    class_names: tuple[str, ...] | None  # None if the set has no labels.
    features: tuple[tuple[str, Value], ...] = ()  # From a list's other columns.
    place: int = 0  # Its rank among a list's rows, or a folder's sorted paths.


class LeftOut(NamedTuple):
    """A file, or a row of a list, that can't be used. The message begins with its name."""

    path: str
    message: str


@dataclasses.dataclass
class LabelledSet:
    images: list[LabelledImage] = dataclasses.field(default_factory=list)
    class_names: set[str] = dataclasses.field(default_factory=set)
    left_out: list[LeftOut] = dataclasses.field(default_factory=list)
    # The classes of each example in `left_out`. A repeated row or a stray note is no example.
    lost: list[tuple[str, ...]] = dataclasses.field(default_factory=list)

    @property
    def is_labelled(self) -> bool:
        return any(image.class_names is not None for image in self.images[:1])
