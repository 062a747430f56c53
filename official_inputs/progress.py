"""Progress on standard error: a bar in a terminal, and rare plain lines in a pipe or a log file."""

import sys
from typing import Any

import tqdm

_LOG_SECONDS = 30
_WITH_TOTAL = "{desc}: {percentage:.0f}%, {n_fmt} of {total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"


class _LogWriter:
    """Takes what tqdm writes, and prints each state as a line, without the moves of the cursor."""

    def write(self, text: str) -> None:
        if line := text.replace("\x1b[A", "").strip():
            print(line, file=sys.stderr, flush=True)


def progress_bar(description: str, delay: float = 1, **options: Any) -> tqdm.tqdm:
    """It shows only if the work takes longer than `delay` seconds, or in a log, half a minute."""
    options["delay"] = delay
    if sys.stderr.isatty():
        return tqdm.tqdm(desc=description, maxinterval=60, dynamic_ncols=True, **options)
    options |= {"delay": delay and _LOG_SECONDS, "mininterval": _LOG_SECONDS}
    form = _WITH_TOTAL if options.get("total") or hasattr(options.get("iterable"), "__len__") else None
    return tqdm.tqdm(
        desc=description, maxinterval=60, file=_LogWriter(), ncols=None, bar_format=form, **options
    )
