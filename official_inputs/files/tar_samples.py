"""A tar file's samples: neighbouring files whose names agree up to the first dot. Any damage is refused."""

import bz2
import contextlib
import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from official_inputs import limits
from official_inputs.files.access import open_file
from official_inputs.files.text import HEAD_BYTES, refuse_other_format
from official_inputs.problems import Problem, Refusal, Report

TAR_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
IF_TOO_LARGE = "Split it, or pack the shard without it."
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# Hidden files, macOS's leavings, and the shard's own notes, such as __index__.
_NO_SAMPLE = re.compile(r"(^|/)(\.[^./]|__MACOSX/)|^__[^/]*__($|/)")


class Sample(NamedTuple):
    """`fields` has each file's content by the rest of its name, such as "seg.png", or None for a link."""

    shard: str
    key: str
    fields: dict[str, bytes | None]

    @property
    def place(self) -> str:
        return f"{self.shard}: {self.key}"


def samples_of(
    shard: str, report: Report, is_wanted: Callable[[str], bool] = lambda _: True
) -> Iterator[Sample]:
    """The shard's samples. A field that is not wanted is not read, and is empty."""
    sample, size = None, 0
    with _opened(shard) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # Or it would keep every header.
            name = member.name.removeprefix("./")
            if member.isdir() or _NO_SAMPLE.search(name):
                continue
            folder, slash, own = name.rpartition("/")
            stem, _, field = own.partition(".")
            if not field:
                report.pass_over(Problem(f"{shard}: {name}", "it has no extension"))
                continue
            if sample is None or sample.key != folder + slash + stem:
                if sample:
                    yield sample
                sample, size = Sample(shard, folder + slash + stem, {}), 0
            if (field := field.lower()) in sample.fields:
                raise Refusal(shard, f"it has {name} twice in a row", "Give each sample a name of its own.")
            limits.MEMBER.check(size := size + member.size, sample.place, IF_TOO_LARGE)
            if not member.isreg():
                sample.fields[field] = None
            else:
                sample.fields[field] = archive.extractfile(member).read() if is_wanted(field) else b""  # type: ignore[union-attr]
    if sample:
        yield sample


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


def _strict_header() -> type[tarfile.TarInfo]:
    """A header that fails where it is damaged or missing. `tarfile` would take that for the archive's end."""
    has_ended = False

    class StrictTarInfo(tarfile.TarInfo):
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

    return StrictTarInfo


@contextlib.contextmanager
def _opened(shard: str) -> Iterator[tarfile.TarFile]:
    with open_file(shard) as stored:
        head = stored.read(HEAD_BYTES)
        stored.seek(0)
        opener = next((opener for start, opener in _OPENERS.items() if head.startswith(start)), None)
        if not is_tar(head) and not opener:
            refuse_other_format(shard, head)
            if not TAR_NAME.search(shard):
                raise Refusal("", f"{shard} is not a tar file", "Check the path.")
        try:
            # Past zeros it reads on, since shards may have been joined with `cat`.
            file = opener(stored) if opener else stored
            with tarfile.TarFile(
                fileobj=file, tarinfo=_strict_header(), ignore_zeros=True, encoding="utf-8"
            ) as archive:
                yield archive
        except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            cause = f"{shard} is damaged, cut short or no tar file ({error})"
            raise Refusal("", cause, "Copy it again.") from None
