"""`write`: your own examples as records."""

import array
import contextlib
import os
import re
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from official_inputs import limits
from official_inputs.errors import as_int, check_bool
from official_inputs.files import pictures
from official_inputs.files.image_keys import IMAGE_KEYS
from official_inputs.files.values import values_of
from official_inputs.formats.batches import RESERVED
from official_inputs.info.vocabulary import made_equal
from official_inputs.prepare.serializer import framed, in_key_order, serialized
from official_inputs.prepare.writer import Output
from official_inputs.problems import Unusable
from official_inputs.progress import progress_bar

_BATCH_BYTES, _BATCH_CELLS = 2**22, 2**19
_FLOATS_COMPARED = 1000  # At least so many of a key are compared at once, however large the examples are.
_WORDS = {"bytes": "text or bytes", "float": "floats", "int64": "whole numbers"}
_PLAIN, _PLAIN_KEYS = {bytes, str, int, float, list, np.ndarray}, {str}
_ANNOTATION = re.compile("box|mask|keypoint|landmark|segmentation")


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

    Under the key `image` or `image/encoded`, an image is stored as the converters store it and as serving
    sees it: turned as its EXIF data says, and white where it is transparent. Only an image that this changes
    is encoded anew. Any `image/height`, `image/width` and `image/format` follow it.

    A key has one kind in all examples. Whole numbers after floats become floats, but a float after whole
    numbers is an error, so start with `0.0` and not `0`.

    | Refused | Give instead |
    | --- | --- |
    | A date, a path, a set or another object | Text, a number or a list |
    | A list of dicts | A dict of lists |
    | Lists of different lengths in a list | Padded lists, or one list and the lengths under another key |
    | A list with `None`, or with both numbers and text | One kind for each key |
    | A number beyond int64 or float32 | Text |
    | Floats of which float32 makes over a tenth equal, such as timestamps | Whole numbers, or differences |
    | A photo that EXIF data turns, beside boxes, masks or keypoints | The pixels that were annotated |

    Args:
        examples: A list, a generator, a `tf.data.Dataset` or any other iterable of dicts. It is gone through
            once, and a few megabytes are in memory. For a DataFrame, pass `frame.to_dict("records")`.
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
        if num_shards > limits.SHARDS.most:
            raise ValueError(f"num_shards={num_shards} must be at most {limits.SHARDS.most:,}.")
    check_bool("overwrite", overwrite)
    output = Output(os.fspath(prefix), [], overwrite=overwrite, argument="prefix")
    # Only a list's length is sure to be right. That of anything else may be a guess.
    count = len(examples) if isinstance(examples, list | tuple) else None
    with contextlib.closing(_dicts(examples)) as dicts:
        return output.write(map(framed, _records(dicts)), num_shards=num_shards, count=count, even=True)


def record_of(example: Mapping[str, Any]) -> bytes:
    """One dict as `write` stores it. It is slow for many."""
    return next(_records([example]))[0].as_py()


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
    with progress_bar("Writing", iterable=(each for each in remaining), total=total, unit="example") as shown:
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


def _records(examples: Iterable[Mapping[str, Any]]) -> Iterator[pa.Array]:
    """The serialized examples, some megabytes at a time."""
    columns: dict[str, _KeyValues] = {}
    rows = size = 0
    for number, example in enumerate(examples):
        try:
            for key, value in _with_shown_image(_flattened(example)).items():
                try:
                    size += (columns.get(key) or columns.setdefault(key, _KeyValues(key))).add(rows, value)
                except (ValueError, OverflowError) as error:
                    raise ValueError(f"key {key!r}: {error}") from None
        except ValueError as error:
            raise ValueError(f"Example {number:,}, {error}") from None
        rows += 1
        if size >= _BATCH_BYTES or rows * len(columns) >= _BATCH_CELLS:
            yield _serialized(columns, rows)
            rows = size = 0
    if rows:
        yield _serialized(columns, rows)
    for column in columns.values():
        column.compare_floats()


def _serialized(columns: Mapping[str, "_KeyValues"], rows: int) -> pa.Array:
    arrays = {key: column.taken(rows) for key, column in columns.items() if column.rows}
    return serialized(in_key_order(pa.record_batch(arrays or {"": pa.nulls(rows)})))


