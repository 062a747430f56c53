"""Makes serialized `tf.train.Example`s in a graph. Two that are joined have the features of both."""

import tensorflow as tf

_BYTES = [bytes([value]) for value in range(256)]


def example_with(key: str, values: tf.Tensor) -> tf.Tensor:
    """For each string of `values`, the `Example` that has only that, under `key`."""
    name = key.encode()
    # From the inside out: a list's value, a feature's list, an entry's feature, an entry, and the features.
    fields = [b"\n", b"\n", b"\n" + _varint(len(name)) + name + b"\x12", b"\n", b"\n"]
    parts, sizes = [values], tf.strings.length(values)
    for opening in fields:
        parts, sizes = [opening, *_long_varint(sizes), *parts], sizes + len(opening) + 5
    return tf.strings.join(parts)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _long_varint(numbers: tf.Tensor) -> list[tf.Tensor]:
    """Five bytes of seven bits, whether each number needs them or not."""
    *lower, highest = (numbers // 128**power % 128 for power in range(5))
    return [tf.gather(_BYTES, byte) for byte in (*(digit + 128 for digit in lower), highest)]
