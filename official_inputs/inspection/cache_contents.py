"""Lists and clears the cache folder, and says in words what it found and did."""

import collections
import pathlib
from collections.abc import Iterable, Iterator

import tqdm

from official_inputs.errors import StorageError, warn
from official_inputs.files.cache_folder import KINDS, chosen_folder, home_folder
from official_inputs.files.storage import absolute, is_remote
from official_inputs.inspection.text_tables import aligned
from official_inputs.terminal import printable


def folder_to_inspect(given: str | None) -> pathlib.Path:
    """Returns the `given` folder, which has to be local, or else this machine's cache folder."""
    if given is not None:
        if is_remote(folder := absolute(given)) or not given or not pathlib.Path(folder).is_dir():
            raise ValueError(f"{given} is no folder on this machine. Check the path.")
    elif is_remote(folder := chosen_folder() or home_folder()):
        warn(f"The indexes in {folder} are left out, since other machines may share them.")
        folder = home_folder()
    return pathlib.Path(folder)


def listing(folder: pathlib.Path) -> list[str]:
    """Returns a line for each kind, and below it one for each source, the largest first."""
    rows, total = [], 0
    for kind, entries_in in KINDS.items():
        sizes = collections.Counter[str]()
        for entry in entries_in(folder):
            sizes[entry.source] += entry.num_bytes()
        if sizes:
            rows.append([kind, _in_words(sizes.total()), ""])
            rows += [["", _in_words(size), printable(source)] for source, size in sizes.most_common()]
            total += sizes.total()
    if not rows:
        return [f"Nothing is kept in {folder}"]
    return [f"{_in_words(total)} is kept in {folder}", "", *aligned(rows)]


def clear(folder: pathlib.Path, kinds: Iterable[str]) -> Iterator[str]:
    """Removes the entries of these kinds, and yields a line for each kind. Raises at the end if any stay."""
    problems = []
    for kind in kinds:
        removed = 0
        for entry in list(KINDS[kind](folder)):
            size = entry.num_bytes()
            try:
                if entry.remove(folder):
                    removed += size
                else:
                    problems.append(f"{entry.source} is in use. Clear {kind} again when that run has ended.")
            except OSError as error:
                problems.append(f"{error.filename} can't be removed: {error.strerror}.")
        yield f"Cleared {kind}: {_in_words(removed)}"
    if problems:
        others = f" {len(problems) - 1:,} more stay too." if problems[1:] else ""
        raise StorageError(problems[0] + others)


def _in_words(num_bytes: int) -> str:
    return tqdm.tqdm.format_sizeof(num_bytes, "B") if num_bytes >= 1000 else f"{num_bytes}B"
