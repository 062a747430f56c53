"""Reads one text file, or a parallel pair, many lines at a time."""

import gzip
import itertools
import zlib
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.convert.text.corpus import CHUNK_BYTES, Chunk, Corpus, is_filled
from official_inputs.convert.text.shifts import refuse_shift
from official_inputs.errors import DataError, counted
from official_inputs.files.text import HEAD_BYTES, refuse_other_format

_GZIP_MAGIC = b"\x1f\x8b"
_SAVE_AS_UTF_8 = "Save the file as UTF-8, plain or gzipped."
_NO_LINES = pa.array([], pa.large_string())


def _chunks_of(path: str) -> Iterator[pa.Array]:
    """The lines of a UTF-8 file, plain or gzipped."""
    with open(path, "rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(_GZIP_MAGIC) else stored
        try:
            refuse_other_format(path, file.peek(HEAD_BYTES)[:HEAD_BYTES])
            first = 1
            while chunk := file.read(CHUNK_BYTES) + file.readline():
                yield (lines := _lines_in(chunk, path, first))
                first += len(lines)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None


def lines_of(path: str) -> Iterator[str]:
    return (line for chunk in _chunks_of(path) for line in chunk.to_pylist())


def _lines_in(chunk: bytes, path: str, first: int) -> pa.Array:
    """Only a line feed ends a line. Any other break would put a parallel pair out of step."""

    def place(at: int) -> str:
        return f"{path}, line {first + chunk.count(10, 0, at):,}"

    zero = chunk.find(0)
    try:  # Whichever fault comes first is named.
        text = (chunk if zero < 0 else chunk[:zero]).decode().removesuffix("\n")
    except UnicodeDecodeError as error:
        byte = chunk[error.start]
        raise DataError(
            f"{place(error.start)}: the byte {byte:#04x} is not UTF-8. {_SAVE_AS_UTF_8}"
        ) from None
    if zero >= 0:
        raise DataError(
            f"{place(zero)}: there is a zero byte. Remove it, or if this is UTF-16, save the file as UTF-8."
        )
    if first == 1 and b"\n" not in chunk and b"\r" in chunk.rstrip(b"\r"):
        raise DataError(
            f"{path} has only carriage returns between its lines, and those stay inside a line. "
            "Save it with Unix or Windows line ends."
        )
    lines = pa.array(text.split("\n"), pa.large_string())
    if "\ufeff" in text:  # Files that were joined have the mark further down too.
        lines = pc.if_else(pc.starts_with(lines, "\ufeff"), pc.utf8_slice_codeunits(lines, 1), lines)
    return pc.utf8_rtrim(lines, "\r") if b"\r" in chunk else lines


class LineCorpus(Corpus):
    """The lines of `paths`, side by side."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__()
        self._paths, self.sides = paths, len(paths)

    def _all_chunks(self) -> Iterator[Chunk]:
        """A file that has ended goes on with blank lines."""
        files, waiting = list(map(_chunks_of, self._paths)), [_NO_LINES] * self.sides
        self._lengths, self._ends, self._done = [0] * self.sides, [0] * self.sides, 0
        while True:
            waiting = [lines or next(file, _NO_LINES) for lines, file in zip(waiting, files, strict=True)]
            if not (count := min(filter(None, map(len, waiting)), default=0)):
                return
            for side, lines in enumerate(waiting):
                self._note(side, lines[:count])
            sides = [lines[:count] or pa.array([""] * count, pa.large_string()) for lines in waiting]
            yield Chunk(sides, {}, lambda at, first=self._done + 1: f"line {first + at:,}")  # type: ignore[misc]
            waiting, self._done = [lines[count:] for lines in waiting], self._done + count

    def _note(self, side: int, lines: pa.Array) -> None:
        """Counts a file's lines, and keeps the number of its last one with text."""
        self._lengths[side] += len(lines)
        if is_filled(lines[-1:]).any():
            self._ends[side] = self._lengths[side]
        elif len(filled := is_filled(lines).nonzero()[0]):
            self._ends[side] = self._done + int(filled[-1]) + 1

    def _check_whole(self) -> None:
        # Editors add and drop blank lines at the end, so those don't count.
        self.blank.count, ends_agree = max(self._ends) - self.count, len(set(self._ends)) == 1
        if not ends_agree and len(set(self._lengths)) > 1:
            sizes = (f"{p} has {counted(n, 'line')}" for p, n in zip(self._paths, self._lengths, strict=True))
            raise DataError(
                f"{' and '.join(sizes)}. Each line of one has to translate the same line of the other: "
                "look for where they part."
            )
        if self.blank.count and self.sides > 1:
            pairs = itertools.zip_longest(*map(lines_of, self._paths))
            refuse_shift(self._paths, pairs, ends_agree=ends_agree)
        if not self.count:
            raise DataError(f"There is no line with text in {' and '.join(self._paths)}. Check the path.")
