"""Reads one text file, or a parallel pair, line by line."""

import dataclasses
import gzip
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence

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
    with_text: int = 0
    last_with_text: int = 0
    first_lone_blank: int = 0  # The first line that is blank here and not in the other file.


class Corpus:
    """The lines of `paths`, side by side. Making it reads them once, so that a fault is found early.

    Attributes:
        count: How many examples there are.
        characters: How many characters those have in all.
        blank: How many lines are left out for being blank in some file, not counting those at the end.
        first_blank: The number of the first of those.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self.count = self.characters = self.first_blank = 0
        tallies = [_Tally() for _ in paths]
        for number, lines in enumerate(self._all_lines(), 1):
            for tally, line in zip(tallies, lines, strict=True):
                tally.lines += line is not None
                if _has_text(line):
                    tally.with_text, tally.last_with_text = tally.with_text + 1, number
                elif any(map(_has_text, lines)):
                    tally.first_lone_blank = tally.first_lone_blank or number
            if all(map(_has_text, lines)):
                self.count += 1
                self.characters += sum(map(len, lines))
            else:
                self.first_blank = self.first_blank or number
        ends = {tally.last_with_text for tally in tallies}
        self.blank = max(ends) - self.count
        # Editors add and drop blank lines at the end.
        if len(ends) > 1 and len({tally.lines for tally in tallies}) > 1:
            sizes = (f"{path} has {counted(t.lines, 'line')}" for path, t in zip(paths, tallies, strict=True))
            raise DataError(
                f"{' and '.join(sizes)}. Each line of one has to translate the same line of the other: "
                "look for where they part."
            )
        self._refuse_shift(tallies)
        if not self.count:
            raise DataError(f"There is no line with text in {' and '.join(paths)}. Check the path.")

    def _refuse_shift(self, tallies: list[_Tally]) -> None:
        """Raises if blank lines seem to be strays that put the files out of step, and not missing sides."""
        if not all(tally.first_lone_blank and tally.with_text for tally in tallies):
            return
        ends_agree, texts_agree = (
            len({getattr(tally, name) for tally in tallies}) == 1 for name in ("last_with_text", "with_text")
        )
        if ends_agree and not (texts_agree and self._fits_better_closed_up()):
            return
        (line, path), (later, other) = sorted(
            zip((t.first_lone_blank for t in tallies), self._paths, strict=True)
        )
        raise DataError(
            f"{path} has a blank line at {line:,} and {other} at {later:,}, so the lines between them may be "
            "paired wrongly. Remove a blank line that is a stray. If it stands for a missing translation, "
            "remove that line from both files."
        )

    def _fits_better_closed_up(self) -> bool:
        """Whether, where the readings differ, lengths agree better with each file's blank lines taken out."""
        texts = ((each for each in enumerate(lines_of(path)) if _has_text(each[1])) for path in self._paths)
        sums, counts = [sum(itertools.starmap(_mismatch, self)), 0.0], [self.count, 0]
        for (line, one), (other_line, other) in zip(*texts, strict=True):
            reading, sign = (0, -1) if line == other_line else (1, 1)  # Pairs of both readings cancel.
            sums[reading] += sign * _mismatch(one, other)
            counts[reading] += sign
        return all(counts) and sums[1] / counts[1] < sums[0] / counts[0]

    def _all_lines(self) -> Iterator[tuple[str, ...]]:
        return itertools.zip_longest(*map(lines_of, self._paths))

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return (lines for lines in self._all_lines() if all(map(_has_text, lines)))


def _mismatch(one: str, other: str) -> float:
    return abs(math.log(len(one) / len(other)))


def _has_text(line: str | None) -> bool:
    return bool(line and not line.isspace())
