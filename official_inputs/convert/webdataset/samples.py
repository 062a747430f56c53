"""Finds tar shards and reads their samples: neighbouring files whose names agree up to the first dot."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from official_inputs.errors import DataError, warn
from official_inputs.files.access import open_file
from official_inputs.files.finding import find_files
from official_inputs.files.images import folders
from official_inputs.files.text import HEAD_BYTES, refuse_other_format
from official_inputs.terminal import quoted

_IS_SHARD = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# Hidden files, macOS's leavings, and the shard's own notes, such as __index__.
_NO_SAMPLE = re.compile(r"(^|/)(\.[^./]|__MACOSX/)|^__[^/]*__($|/)")


class Sample(NamedTuple):
    """`fields` has each file's content by the rest of its name, such as "jpg" or "seg.png"."""

    shard: str
    key: str
    fields: dict[str, bytes]

    @property
    def name(self) -> str:
        return f"{self.shard}: {self.key}"

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.fields.values()))


def find_shards(patterns: Sequence[str]) -> list[str]:
    """The tar files that paths, folders and patterns name. Other files among them are passed over."""
    names = [name for pattern in patterns for name in _expanded(pattern)]
    names = [path for name in names for path in (_in_folder(name) if os.path.isdir(name) else [name])]
    paths = find_files(names, any_format=True, to_copy=True)
    paths = list(filter(_IS_SHARD.search, paths)) or paths
    files, parents = (dict.fromkeys(path.split("/")[part] for path in paths) for part in (-1, -2))
    if splits := folders.splits_among(files) or folders.splits_among(parents):
        warn(
            f"{splits[0]} and {splits[-1]} seem to be of different splits, and are converted as one. To keep "
            "validation out of training, narrow --input."
        )
    return paths


def _in_folder(folder: str) -> list[str]:
    paths = list(filter(_IS_SHARD.search, folders.files_below(folder)))
    if not paths:
        raise DataError(f"{folder} holds no .tar file. Check --input.")
    if splits := folders.splits_among(os.path.relpath(path, folder) for path in paths):
        example = quoted(os.path.join(folder, re.sub(r"\d+", "*", splits[0])))
        raise DataError(
            f"{folder} holds several splits, such as {splits[0]} and {splits[-1]}. Convert each by itself, "
            f"as in --input={example}"
        )
    return paths


def _expanded(pattern: str) -> Iterator[str]:
    """The names that `{000..012}` and `{a,b}` stand for."""
    if not (found := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, words = found.groups()
    for part in words.split(",") if words else _counted_up(*sorted((first, last), key=int)):
        yield from _expanded(pattern[: found.start()] + part + pattern[found.end() :])


def _counted_up(first: str, last: str) -> list[str]:
    return [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]


def samples_of(
    shard: str,
    is_wanted: Callable[[str], bool] = lambda _: True,
    on_stray: Callable[[str], None] = lambda _: None,
) -> Iterator[Sample]:
    """The shard's samples. A field that is not wanted is not read, and is empty.

    `on_stray` gets a line for each file that can be no sample's.
    """
    sample = None
    with _opened(shard) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # Or it would keep every header.
            name = member.name.removeprefix("./")
            if member.isdir() or _NO_SAMPLE.search(name):
                continue
            folder, slash, own = name.rpartition("/")
            stem, _, field = own.partition(".")
            if not member.isreg():
                on_stray(f"{shard}: {name}: it is a link. Pack with tar -h --hard-dereference")
                continue
            if not field:
                on_stray(f"{shard}: {name}: it has no extension")
                continue
            if sample is None or sample.key != folder + slash + stem:
                yield from [sample] if sample else []
                sample = Sample(shard, folder + slash + stem, {})
            if (field := field.lower()) in sample.fields:
                raise DataError(f"{shard} has {name} twice in a row. Give each sample a name of its own.")
            sample.fields[field] = archive.extractfile(member).read() if is_wanted(field) else b""  # type: ignore[union-attr]
    yield from [sample] if sample else []


def _strict_header() -> type[tarfile.TarInfo]:
    """A header that fails where it is damaged or missing. `tarfile` would take that for the archive's end."""
    has_ended = False

    class Header(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            nonlocal has_ended
            try:
                member = super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                has_ended |= kind == "EOFHeaderError"
                if has_ended and kind != "InvalidHeaderError":
                    raise
                cause = "a bad header" if kind == "InvalidHeaderError" else "no end mark"
                raise tarfile.ReadError(f"{cause} at byte {archive.offset:,}") from None
            has_ended = False
            return member

    return Header


@contextlib.contextmanager
def _opened(shard: str) -> Iterator[tarfile.TarFile]:
    with open_file(shard) as stored:
        head = stored.read(HEAD_BYTES)
        stored.seek(0)
        opener = next((opener for start, opener in _OPENERS.items() if head.startswith(start)), None)
        if b"ustar" not in head[257:262] and not opener:
            refuse_other_format(shard, head)
            if not _IS_SHARD.search(shard):
                raise DataError(f"{shard} is not a tar file. Check --input.")
        try:
            # Past zeros it reads on, since shards may have been joined with `cat`.
            file = opener(stored) if opener else stored
            with tarfile.TarFile(
                fileobj=file, tarinfo=_strict_header(), ignore_zeros=True, encoding="utf-8"
            ) as archive:
                yield archive
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            raise DataError(
                f"{shard} is damaged, cut short or no tar file ({error}). Copy it again."
            ) from None
