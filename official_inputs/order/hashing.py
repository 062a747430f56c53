"""The integer hash and the permutation that all randomness in the order comes from.

Part of the stored order format (docs/formats.md). TensorFlow's own random ops won't do: the stateless
ones may change between versions, and `index_shuffle` is not a permutation for every size.
"""

import enum

import tensorflow as tf

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's
_FEISTEL_ROUNDS = 6


class Purpose(enum.IntEnum):
    """Keeps the keys that one seed gives for different purposes apart."""

    BLOCKS = 1
    WINDOWS = 2
    EXAMPLES = 3
    SPLITS = 4
    SOURCES = 5
    STREAMS = 6
    BUCKETS = 7
    GROUPS = 8
    STRATA = 9
    CLASSES = 10
    MEMBERS = 11
    CONTENTS = 12
    FILLERS = 13
    DOCUMENTS = 14


def _u64(value: int) -> tf.Tensor:
    return tf.constant(value % 2**64, tf.uint64)


def _fold_high_bits(x: tf.Tensor, shift: int) -> tf.Tensor:
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, _u64(shift)))


@tf.function(input_signature=[tf.TensorSpec(None, tf.int64)] * 2, autograph=False)
def _combine(key: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    x = tf.cast(key, tf.uint64) + (tf.cast(value, tf.uint64) + _u64(1)) * _u64(_GOLDEN_RATIO)
    x = _fold_high_bits(x, 30) * _u64(_MULTIPLIERS[0])
    x = _fold_high_bits(x, 27) * _u64(_MULTIPLIERS[1])
    return tf.cast(_fold_high_bits(x, 31), tf.int64)


def derive(key: tf.Tensor | int, *values: tf.Tensor | int) -> tf.Tensor:
    """Hashes `values` into `key`, one after the other. All are int64, and they broadcast."""
    key = tf.convert_to_tensor(key, tf.int64)
    for value in values:
        value = tf.convert_to_tensor(value, tf.int64)
        key = tf.ensure_shape(_combine(key, value), tf.broadcast_static_shape(key.shape, value.shape))
    return key


def root_key(seed: int, purpose: Purpose) -> tf.Tensor:
    """The key for one purpose. The seed is hashed, so that neighbouring seeds share nothing."""
    return derive(int(purpose), seed)


def example_seeds(seed: int, positions: tf.Tensor) -> tf.Tensor:
    """A stateless seed of shape [2] for each position."""
    return derive(root_key(seed, Purpose.EXAMPLES), positions[:, None], tf.constant([0, 1], tf.int64))


def chances(seeds: tf.Tensor, count: int) -> tf.Tensor:
    """`count` float32 numbers from 0 to below 1 for each of `seeds`, whatever other seeds are with it."""
    drawn = derive(derive(seeds[:, :1], seeds[:, 1:]), tf.range(count, dtype=tf.int64))
    return tf.cast(tf.bitwise.bitwise_and(drawn, 2**23 - 1), tf.float32) / 2**23


def _feistel(index: tf.Tensor, size: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Permutes the cells of the nearly square grid that just holds `size`."""
    width = tf.cast(tf.math.ceil(tf.sqrt(tf.cast(size, tf.float64))), tf.uint64)
    height = (size + width - _u64(1)) // width
    changed, other = index % width, index // width
    for number in range(_FEISTEL_ROUNDS):
        noise = (key + other + _u64(number * _GOLDEN_RATIO)) * _u64(_MULTIPLIERS[0])
        noise = tf.bitwise.right_shift(_fold_high_bits(noise, 32) * _u64(_MULTIPLIERS[1]), _u64(32))
        changed, other = other, (changed + noise) % (height if number % 2 else width)
    return other * width + changed


@tf.function(
    input_signature=[tf.TensorSpec([None], tf.int64), *[tf.TensorSpec(None, tf.int64)] * 2], autograph=False
)
def permute(index: tf.Tensor, size: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Where each `index` goes in the permutation of `range(size)` that `key` picks.

    `size` and `key` are scalars, or give one value for each index.
    """
    index, size, key = (tf.broadcast_to(tf.cast(x, tf.uint64), tf.shape(index)) for x in (index, size, key))

    def walk(values: tf.Tensor) -> list[tf.Tensor]:
        # A few cells of the grid lie outside the range. Going on from them always leads back in.
        outside = tf.where(values >= size)
        moved = _feistel(*(tf.gather(x, outside[:, 0]) for x in (values, size, key)))
        return [tf.ensure_shape(tf.tensor_scatter_nd_update(values, outside, moved), [None])]

    start = tf.ensure_shape(_feistel(index, size, key), [None])
    (values,) = tf.while_loop(lambda values: tf.reduce_any(values >= size), walk, [start])
    return tf.cast(values, tf.int64)
