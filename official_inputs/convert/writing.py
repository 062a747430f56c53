"""`write`: your own examples as records."""

import contextlib
import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any

from official_inputs.convert.shards import Output, Words
from official_inputs.errors import as_int, check_bool
from official_inputs.files.storage import absolute, needs_copy
from official_inputs.progress import progress_bar

_MOST_SHARDS = 99_999  # A name has five digits for it.


def write(
    examples: Iterable[Mapping[str, Any]],
    prefix: str | os.PathLike[str],
    *,
    num_shards: int | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Writes each dict as a `tf.train.Example`, in their order, to `PREFIX-00000-of-0000N.tfrecord`.

    The shards appear together at the end, or not at all. Their numbers of records differ by at most one. To
    even them out, the records are written a second time, unless there is one shard or you give a list and
    `num_shards`. A call that takes more than a second shows its progress.
    docs/guides/write-your-own-records.md has an example.

    A record holds a flat list of int64, float32 or bytes for each key:

    - An `int` or a `bool` is int64.
    - A `float` is float32, which keeps about seven digits. To keep a float64 array whole, give
      `array.tobytes()`, and read it with the `features` parser's `raw`.
    - A `str` or `bytes` is bytes. Text is UTF-8.
    - A list, a tuple, a NumPy array or a tensor has its values one after another, the last axis fastest. The
      shape is not stored: give it in the parser's schema.
    - A Pillow image is the JPEG file that it was opened from, if that is still at hand and the pixels are
      unchanged. Otherwise it is a PNG, which is several times larger for a photo.
    - A dict gives a feature for each of its keys: `{"image": {"width": 5}}` gives `image/width`.
    - `None` leaves the key out of that record. Give it a `default` in the schema.

    A key has one kind in all examples. Whole numbers after floats become floats, but a float after whole
    numbers is an error, so start with `0.0` and not `0`.

    | Refused | Give instead |
    | --- | --- |
    | A date, a path, a set or another object | Text, a number or a list |
    | A list of dicts | A dict of lists |
    | Lists of different lengths in a list | Padded lists, or one list and the lengths under another key |
    | A list with `None`, or with both numbers and text | One kind for each key |
    | A number beyond int64 or float32 | Text |

    Args:
        examples: A list, a generator, a `tf.data.Dataset` or any other iterable of dicts. It is gone through
            once, and one example is in memory at a time. For a DataFrame, pass `frame.to_dict("records")`.
        prefix: The start of the files' names, such as "data/train".
        num_shards: The number of files. By default one for each 128 MiB. There are never more than examples.
        overwrite: Whether to replace the shards of an earlier call.

    Returns:
        The shards' paths, which `InputFn` and `TFRecords` take.

    Raises:
        ValueError: For a value that can't be written. It names the example, from 0, and the key. Nothing is
            written then, and an earlier set stays.
    """
    if not isinstance(prefix, str | os.PathLike) or not os.fspath(prefix):
        raise ValueError(f"prefix={prefix!r:.60} must be the start of a path, such as 'data/train'.")
    if num_shards is not None:
        num_shards = as_int("num_shards", num_shards, minimum=1)
        if num_shards > _MOST_SHARDS:
            raise ValueError(f"num_shards={num_shards} must be at most {_MOST_SHARDS:,}.")
    check_bool("overwrite", overwrite)
    if needs_copy(path := absolute(prefix)):
        raise ValueError(
            f"prefix={path!r}: TensorFlow can't write to {path.partition('://')[0]}://. Write to this "
            "machine, and copy the files there."
        )
    output = Output(os.fspath(prefix), [], overwrite=overwrite, words=Words("prefix", "overwrite=True", repr))
    # Only a list's length is sure to be right. That of anything else may be a guess.
    count = len(examples) if isinstance(examples, list | tuple) else None
    if num_shards and count:
        num_shards = min(num_shards, count)
    with contextlib.closing(_dicts(examples)) as dicts:
        return output.write(dicts, num_shards=num_shards, count=count, even=True)


def _dicts(examples: Any) -> Generator[Mapping[str, Any], None, None]:
    if isinstance(examples, Mapping | str | bytes) or (
        hasattr(examples, "to_dict") and hasattr(examples, "iloc")
    ):
        raise ValueError(
            f"examples is one {type(examples).__name__}, but must give a dict for each example. For a "
            "DataFrame, pass frame.to_dict('records'), and for one dict, [example]."
        )
    try:
        remaining = iter(examples)
    except TypeError:
        advice = "If it is a generator function, call it." if callable(examples) else ""
        raise ValueError(
            f"examples={examples!r:.60} must be an iterable of dicts. {advice}".rstrip()
        ) from None
    total, number = None, -1
    with contextlib.suppress(TypeError):  # A dataset of tf.data has a length only sometimes.
        total = len(examples)
    with progress_bar(
        "Writing", iterable=(each for each in remaining), total=total, unit="example", delay=1
    ) as shown:
        for number, example in enumerate(shown):
            if not isinstance(example, Mapping):
                raise ValueError(
                    f"Example {number:,} is of the type {type(example).__name__}, and not a dict. Name its "
                    "parts, as in {'image': image, 'label': label}."
                )
            yield example
    if number < 0:
        raise ValueError(
            "examples is empty, so nothing was written. If it is a generator, it may be used up."
        )
