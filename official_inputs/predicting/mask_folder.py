"""A folder of predicted masks, named after their images."""

import contextlib
import pathlib
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping

from official_inputs.predicting.examples import Example
from official_inputs.predicting.outputs import csv_file

_INDEX, _CLASSES = "masks.csv", "classes.csv"
_LONGEST_STEM = 200  # In bytes. File systems take names of 255.

# Takes an example, and unless that has no result, its PNG file's bytes and any score.
Add = Callable[..., None]


@contextlib.contextmanager
def mask_folder(folder: str, classes: Mapping[int, str], *, within: str, scored: bool) -> Iterator[Add]:
    """Yields a function that adds a mask to the local `folder`. Names lose the beginning `within`."""
    taken = {_INDEX, _CLASSES}

    def add(example: Example, png: bytes | None = None, *score: float) -> None:
        name = "" if png is None else _free_name(_stem(example, within), taken)
        add_row([example.name, name, *score])
        if name:
            path = pathlib.Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png or b"")

    with csv_file(posixpath.join(folder, _CLASSES), ["value", "name"]) as add_row:
        for row in classes.items():
            add_row(row)
    with csv_file(posixpath.join(folder, _INDEX), ["file", "mask", *["mean_iou"] * scored]) as add_row:
        yield add


def _stem(example: Example, within: str) -> str:
    """The name without its extension, as a path that stays inside the folder, whatever a record holds."""
    if example.place and example.name == "{}, record {}".format(*example.place):
        return f"{posixpath.basename(example.place[0])}-{example.place[1]}"
    name = posixpath.splitext(posixpath.normpath(example.name).removeprefix(within))[0]
    parts = (part for part in re.split(r"[/\\]", name) if part.strip("."))
    return "/".join(map(_safe, parts)) or str(example.number)


def _safe(part: str) -> str:
    shortened = part.encode(errors="replace")[:_LONGEST_STEM].decode(errors="ignore")
    # A folder must not get the name of a file.
    return re.sub(r"[\x00-\x1f:]|\.(?=(png|csv)$)", "_", shortened, flags=re.IGNORECASE)


def _free_name(stem: str, taken: set[str]) -> str:
    name, copy = f"{stem}.png", 1
    while name.casefold() in taken:  # Some file systems ignore case.
        copy += 1
        name = f"{stem}-{copy}.png"
    taken.add(name.casefold())
    return name
