"""Tables and values as plain text."""

from collections.abc import Iterable, Sequence


def number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def wrapped(columns: Sequence[Sequence[str]], width: int) -> list[str]:
    """The lines of a table, wrapped into parts of at most `width`. Each part repeats the first column."""
    first, *others = columns
    room = max(width - max(map(len, first)), 20)
    parts: list[list[list[str]]] = []
    left = 0
    for column in others:
        cells = [shortened(cell, room - 2) for cell in column]
        needed = max(map(len, cells)) + 2
        if needed > left:
            parts.append([])
            left = room
        parts[-1].append(cells)
        left -= needed
    return [line for part in parts for line in ("", *aligned(zip(first, *part, strict=True)))][1:]
