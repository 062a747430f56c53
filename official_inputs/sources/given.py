"""Values and numbers that a user gives for a source's records, put into the order that the records have.

Images are shuffled inside, and so are the records of `convert images`. The user's own table is not, and a
value that goes to the wrong record is a leak that nothing shows.
"""

import collections
import numbers
import os
import posixpath
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from official_inputs.errors import counted
from official_inputs.files.record_set import Records
from official_inputs.formats.images import shuffle_key
from official_inputs.sources.columns import column_of, features_of

KeyOrValues: TypeAlias = str | Mapping[Any, Any] | Iterable[Any]

NAME_KEY = "image/filename"
# The chance that so many names are in the converter's order by accident is 1 in 120, and 1 in 40,320.
_FEWEST_NAMES, _MOST_NAMES = 5, 8


class RecordValues(np.ndarray):
    """A feature's values, which know their records. So does what NumPy works out from them."""

    digest: str | None = None

    @classmethod
    def of(cls, values: Any, digest: str | None) -> Any:
        if type(values) is tuple:
            return tuple(cls.of(each, digest) for each in values)
        if not isinstance(values, np.ndarray):
            return values
        column = values.view(cls)
        column.digest = digest
        return column

    def __array_finalize__(self, parent: Any) -> None:
        self.digest = getattr(parent, "digest", None)

    def __array_wrap__(self, result: Any, *_: Any) -> Any:
        return self.of(result, self.digest) if result.ndim else np.asarray(result)[()]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = super().__array_function__(function, types, args, kwargs)
        return self.of(result, self.digest) if args and args[0] is self else result

    def nonzero(self) -> Any:
        return self.of(super().nonzero(), self.digest)


def looks_shuffled(records: Records) -> bool:
    """Whether the first records are sorted by a hash of their names, as `convert images` leaves them."""
    names = [features_of(record).get(NAME_KEY) for record in records.sample[:_MOST_NAMES]]
    keys = [shuffle_key(os.fsdecode(name)) for each in names if each for name in each.bytes_list.value]
    return len(set(keys)) == len(names) >= _FEWEST_NAMES and keys == sorted(keys)


def values_for(records: Records, name: str, given: Any, is_shuffled: bool) -> np.ndarray:
    """One value for each of the records, in their order. `name` is the argument's, for errors."""
    if isinstance(given, str):
        return column_of(records, given)
    if hasattr(given, "iloc") and len(given) and isinstance(given.index[0], str | bytes | os.PathLike):
        given = dict(given.items())
    if isinstance(given, Mapping):
        keys = _keys_by_file_name(records, name, given)
        if lacking := [number for number, key in enumerate(keys) if key is None]:
            raise ValueError(
                f"{name} has no value for {counted(len(lacking), 'record')}, such as the image "
                f"{_file_names(records)[lacking[0]]!r}. Its keys must be the images' file names, and the "
                f"first is {next(iter(given), None)!r}."
            )
        return np.fromiter(map(given.__getitem__, keys), object, len(keys))
    values = _as_array(name, given)
    by_name = f"Pass a feature's key, or a dict by file name, such as dict(zip(df['path'], df['{name}']))."
    if len(values) != len(records):
        raise ValueError(
            f"{name} has {counted(len(values), 'value')}, but the source has "
            f"{counted(len(records), 'record')}. Give one for each, in the source's order. A subset "
            "needs values of its own, which a feature's key gives, or for images a dict by file name."
        )
    if is_shuffled and not _is_from(records, given) and not _is_a_feature(records, values):
        raise ValueError(
            f"{name} has values of your own, but `convert images` has shuffled these records, so they would "
            f"go to the wrong images. {by_name} What NumPy makes of source.column(key) will do too."
        )
    if records.places is None:
        return values
    if hasattr(given, "iloc") and not given.index.is_monotonic_increasing:
        raise ValueError(f"{name} comes from a table whose rows were put into another order. {by_name}")
    return values[records.places]


