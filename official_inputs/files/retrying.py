"""How long storage that fails is tried, in Python and in a graph."""

import errno
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from official_inputs.errors import StorageError, tensorflow_errors

_LOG = logging.getLogger(__name__)

# The seconds between tries. They are few, because for some failures TensorFlow makes 11 requests of each.
WAITS: tuple[float, ...] = (1, 3, 8, 18)

# `AbortedError` is how TensorFlow ends retries of its own.
_LASTING = ("AbortedError", "InvalidArgumentError", "UnimplementedError")
_LASTING_NUMBERS = (errno.EACCES, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)

_FREE_MEMORY = "Free some, or set LOKY_MAX_CPU_COUNT to work on fewer cores."

Result = TypeVar("Result")


def retry_io(path: str, call: Callable[[], Result], *, retry_if_missing: bool, verb: str = "read") -> Result:
    """Calls a function that reads or writes, and tries it again for as long as `WAITS` add up to.

    Args:
        path: What it reaches, for the messages.
        call: The function. A lack of memory in it is waited for too.
        retry_if_missing: Whether a missing path is waited for, since it was there before.
        verb: Ends the words "can't be" in the messages.

    Returns:
        Its result.

    Raises:
        StorageError: With the storage's own error as its cause.
    """
    waits, deadline = list(WAITS), time.monotonic() + sum(WAITS)
    while True:
        try:
            return call()
        except Exception as error:
            if not isinstance(error, (OSError, MemoryError, *tensorflow_errors("OpError"))):
                raise
            cause = getattr(error, "strerror", None) or getattr(error, "message", str(error))
            advice = "Check that it is there, and that you have access."
            if isinstance(error, MemoryError):
                cause, advice = "there is too little memory", _FREE_MEMORY
            problem = f"{path} can't be {verb}: {' '.join(cause.split()).rstrip('.')}."
            if not waits or time.monotonic() > deadline or not _may_pass(error, retry_if_missing):
                raise StorageError(f"{problem} {advice}") from error
            if len(waits) == len(WAITS):
                _LOG.warning("%s Trying again for up to %g s.", problem, sum(WAITS))
            time.sleep(waits.pop(0))


def is_missing(error: BaseException | None) -> bool:
    return isinstance(error, (FileNotFoundError, NotADirectoryError, *tensorflow_errors("NotFoundError")))


def leads_nowhere(error: BaseException | None) -> bool:
    """Whether `error` shows that a path names nothing, unlike a failure to find out."""
    return is_missing(error) or getattr(error, "errno", None) in (
        errno.ELOOP,
        errno.ENAMETOOLONG,
        errno.EINVAL,
    )


def _may_pass(error: Exception, retry_if_missing: bool) -> bool:
    if is_missing(error):
        return retry_if_missing
    is_lasting = isinstance(error, tensorflow_errors(*_LASTING))
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_NUMBERS
