"""Tables and values as plain text."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_ANY_WIDTH = 10**6  # No cell is folded.


def number(value: float) -> str:
    return f"{value:,.0f}" if isinstance(value, int) or 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    """The lines of a table. Cells are plain text, and wide letters count double."""
    table = Table.grid(padding=(0, 2, 0, 0))
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(file=io.StringIO(), width=_ANY_WIDTH, color_system=None, force_jupyter=False)
    lines = console.render_lines(table, pad=False) if table.row_count else []
    return [(indent + "".join(segment.text for segment in line)).rstrip() for line in lines]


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