def numbers_for(records: Records, given: Iterable[Any], doubt: str | None) -> np.ndarray:
    """What `select` was given, as ascending numbers of the source.

    `doubt` says why those may differ from the rows of the user's own table, if they may.
    """
    is_array = isinstance(given, np.ndarray | tf.Tensor) or not isinstance(given, Iterable)
    chosen = np.asarray(given) if is_array else _as_list(given)
    if chosen.ndim == 1 and len(chosen) and isinstance(chosen[0], str | bytes | os.PathLike):
        return _numbers_of_files(records.listed(), chosen.tolist())
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        advice = " For a mask, pass np.flatnonzero(mask)." if chosen.dtype == bool else ""
        raise ValueError(
            f"select takes a list of record numbers, not {chosen.dtype} of shape {chosen.shape}.{advice}"
        )
    if doubt and not isinstance(given, range) and not _is_from(records, given):
        raise ValueError(
            f"select was given numbers of your own, but {doubt}, so a record's number is not that of its "
            "row in your list. Give it the images' file names. If the numbers do count the source's "
            f"records, those are source.column({NAME_KEY!r})[numbers]."
        )
    chosen = np.sort(chosen.astype(np.int64), kind="stable")  # The quickest on numbers that ascend already.
    if len(outside := chosen[(chosen < 0) | (chosen >= len(records))]):
        raise ValueError(
            f"select was given {outside[0]}, but the records are numbered from 0 to {len(records) - 1}."
        )
    if len(twice := chosen[1:][np.diff(chosen) == 0]):
        raise ValueError(f"select was given {twice[0]} twice. To give records more weight, use oi.Mix.")
    return chosen


def _as_list(given: Iterable[Any]) -> np.ndarray:
    items = list(given)
    return np.array(items, object if items and isinstance(items[0], str | bytes) else None)


def _as_array(name: str, given: Any) -> np.ndarray:
    if hasattr(given, "__array__"):
        values = np.asarray(given)
    elif isinstance(given, Iterable) and not isinstance(given, bytes | set | frozenset):
        # NumPy would turn a NaN among texts into "nan", and cut the zeros off the end of bytes.
        values = np.fromiter(given, object)
    else:
        values = np.zeros(())
    if not values.ndim:
        raise ValueError(f"{name}={given!r:.80} must be a feature's key, or a list with one value a record.")
    return values


def _is_from(records: Records, given: Any) -> bool:
    return isinstance(given, RecordValues) and given.digest == records.digest


def _is_a_feature(records: Records, values: np.ndarray) -> bool:
    """Whether `values` are a column that has lost its type, as through `list`."""
    first = values[:1].tolist()
    return any(
        list(getattr(feature, feature.WhichOneof("kind") or "bytes_list").value) == first
        and np.array_equal(column_of(records, key), values)
        for key, feature in features_of(records.sample[0]).items()
        if values.ndim == 1 and not np.ndim(values[0])
    )


def _plain_name(name: Any) -> str:
    text = os.fsdecode(name) if isinstance(name, bytes | os.PathLike) else str(name)
    return posixpath.normpath(unicodedata.normalize("NFC", text).strip().replace("\\", "/"))


def _file_names(records: Records) -> list[str]:
    return list(map(_plain_name, column_of(records, NAME_KEY)))


def _keys_by_file_name(records: Records, name: str, keys: Iterable[Any]) -> list[Any]:
    """For each record, the one of `keys` that names its file, or None.

    A key may have more or fewer folders than the record's name, as long as it fits no other record.
    """
    file_names, by_name = _file_names(records), {_plain_name(key): key for key in keys}
    by_ending = collections.defaultdict(list)
    for file_name in set(file_names):
        for ending in _endings(file_name)[1:]:
            by_ending[ending].append(file_name)
    known, found = set(file_names), dict[str, Any]()
    for plain, key in by_name.items():
        fitting = [each for each in _endings(plain) if each in known][:1] or by_ending.get(plain, [])
        if len(fitting) > 1:
            raise ValueError(
                f"{name} has {key!r}, which fits {min(fitting)!r} and {max(fitting)!r}. Add the folder."
            )
        if not fitting or (fitting[0] != plain and fitting[0] in by_name):  # The exact name comes first.
            continue
        if found.setdefault(fitting[0], key) != key:
            raise ValueError(f"{name} has {found[fitting[0]]!r} and {key!r}, which both fit {fitting[0]!r}.")
    return [found.get(file_name) for file_name in file_names]


def _endings(path: str) -> list[str]:
    """The path, and the path without its first folder, and so on."""
    parts = path.split("/")
    return ["/".join(parts[first:]) for first in range(len(parts))]


