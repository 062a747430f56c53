"""Which record stands at each position when classes are balanced. Part of the stored order format.

The classes are halved again and again. At each fork, the positions are cut into as many equal intervals as
the lighter half is due, and a hash gives it one position of each. So the shares hold over every stretch,
and still no class has a fixed place in a step, or on a host.
"""

import dataclasses
import decimal
import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.shuffles import Lanes, Order

# The weights add up to about this at most. Products of two such numbers fit in an int64.
_PARTS = 2**30


def class_weights(sizes: np.ndarray, power: float) -> np.ndarray:
    """Whole numbers in the ratios of `sizes ** power`. They are exact for the powers 0 and 1."""
    distinct, which, counts = np.unique(sizes, return_inverse=True, return_counts=True)
    # The last bit of a float's power differs between machines.
    with decimal.localcontext(decimal.Context(prec=28, rounding=decimal.ROUND_HALF_EVEN)):
        powers = [decimal.Decimal(size) ** decimal.Decimal(power) for size in distinct.tolist()]
        total = sum(each * count for each, count in zip(powers, counts.tolist(), strict=True))
        scale = decimal.Decimal(_PARTS) / 2 ** int(total).bit_length()
        return np.array([max(round(each * scale), 1) for each in powers], np.int64)[which]


@tf.function(
    input_signature=[*[tf.TensorSpec([None], tf.int64)] * 2, tf.TensorSpec([], tf.int64)], autograph=False
)
def classes_and_turns(positions: tf.Tensor, edges: tf.Tensor, key: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The class at each position, and how many earlier positions have it. `edges` sums the weights from 0."""

    def descend(low: tf.Tensor, high: tf.Tensor, turn: tf.Tensor) -> list[tf.Tensor]:
        middle = (low + high + 1) // 2
        start, cut, stop = (tf.gather(edges, each) for each in (low, middle, high))
        total, light = stop - start, tf.minimum(cut - start, stop - cut)
        is_fork, light = light > 0, tf.maximum(light, 1)
        # The intervals repeat after `total` positions, which keeps the products small.
        place = turn % total
        interval = place * light // total
        first, after = (((interval + step) * total + light - 1) // light for step in (0, 1))
        earlier = turn // total * light + interval
        chosen = first + derive(key, middle, earlier) % (after - first)
        is_light = place == chosen
        own_turn = tf.where(is_light, earlier, turn - earlier - tf.cast(chosen < place, tf.int64))
        goes_right = is_fork & (is_light == (stop - cut < cut - start))
        found = (
            tf.where(goes_right, middle, low),
            tf.where(goes_right, high, middle),
            tf.where(is_fork, own_turn, turn),
        )
        return [tf.ensure_shape(each, [None]) for each in found]

    zeros = tf.zeros_like(positions)
    classes, _, turns = tf.while_loop(
        lambda low, high, _: tf.reduce_any(high - low > 1),
        descend,
        [zeros, zeros + tf.size(edges, tf.int64) - 1, positions],
    )
    return classes, turns


@dataclasses.dataclass(frozen=True, eq=False)
class BalancedOrder(Order):
    """Each class at its share. A class goes through its own records in a new order each time."""

    edges: tf.Tensor  # The weights of the classes before each, and then of all.
    members: tf.Tensor  # The records' numbers, class after class.
    starts: tf.Tensor  # Where each class begins in `members`, and the last one ends.
    digest: str

    @classmethod
    def of(cls, classes: np.ndarray, power: float, seed: int | None) -> "BalancedOrder":
        """`classes` has a number for each record. They count from 0, and none is left out."""
        sizes, narrow = np.bincount(classes), np.min_scalar_type(classes.max())
        # NumPy sorts numbers of up to 16 bits in linear time.
        members = np.argsort(classes.astype(narrow), kind="stable")
        edges, starts = (np.append(0, np.cumsum(each)) for each in (class_weights(sizes, power), sizes))
        digest = hashlib.sha256(classes.astype("<i8").tobytes() + edges.astype("<i8").tobytes())
        members = members.astype(np.int32 if len(classes) < 2**31 else np.int64)
        with tf.init_scope():
            tables = tf.constant(edges), tf.constant(members), tf.constant(starts)
        return cls(Lanes.even(len(classes), 1, 1), seed, *tables, digest.hexdigest()[:16])

    def numbers(self, epoch: tf.Tensor, places: tf.Tensor) -> tf.Tensor:
        return self.records_in_lanes(epoch, places % 1, places)

    def records_in_lanes(self, epoch: tf.Tensor, lane: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
        seed, positions = 0 if self.seed is None else self.seed, epoch * self.lanes.size + depth
        classes, turns = classes_and_turns(positions, self.edges, root_key(seed, Purpose.CLASSES))
        starts = tf.gather(self.starts, classes)
        sizes = tf.gather(self.starts, classes + 1) - starts
        slots = turns % sizes
        if self.seed is not None:
            slots = permute(slots, sizes, derive(root_key(seed, Purpose.MEMBERS), classes, turns // sizes))
        return tf.cast(tf.gather(self.members, starts + slots), tf.int64)

    def facts(self) -> dict[str, Any]:
        # Blocks have no part in this order, so a copy on other storage has the same fingerprint.
        return {"block_bytes": None, "the hash of the balanced classes and their shares": self.digest}