class _KeyValues:
    """One key's values in the examples of a batch. They are copies, since a generator may reuse an array."""

    def __init__(self, key: str) -> None:
        if key in RESERVED:
            raise ValueError("the converters keep this name for themselves. Rename it.")
        self._key = key
        self._kind: str | None = None
        self._values: Any = []
        self._floats = np.zeros(0)
        self.rows: list[int] = []
        self._lengths: list[int] = []

    def add(self, row: int, value: Any) -> int:
        """Returns about how many bytes it takes."""
        given = values_of(value)
        kind, values = given.kind, given.values
        if kind != self._kind and kind:
            self._agree(kind)
        self.rows.append(row)
        self._lengths.append(len(values))
        if kind == "bytes":
            self._values += values
            return sum(map(len, values)) + 16
        if isinstance(values, np.ndarray):
            self._values.frombytes(values.astype(self._values.typecode, copy=False).tobytes())
        elif values:
            self._values.fromlist(values)
        return 8 * len(values) + 16

    def _agree(self, kind: str) -> None:
        """No parser reads a key that has two kinds. Whole numbers after floats become floats."""
        if self._kind is None:
            self._kind = kind
            self._values = [] if kind == "bytes" else array.array("d" if kind == "float" else "q")
        elif (self._kind, kind) != ("float", "int64"):
            if "bytes" in (self._kind, kind):
                advice = "Give it one type in all, and None where it has no value."
            else:
                advice = "Make them floats from the first example on."
            raise ValueError(
                f"it holds {_WORDS[kind]}, but earlier examples have {_WORDS[self._kind]} there. {advice}"
            )

    def taken(self, count: int) -> pa.Array:
        """The lists of the batch's `count` rows, null where one lacks the key. A new batch begins."""
        if isinstance(self._values, array.array):
            values = pa.array(np.frombuffer(self._values, self._values.typecode))
        else:
            values = pa.array(self._values, pa.large_binary() if self._kind else pa.null())
        if self._kind == "float":
            self._floats = np.concatenate([self._floats, values.to_numpy()])
            if len(self._floats) >= _FLOATS_COMPARED:
                self.compare_floats()
        lengths, is_null = np.zeros(count + 1, np.int64), np.ones(count, bool)
        lengths[1:][self.rows], is_null[self.rows] = self._lengths, False
        self._values, self.rows, self._lengths = self._values[:0], [], []
        return pa.LargeListArray.from_arrays(np.cumsum(lengths), values, mask=pa.array(is_null))

    def compare_floats(self) -> None:
        if equal := made_equal(self._floats):
            raise ValueError(
                f"Key {self._key!r}: float32 would make {equal[0]!r} and {equal[1]!r} equal, and many more. "
                "Give whole numbers, such as milliseconds, or subtract an offset. If that precision is "
                "enough, give np.float32(value)."
            )
        self._floats = np.zeros(0)


def _flattened(example: Mapping[str, Any]) -> Mapping[str, Any]:
    """`example` without its Nones, and with `{"a": {"b": 1}}` as `{"a/b": 1}`."""
    if _PLAIN.issuperset(map(type, example.values())) and _PLAIN_KEYS.issuperset(map(type, example)):
        return example
    flat: dict[str, Any] = {}
    for key, value in example.items():
        if not isinstance(key, str):
            raise ValueError(f"key {key!r}: a key has to be a string.")
        if isinstance(value, Mapping):
            entries = {f"{key}/{inner}": each for inner, each in _flattened(value).items()}
        else:
            entries = {} if value is None else {key: value}
        if twice := entries.keys() & flat.keys():
            raise ValueError(f"key {min(twice)!r}: it is there twice, once from a nested dict. Rename one.")
        flat |= entries
    return flat


def _with_shown_image(example: Mapping[str, Any]) -> Mapping[str, Any]:
    """`example` with its image as a model will get that file in serving."""
    key = IMAGE_KEYS[0] if IMAGE_KEYS[0] in example else IMAGE_KEYS[1]
    if not isinstance(image := example.get(key), bytes | bytearray | memoryview | Image.Image):
        return example
    try:
        (encoded,) = values_of(image).values
    except ValueError as error:
        raise ValueError(f"key {key!r}: {error}") from None
    changes: dict[str, Any] = {key: encoded}
    # Bytes that are no sound image are the user's own, and stay.
    with contextlib.suppress(Unusable):
        if pictures.may_look_different(encoded):
            picture = pictures.opened(encoded)
            stored = pictures.for_tensorflow(encoded, picture, upright=True, may_keep=True)
            if stored.encoded is not encoded:
                if pictures.is_turned(picture) and (other := next(filter(_ANNOTATION.search, example), None)):
                    raise ValueError(
                        f"key {key!r}: EXIF data turns the photo, and {other!r} may be for either way. Give "
                        "ImageOps.exif_transpose(image) if it was annotated as a viewer shows it, and "
                        "image.copy() if as it is stored."
                    )
                facts = {
                    "image/width": stored.size[0],
                    "image/height": stored.size[1],
                    "image/format": stored.format,
                }
                changes = {key: stored.encoded} | {name: facts[name] for name in facts if name in example}
    return {**example, **changes}
