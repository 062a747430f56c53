"""Progress bars, on standard error."""

import sys
from typing import Any

import tqdm


def progress_bar(description: str, **options: Any) -> tqdm.tqdm:
    # In a log file each refresh is a new line, so they are kept rare there.
    interval = 0.1 if sys.stderr.isatty() else 30
    return tqdm.tqdm(desc=description, mininterval=interval, maxinterval=60, dynamic_ncols=True, **options)
