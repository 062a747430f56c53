"""Tells a stray blank line, which puts a parallel pair of files out of step, from a missing translation."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

from official_inputs.errors import DataError

# Over fewer, lengths may agree by chance, which a corpus with many blanks would be refused for.
_TELLING_LINES = 10


@dataclasses.dataclass
class _Gap:
    """The lines after a blank in one file. If that is a stray, a blank in the other file ends the shift."""

    side: int
    start: int
    stop: int = 0
    # How much the lengths differ, for each pair of the two readings.
    as_they_stand: float = 0
    shifted: float = 0
    pairs: int = 0

    def fits_shifted(self) -> bool:
        """Translations are of similar lengths. Where both readings fit alike, we ask too."""
        return self.pairs > 0 and self.shifted / (self.pairs + 1) <= self.as_they_stand / self.pairs + 1e-9


def refuse_shift(paths: Sequence[str], pairs: Iterable[Sequence[str | None]], *, ends_agree: bool) -> None:
    """Raises if the files' blank lines seem to be strays. With `ends_agree`, their texts end together."""
    gaps = list(_gaps(pairs))
    doubtful = [gap for gap in gaps if gap.fits_shifted() and (gap.pairs >= _TELLING_LINES or not gaps[1:])]
    for gap in doubtful or ([] if ends_agree or gaps[1:] else gaps):
        raise DataError(
            f"{paths[gap.side]} has a blank line at {gap.start:,} and {paths[1 - gap.side]} at "
            f"{gap.stop:,}, so the lines between them may be paired wrongly. Remove a blank line that is a "
            "stray. If it stands for a missing translation, remove that line from both files."
        )


def _gaps(pairs: Iterable[Sequence[str | None]]) -> Iterator[_Gap]:
    gap, before = None, [0.0, 0.0]
    for number, lines in enumerate(pairs, 1):
        lengths = [len((line or "").strip()) for line in lines]
        if not any(lengths):
            continue
        logs = [math.log(length or 1) for length in lengths]
        if gap and lengths[gap.side]:
            gap.shifted += abs(logs[gap.side] - before[1 - gap.side])
            if all(lengths):
                gap.as_they_stand, gap.pairs = gap.as_they_stand + abs(logs[0] - logs[1]), gap.pairs + 1
            else:
                yield dataclasses.replace(gap, stop=number)
        if not all(lengths):
            gap = _Gap(lengths.index(0), number)
        before = logs
