"""Where the cache folder is, and which of its files are ours: to list them, and to remove them.

The folder may hold anyone's files. So each kind is known by the exact names of docs/formats.md, and where
another program could choose the same name, also by its content.
"""

import contextlib
import fcntl
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from official_inputs.files.finding import INDEX_SUFFIX
from official_inputs.files.storage import absolute

_KEY, _SHORT_KEY, _SUFFIX = "[0-9a-f]{32}", "[0-9a-f]{24}", re.escape(INDEX_SUFFIX)


def home_folder() -> str:
    return absolute(os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "official_inputs"))


def chosen_folder() -> str | None:
    """Returns the cache folder that the environment names, which may be remote."""
    chosen = os.environ.get("OFFICIAL_INPUTS_CACHE")
    return absolute(chosen) if chosen else None


class Entry(NamedTuple):
    """Files that are removed together.

    Attributes:
        source: What they were made of, in words.
        files: In the order of removal. The one that shows whose they are comes last.
    """

    source: str
    files: list[Path]

    def num_bytes(self) -> int:
        """Returns the room that they take, which for a decoded cache grows as it fills."""
        total = 0
        for file in self.files:
            with contextlib.suppress(FileNotFoundError):
                found = file.stat()
                total += min(found.st_size, 512 * found.st_blocks)
        return total

    def remove(self, folder: Path) -> bool:
        """Removes the files, and what that empties below `folder`. Returns False if they are in use."""
        with contextlib.ExitStack() as held:
            try:
                for lock in (file for file in self.files if file.name.split(".")[-1] == "lock"):
                    with contextlib.suppress(FileNotFoundError):
                        fcntl.flock(held.enter_context(lock.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            for file in self.files:
                file.unlink(missing_ok=True)
        # The folder of a whole kind stays, since the user may have made it.
        above = {each for file in self.files for each in file.relative_to(folder).parents[:-2]}
        for each in sorted(above, reverse=True):
            with contextlib.suppress(OSError):
                (folder / each).rmdir()
        return True


def _is_plain(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _files(folder: Path, name: str) -> list[Path]:
    """Returns the files whose name matches, and the hidden ones that killed writers of such have left."""
    pattern = re.compile(rf"(?:{name})|\.(?:{name})\.{_KEY}")
    return sorted(path for path in folder.glob("*") if pattern.fullmatch(path.name) and _is_plain(path))


def _folders(folder: Path, name: str = ".*") -> list[Path]:
    named = (path for path in folder.glob("*") if re.fullmatch(name, path.name))
    return sorted(path for path in named if path.is_dir() and not path.is_symlink())


def _files_below(folder: Path, name: str = ".*") -> Iterator[Path]:
    for below, _, _ in os.walk(folder):
        yield from _files(Path(below), name)


def _json_in(path: Path) -> Any:
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_bytes()) if _is_plain(path) else None
    return None


def _has_keys(found: Any, *keys: str) -> bool:
    return isinstance(found, dict) and found.keys() >= set(keys)


def _indexes(folder: Path) -> Iterator[Entry]:
    for file in _files(folder, rf"{_KEY}(\.same|\.table)?{_SUFFIX}"):
        source = "Seek tables, and other notes on indexed files"
        # `zipfile` raises a dozen kinds for a damaged archive.
        with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:
            source = os.path.dirname(json.loads(archive.read("header.json"))["path"])
        yield Entry(source, [file])


def _columns(folder: Path) -> Iterator[Entry]:
    for file in _files(folder, rf"{_KEY}\.column{_SUFFIX}"):
        yield Entry("Features that were read for splits and balancing", [file])


def _images(folder: Path) -> Iterator[Entry]:
    for file in _files(folder, rf"{_KEY}\.images{_SUFFIX}"):
        source = "Unfinished or damaged"
        with contextlib.suppress(Exception), np.load(file) as archive:
            source = str(archive["source"])
        yield Entry(source, [file])
    for part in _folders(folder / "images", "[0-9a-f]{2}"):
        if copies := _files(part, rf"[0-3]{part.name}[0-9a-f]{{13}}-\d+\.\w+"):
            yield Entry("Images that were encoded anew", copies)


def _converted(folder: Path) -> Iterator[Entry]:
    for entry in _folders(folder / "converted", _SHORT_KEY):
        source, files = "Unfinished or damaged", _files(entry, "lock")
        for copy in _folders(entry, _SHORT_KEY):
            names = r"readers\.lock|\.?data[-_.].+"
            if _has_keys(manifest := _json_in(copy / "manifest.json"), "request", "files", "written"):
                source = os.path.commonpath(manifest["files"] or [copy])
                names = "|".join(map(re.escape, manifest["written"]))
            files += _files(copy, names) + _files(copy, r"manifest\.json")
        if files:
            yield Entry(source, files)


def _decoded(folder: Path) -> Iterator[Entry]:
    for entry in _folders(folder / "decoded"):
        if _has_keys(about := _json_in(entry / "about.json"), "version", "source", "short_side"):
            files = [file for part in _folders(entry) for file in _files_below(part)]
            shrunk = f", at a short side of {about['short_side']}" if about["short_side"] else ""
            yield Entry(f"{about['source']}{shrunk}", [*files, entry / "about.json"])


def _copies(folder: Path) -> Iterator[Entry]:
    import fsspec

    schemes = "|".join(map(re.escape, ["file", "gs", "ram", *fsspec.available_protocols()]))
    for path in (
        path for scheme in _folders(folder, schemes) for path in _files_below(scheme, r"\..+\.json")
    ):
        if _has_keys(note := _json_in(path), "version", "path", "stamp"):
            copy = path.with_name(path.stem[1:])
            files = list(filter(_is_plain, [path.with_suffix(".partial"), path.with_suffix(".lock"), path]))
            is_whole = _is_plain(copy) and [copy.stat().st_size] == note["stamp"][:1]
            yield Entry(os.path.dirname(note["path"]), [copy, *files] if is_whole else files)


def _receipts(folder: Path) -> Iterator[Entry]:
    for file in _files(folder / "outputs", rf"{_KEY}\.json"):
        pair = r'\["([^"\\]|\\.)*", "[0-9a-f]{64}"\]'
        if re.fullmatch(rf"\[{pair}(, {pair})*\]", json.dumps(_json_in(file))):
            yield Entry("What predict, preview and export may replace", [file])


def _inventories(folder: Path) -> Iterator[Entry]:
    for file in _files(folder / "input_records", r"[0-9a-f]{16}\.json\.gz"):
        yield Entry("Which records a Loader has had, to tell later whether some were only added", [file])


KINDS: dict[str, Callable[[Path], Iterable[Entry]]] = {
    "decoded": _decoded,
    "converted": _converted,
    "copies": _copies,
    "images": _images,
    "indexes": _indexes,
    "columns": _columns,
    "receipts": _receipts,
    "inventories": _inventories,
}
