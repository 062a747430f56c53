"""The class or group of each record, from a feature's key or from one value a record."""

import numbers
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.files.record_set import Records
from official_inputs.sources.given import KeyOrValues, values_for


class Categories(NamedTuple):
    """Records that have the same value, numbered in the order in which the values first appear."""

    numbers: np.ndarray  # For each record.
    values: np.ndarray  # For each number: all whole numbers, all floats or all bytes.

    @classmethod
    def of(cls, records: Records, name: str, given: KeyOrValues, is_shuffled: bool) -> "Categories":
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
        for value in self.values if self.values.dtype == object else ():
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
