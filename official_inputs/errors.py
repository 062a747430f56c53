"""The error for bad files, warnings, and the checks that word errors about arguments alike."""

import difflib
import enum
import inspect
import math
import numbers
import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

Choice = TypeVar("Choice", bound=enum.Enum)


class DataError(ValueError):
    """A file is missing, damaged or not what it should be. The message names it.

    It is a `ValueError`. A running graph can't raise it, and raises `tf.errors.OpError` instead, which a
    `Loader` turns back into a `DataError`.

    | When | What is found | Result |
    | --- | --- | --- |
    | Making the source | A missing folder or shard | `DataError` |
    | Making the source | A file that is cut short, or has a damaged header or length | `DataError` |
    | Making the source | No TFRecord file, such as a Git LFS pointer or a `.npy` | `DataError` |
    | Making the source | An index entry that is damaged, or from a newer release | A warning, a new scan |
    | Making a dataset | A local file that was changed or removed since then | `DataError` |
    | Reading | A payload that fails its checksum | `OpError` |
    | Reading | A file that was cut or replaced during the run | `OpError` |
    | Parsing | Any failure of the parser | `OpError` |
    | Parsing | A record whose tensors have other shapes than the rest of its batch | `OpError` |

    A record may have up to 2 GiB, and an image up to 178,956,970 pixels. Both are checked from a header,
    before anything of that size is allocated. For a `batch` function, the first bad record of the batch is
    named. A `Stream` names a record that fails in the parser, but damage that its `dataset_fn` meets gets
    TensorFlow's own message.

    **Skipping.** With `on_error="skip"`, damaged payloads lose only their own records, however many follow
    each other. A header that is damaged after the file was indexed also hides the rest of its block, whose
    records are then skipped too. In training, a bad record's row gets another example of the same batch.
    Where the batch has no good one, it gets one of 32 *spares*, which are kept in memory. They come from all
    over the source, or from its start if it is compressed, remote or a `Stream`. Each host logs the first 50
    records that it skips, by name, to standard error. After that it logs a total, each time that it doubles.

    These still stop a run that skips:

    - Most of a batch fails, and nine in ten of the spares do too. That is a wrong key or parser.
    - Four in five records are skipped: of a host's last 1,024 in training, and otherwise of all so far, from
      1,024 on.
    - A record has other shapes than the rest of its batch.
    - A file can't be read, or was cut or replaced during the run.
    - Any `DataError` of the table, since the number of records is then in doubt.
    """


class StorageError(DataError):
    """Bytes could not be read, which says nothing of whether they are sound. It is never skipped."""


class InputWarning(UserWarning):
    """The run goes on, but not as well as it could."""


def warn(message: str) -> None:
    """Warns at the first line outside this package, which is the one that the user can change."""
    # Before Python 3.12, `warnings` has no way to pass over a package's frames.
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("official_inputs."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, InputWarning, stacklevel=level)


def tensorflow_errors(*names: str) -> tuple[type[Exception], ...]:
    """TensorFlow's errors of these names. There are none before its import, which local files do without."""
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return tuple(getattr(errors, name) for name in names) if errors else ()


def graph_error_cause(message: str) -> str:
    """What went wrong, without the stacks and node names that TensorFlow wraps around it."""
    # A named record's error holds two: the name, and the parser's own.
    if len(parts := re.split(r"\n  \(\d\) [A-Z_]+: ", message)[1:]) > 1:
        causes = sorted(
            set(map(graph_error_cause, parts)), key=lambda cause: ": the parser fails" not in cause
        )
        return "\nThe cause: ".join(causes)
    if own := re.search(r"ExampleError: <<< (.*?) >>>", message, re.DOTALL):  # A user's own traceback.
        return own[1]
    if own := re.search(r"assertion failed: \[(.*)\]\s*$", message, re.MULTILINE):
        return own[1]
    if request := re.search(
        r"(All \d+ retry attempts|Error executing an HTTP).*?gs://\S+", message, re.DOTALL
    ):
        return " ".join(request[0].split())  # The server's answer has several lines.
    cause = re.search(r"^(.*)\n\s*\[\[", message, re.MULTILINE)
    text = cause[1] if cause else message
    return re.sub(r"\{\{.*?\}\}|Error in user-defined function .*?Iterator::\S+", "", text).strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' if count != 1 else ''}"


def guess(value: Any, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(str(value).lower(), sorted(known), n=1)
    return f"Did you mean {nearest[0]!r}? " if nearest else ""


def suggestion(value: Any, known: Iterable[str]) -> str:
    """Words for an unknown name's error: the nearest known name, and all of them."""
    names = sorted(known)
    return f"{guess(value, names)}The choices are: {', '.join(names)}."


def nearest_multiples(value: int, unit: int) -> str:
    below = value - value % unit
    return " or ".join(str(size) for size in (below, below + unit) if size)


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    known = list(choices)
    if value not in known:
        raise ValueError(f"{name}={value!r} is unknown. {suggestion(value, known)}")


def as_member(name: str, value: Any, choices: type[Choice]) -> Choice:
    check_choice(name, value, (member.value for member in choices))
    return choices(value)


def as_mapping(name: str, value: Any) -> dict[str, Any]:
    if hasattr(value, "as_dict"):  # Model Garden's configs.
        return value.as_dict()
    if not isinstance(value, Mapping):
        raise ValueError(f"{name}={value!r} must be a dict of options. An empty one gives the defaults.")
    return dict(value)


def is_int(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def as_int(name: str, value: Any, minimum: int | None = None) -> int:
    """`value` as a Python integer. Any framework's scalar counts, and floats and booleans don't."""
    # PyTorch's `numpy` fails on a GPU. TensorFlow's and Keras's variables have nothing else.
    plain = value.numpy() if hasattr(value, "numpy") and not hasattr(value, "item") else value
    if getattr(plain, "shape", None) == () and hasattr(plain, "item"):
        plain = plain.item()
    if not is_int(plain) or (minimum is not None and plain < minimum):
        bound = "" if minimum is None else f" of at least {minimum}"
        raise ValueError(f"{name}={plain!r} must be a whole number{bound}.")
    return int(plain)


def as_seed(value: Any) -> int:
    seed = as_int("seed", value)
    if not -(2**63) <= seed < 2**63:
        raise ValueError(f"seed={seed} must fit in 64 bits, with a sign.")
    return seed


def check_bool(name: str, value: Any) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name}={value!r} must be True or False.")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def as_number(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> float:
    """`value`, if it lies from `low` (or with `above`, from just above it) to `high`."""
    if not is_number(value) or not low <= value <= high or (above and value == low):
        upper = "" if high == math.inf else f" and at most {high:g}"
        raise ValueError(
            f"{name}={value!r} must be a number {'above' if above else 'of at least'} {low:g}{upper}."
        )
    return float(value)
