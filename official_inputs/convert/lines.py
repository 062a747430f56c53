"""Reads one text file, or a parallel pair, line by line."""

import dataclasses
import gzip
import itertools
import zlib
from collections.abc import Iterator, Sequence

from official_inputs.convert.shifts import refuse_shift
from official_inputs.errors import DataError, counted
from official_inputs.files.text import HEAD_BYTES, refuse_other_format

_GZIP_MAGIC = b"\x1f\x8b"
_SAVE_AS_UTF_8 = "Save the file as UTF-8, plain or gzipped."


def lines_of(path: str) -> Iterator[str]:
    """The lines of a UTF-8 file, plain or gzipped.

    Only a line feed ends a line. Any other break would put a parallel pair out of step.
    """
    with open(path, "rb") as stored:
        file = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(_GZIP_MAGIC) else stored
        try:
            refuse_other_format(path, file.peek(HEAD_BYTES)[:HEAD_BYTES])
            for number, raw in enumerate(file, 1):
                try:
                    line = raw.decode("utf-8-sig")
                except UnicodeDecodeError as error:
                    byte = error.object[error.start]
                    raise DataError(
                        f"{path}, line {number:,}: the byte {byte:#04x} is not UTF-8. {_SAVE_AS_UTF_8}"
                    ) from None
                if "\0" in line:
                    raise DataError(
                        f"{path}, line {number:,}: there is a zero byte. Remove it, or if this is UTF-16, "
                        "save the file as UTF-8."
                    )
                line = line.rstrip("\r\n")
                if number == 1 and "\r" in line and not raw.endswith(b"\n"):
                    raise DataError(
                        f"{path} has only carriage returns between its lines, and those stay inside a line. "
                        "Save it with Unix or Windows line ends."
                    )
                yield line
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None


@dataclasses.dataclass
class _Tally:
    lines: int = 0
    last_with_text: int = 0


class Corpus:
    """The lines of `paths`, side by side. Making it reads them once, so that a fault is found early.

    Attributes:
        count: How many examples there are.
        characters: How many characters those have in all.
        blank: How many lines are left out for being blank in some file, not counting those at the end.
        first_blank: Where the first of those is, such as "line 7".
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.count, self.characters, self.first_blank = 0, 0, ""
        tallies = [_Tally() for _ in paths]
        for number, lines in enumerate(self._all_lines(), 1):
            for tally, line in zip(tallies, lines, strict=True):
                tally.lines += line is not None
                tally.last_with_text = number if has_text(line) else tally.last_with_text
            if all(map(has_text, lines)):
                self.count += 1
                self.characters += sum(map(len, lines))
            else:
                self.first_blank = self.first_blank or f"line {number:,}"
        ends = {tally.last_with_text for tally in tallies}
        self.blank = max(ends) - self.count
        # Editors add and drop blank lines at the end.
        if len(ends) > 1 and len({tally.lines for tally in tallies}) > 1:
            sizes = (f"{path} has {counted(t.lines, 'line')}" for path, t in zip(paths, tallies, strict=True))
            raise DataError(
                f"{' and '.join(sizes)}. Each line of one has to translate the same line of the other: "
                "look for where they part."
            )
        if self.first_blank and paths[1:]:
            refuse_shift(paths, self._all_lines(), ends_agree=len(ends) == 1)
        if not self.count:
            raise DataError(f"There is no line with text in {' and '.join(paths)}. Check the path.")

    def _all_lines(self) -> Iterator[tuple[str, ...]]:
        return itertools.zip_longest(*map(lines_of, self._paths))

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return (lines for lines in self._all_lines() if all(map(has_text, lines)))


def has_text(line: str | None) -> bool:
    return bool(line and not line.isspace())
