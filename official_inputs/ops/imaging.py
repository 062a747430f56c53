"""`Imaging`: how an image parser gets its pixels, which is `InputFn`'s choice and not the parser's."""

import uuid
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops import decoding
from official_inputs.ops.checks import rarely


class Imaging(NamedTuple):
    """A parser's first function is given one, if it has the parameter `oi_imaging`.

    Attributes:
        native: Whether to use the kernel.
        cache: A `new_cache`, or None to decode each time.
        number: That of the record, under which the cache holds its image.
        as_uint8: Whether to stop before normalising, which `Parser._arrival` does for a whole batch.
        partners: The other records that `Parser._partners` asks for, each with its own `Imaging`.
    """

    native: bool = False
    cache: tf.Tensor | None = None
    number: tf.Tensor | None = None
    as_uint8: bool = False
    partners: tuple[tuple[tf.Tensor, Any], ...] = ()

    def decoded(
        self,
        encoded: tf.Tensor,
        channels: int,
        cropper: decoding.Cropper | None = None,
        needed: decoding.Needed | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """What `decode_image` gives, and the box in that which is still to be cropped, if there is one."""
        if self.cache is None:
            return decoding.decode_image(encoded, channels, cropper, needed), None
        if needed:
            raise ValueError(
                "reduce_jpeg would be ignored: cache='decoded' keeps whole images. Leave it out, and make "
                "the stored images smaller with `official-inputs convert records --short_side=N`."
            )
        image = _cached(self.cache, self.number, encoded, channels)
        return image, cropper and cropper(tf.shape(image)[:2])


PLAIN = Imaging()


def new_cache() -> tf.Tensor:
    """An empty table from numbers to images, which is freed with its handle."""
    return tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)


def new_sendable_cache() -> tf.Tensor:
    """A `new_cache` for a service, whose workers each fill a copy. The original stays empty and alive."""
    return tf.raw_ops.MutableHashTableV2(
        key_dtype=tf.int64, value_dtype=tf.variant, shared_name=uuid.uuid4().hex
    )


def cached_bytes(cache: tf.Tensor) -> int:
    _, optionals = tf.raw_ops.LookupTableExportV2(table_handle=cache, Tkeys=tf.int64, Tvalues=tf.variant)
    return sum(_image_in(each).shape.num_elements() for each in tf.unstack(optionals))


def _image_in(optional: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.OptionalGetValue(
        optional=optional, output_types=[tf.uint8], output_shapes=[[None] * 3]
    )[0]


def _cached(cache: tf.Tensor, number: tf.Tensor, encoded: tf.Tensor, channels: int) -> tf.Tensor:
    # An optional shares its tensor's memory, where a string would be copied at each step of its way.
    held = tf.raw_ops.LookupTableFindV2(
        table_handle=cache, keys=number, default_value=tf.raw_ops.OptionalNone()
    )

    def decode() -> tf.Tensor:
        image = decoding.decode_image(encoded, channels)
        optional = tf.raw_ops.OptionalFromValue(components=[image])
        with tf.control_dependencies(
            [tf.raw_ops.LookupTableInsertV2(table_handle=cache, keys=number, values=optional)]
        ):
            return tf.identity(image)

    image = tf.cond(tf.raw_ops.OptionalHasValue(optional=held), lambda: _image_in(held), rarely(decode))
    image.set_shape([None, None, channels])
    return image
