"""Finds the column that holds a table's images, and the one that holds their classes."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator

import pyarrow as pa

from official_inputs.convert.typed.files import TypedFiles
from official_inputs.convert.typed.image_rows import ImageCell
from official_inputs.convert.typed.leaves import Leaf
from official_inputs.errors import DataError, suggestion
from official_inputs.files.images import pictures
from official_inputs.files.images.spellings import looks_like_image
from official_inputs.terminal import quoted

# The first is what Hugging Face's metadata.jsonl calls an image's path.
_USUAL_IMAGES = ("file_name", "image", "img", "image_path")
_USUAL_LABELS = ("label", "labels", "class")
_LOOKED_AT = 20


def leaves_of_image(files: TypedFiles, column: str) -> list[str]:
    """Hugging Face stores an image as a struct of `bytes` and `path`. Others store either alone."""
    found = [name for name in (column, f"{column}/bytes", f"{column}/path") if files.has(name)]
    if not found:
        raise DataError(
            f"The input has no column of images named {column!r}. {suggestion(column, _outer(files))}"
        )
    return found


def image_cells(leaves: list[Leaf]) -> Iterator[ImageCell]:
    for leaf in leaves:
        if leaf.non_text:
            raise DataError(
                f"{leaf.rows.path}: {leaf.name} holds {leaf.non_text}, and not one "
                "image for each row. Name another column with --image, or none with --image=''"
            )
    folder = os.path.dirname(leaves[0].rows.path)
    for values in zip(*(leaf.values.to_pylist() for leaf in leaves), strict=True):
        encoded = next((each for each in values if isinstance(each, bytes)), None)
        name = next((each for each in values if isinstance(each, str)), "")
        path = os.path.join(folder, name)
        if encoded is None and "\\" in name and not os.path.exists(path):  # As Windows writes it.
            path = os.path.join(folder, name.replace("\\", "/"))
        yield ImageCell(encoded, name, path)


def found_image(files: TypedFiles, flagged: Collection[str]) -> str | None:
    """The column of images, if the metadata names one, or the first rows show it. It is none of `flagged`."""
    with contextlib.closing(files.chunks(files.names_in_all, "")) as chunks:  # type: ignore[type-var]
        first = next(chunks)
    found = [name for name in _outer(files) if name not in flagged and _holds_images(files, name, first)]
    chosen = next((name for name in _USUAL_IMAGES if name in found), next(iter(found), None))
    if found[1:]:
        others = ", ".join(name for name in found if name != chosen)
        files.notes[f"Taking {chosen} for the image, and storing as it is: {others}. --image chooses."] = None
    return chosen


def found_label(files: TypedFiles, flagged: Collection[str]) -> list[str]:
    """The column of an image's classes, if there is one."""
    names = [name for name in files.names if "/" not in name and name not in flagged]
    named = [name for name in names if files.described(name).get("names")]
    usual = [name for name in names if name.lower() in _USUAL_LABELS]
    found = [name for name in usual if name in named] or named or usual
    if found[1:]:
        raise ValueError(
            f"{' and '.join(found)} could each be the images' label. Choose one, as in "
            f"--label={quoted(found[0])}"
        )
    if not found:
        files.notes["The images have no labels. If a column holds them, name it with --label."] = None
    return found


def _outer(files: TypedFiles) -> list[str]:
    return list(dict.fromkeys(re.sub("/(bytes|path)$", "", name) for name in files.names))


def _holds_images(files: TypedFiles, column: str, first: dict[str, Leaf]) -> bool:
    leaves = [first[name] for name in leaves_of_image(files, column) if name in first]
    if not leaves or any(leaf.non_text for leaf in leaves):
        return False
    if (declared := files.described(column).get("_type", "Value")) != "Value":
        return declared == "Image"
    # Any table may mention an image's file, so a plain path counts only under a usual name.
    takes_paths = column in _USUAL_IMAGES or len(leaves) > 1
    if not takes_paths and leaves[0].values.type in (pa.string(), pa.large_string()):
        return False
    heads = [Leaf(each.name, each.rows, each.values[:_LOOKED_AT]) for each in leaves]
    return any(
        _is_image(cell, is_declared=column == "file_name" or len(leaves) > 1) for cell in image_cells(heads)
    )


def _is_image(cell: ImageCell, *, is_declared: bool) -> bool:
    if cell.encoded is None:
        return looks_like_image(cell.name) and (is_declared or os.path.isfile(cell.path))
    with contextlib.suppress(ValueError):
        return bool(pictures.opened(cell.encoded))
    return False
