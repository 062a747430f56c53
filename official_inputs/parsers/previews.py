"""How a parser tells `official-inputs preview` to show its examples."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from official_inputs.parsers.vision.marks import Mark, marks_of, segments_of
from official_inputs.parsing.parser import Parser, built_in_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Preview:
    """A built-in parser declares one. The defaults guess from the tensors alone.

    The functions get one example, or its labels, as NumPy arrays.

    Attributes:
        image: From an example to its image, with values from 0 to 255 and the channels last.
        marks: From the labels and the image's size to the objects to draw.
        segments: From the labels and the image's size to a label for each pixel, or None.
        texts: From an example to the text that its tokens stand for, by key.
        labels_objects: Whether the labels are the classes of objects, or of whole images.
        label_offset: What the parser adds to the stored labels.
    """

    image: Callable[[Any], np.ndarray] | None = None
    marks: Callable[[Mapping[str, Any], tuple[int, ...]], list[Mark]] = marks_of
    segments: Callable[[Mapping[str, Any], tuple[int, ...]], np.ndarray | None] = segments_of
    texts: Callable[[Any], dict[str, str]] = lambda example: {}
    labels_objects: bool | None = None
    label_offset: int = 0


def preview_of(parser: Parser) -> Preview:
    first = built_in_of(parser)
    return first.preview if first and first.preview else Preview()