def _numbers_of_files(records: Records, names: list[Any]) -> np.ndarray:
    keys = _keys_by_file_name(records, "select", names)
    found = {_plain_name(key) for key in keys if key is not None}
    if unknown := [name for name in names if _plain_name(name) not in found]:
        raise ValueError(
            f"select was given {counted(len(unknown), 'name')} that no image of the source has, such as "
            f"{unknown[0]!r}. Its own are in source.column({NAME_KEY!r})."
        )
    return np.flatnonzero([key is not None for key in keys])


class ValueGroups(NamedTuple):
    """Records that have the same value, numbered in the order in which the values first appear."""

    numbers: np.ndarray  # For each record.
    values: np.ndarray  # For each number: all whole numbers, all floats or all bytes.

    @classmethod
    def of(cls, records: Records, name: str, given: KeyOrValues, is_shuffled: bool) -> "ValueGroups":
        """`name` is the argument's, for errors."""
        argument = f"{name}={given!r}" if isinstance(given, str) else name
        values = values_for(records, name, given, is_shuffled)
        if values.size == len(values):
            values = values.reshape(-1)
        if values.ndim > 1 or any(map(np.ndim, values[:1])):
            raise ValueError(
                f"{argument} has several values for a record, and needs one. Pass a list of your own, "
                "with each record's rarest label, say, or source.column(key).argmax(1) for one-hot labels. "
                "Rows of a table that share a record can't be parted: write one row a record."
            )
        distinct, found = tf.unique(_comparable(records, argument, values), tf.int64)
        return cls(found.numpy(), distinct.numpy())

    def texts(self) -> tf.Tensor:
        """Each value as text, so that 7, 7.0 and "7" are the same group. Part of the stored order format."""
        if self.values.dtype == np.int64:
            return tf.as_string(self.values)
        return tf.constant(self.values if self.values.dtype == object else list(map(_text, self.values)))

    def spelt_in_two_ways(self) -> tuple[str, str] | None:
        """Two values that differ only in letter case or in spaces, if there are such."""
        spellings: dict[str, str] = {}
        if self.values.dtype == object:
            for value in self.values:
                text = value.decode(errors="surrogateescape")
                plain = "".join(unicodedata.normalize("NFC", text).casefold().split())
                # Bytes that are no text, such as a digest, have no letter case.
                if spellings.setdefault(plain, text) != text and plain.isprintable():
                    return spellings[plain], text
        return None

    def in_sorted_order(self) -> np.ndarray:
        """For each record, the number that its value has among the sorted values."""
        return np.argsort(np.argsort(self.values))[self.numbers]


def _comparable(records: Records, argument: str, values: np.ndarray) -> np.ndarray:
    """`values` as whole numbers, floats or bytes. Raises for one that is missing."""
    types = set(map(type, values)) if values.dtype == object else set()
    if types == {bytes}:
        return values
    if types and any(all(issubclass(each, kind) for each in types) for kind in (int | np.integer, float)):
        # Whole numbers that fit in no one type would come out as floats, and merge.
        exact = np.array(values.tolist())
        values = exact if exact.dtype.kind != "f" or issubclass(types.pop(), float) else values
    if np.can_cast(values.dtype, np.int64):
        return values.astype(np.int64)
    if values.dtype.kind == "f" and not np.isnan(values).any():
        return values + 0  # Or -0.0 would be a value of its own.
    texts = np.fromiter(map(_text, values), object, len(values))
    if None in texts:
        number = texts.tolist().index(None)
        place = number if records.places is None else records.places[number]
        raise ValueError(
            f"{argument} is {values[number]!r:.80} for record {place:,} ({records.name_of(number)}), and "
            "must be a number or text. Fill it in, or leave such records out with source.select(...)."
        )
    return texts


def _text(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, bytes):
        return bytes(value)
    if isinstance(value, numbers.Integral | np.bool_):
        return b"%d" % value
    if isinstance(value, float | np.floating) and not np.isnan(value):
        return b"%d" % value if value.is_integer() else np.format_float_positional(value).encode()
    if isinstance(value, np.datetime64) and not np.isnat(value):
        return np.datetime_as_string(value, unit="auto").encode()
    return None
