"""A training example of the detection parsers: one scene, or a mosaic of four (Bochkovskiy et al. 2020)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.compat.tensorflow import NOT_INLINED
from official_inputs.ops import images
from official_inputs.ops.fitting import Form, Pending, Placement, fitted
from official_inputs.order.hashing import derive
from official_inputs.parsers.vision.objects import RecordReader
from official_inputs.parsers.vision.scenes import Draws, Scene, SceneOptions
from official_inputs.parsing.built_in import Context, Inputs

_PARTNERS = 3
_MARGIN = 0.25  # The tiles meet at least this share of the output away from its edges.

Columns = dict[str, tf.Tensor]  # With a row for each object.


class View(NamedTuple):
    """What the model sees."""

    image: Any  # `Pending`, or fitted.
    image_info: tf.Tensor
    objects: Columns


@dataclasses.dataclass(frozen=True, eq=False)
class TrainingViews:
    """Makes a record's `View` in training.

    Attributes:
        columns_of: Gives what the parser needs of a scene's objects.
        lists_objects: Whether the parser puts those into lists of `max_num_instances`.
    """

    options: SceneOptions
    reader: RecordReader
    padded_size: Sequence[int]
    columns_of: Callable[[Scene], Columns]
    lists_objects: bool = True

    @property
    def partners(self) -> int:
        """How many other records the pipeline has to read for each."""
        return _PARTNERS if self.options.mosaic_frequency else 0

    def __call__(self, example: dict[str, Any], one: Inputs, context: Context) -> View:
        """`example` is the parsed record of `one`."""

        def alone() -> View:
            scene = self._scene(example, one.seeds)
            return View(scene.image(context, self.padded_size), scene.image_info, self.columns_of(scene))

        def mosaic() -> View:
            return self._mosaic([one.records, *(record for record, _ in one.partners)], own_seed, context)

        def with_pixels(view: View) -> View:  # A branch can give only tensors.
            return view._replace(image=view.image.fitted())

        if not self.partners or not one.partners:  # `check` tries each record by itself.
            return alone()
        own_seed = derive(one.seeds, Draws.MOSAIC)
        if self.options.mosaic_frequency == 1:
            return mosaic()
        is_mosaic = tf.random.stateless_uniform([], own_seed) < self.options.mosaic_frequency
        return tf.cond(is_mosaic, lambda: with_pixels(mosaic()), lambda: with_pixels(alone()))

    def _scene(self, example: dict[str, Any], seed: tf.Tensor, tile: tf.Tensor | None = None) -> Scene:
        objects = self.reader.objects(example)
        if self.lists_objects:
            self.options.check_count(objects)
        return Scene(example[self.reader.image_key], objects, self.options, seed, tile)

    def _mosaic(self, records: list[Any], seed: tf.Tensor, context: Context) -> View:
        size = tf.constant(self.options.output_size, tf.float32)
        largest = [math.ceil(side * (1 - _MARGIN)) for side in self.options.output_size]
        chances = tf.random.stateless_uniform([3], derive(seed, 1))
        tiles = _tiles(size, _MARGIN + (1 - 2 * _MARGIN) * chances[:2])
        own_place = tf.cast(chances[2] * 4, tf.int32)

        # One function for all four, which keeps the graph small and the first batch early.
        @tf.function(autograph=False, experimental_attributes=NOT_INLINED)
        def filled_tile(record: Any, turn: tf.Tensor) -> tuple[tf.Tensor, Columns]:
            own_seed = derive(seed, 2, tf.cast(turn, tf.int64))
            scene = self._scene(self.reader.parse(record), own_seed, tiles[(own_place + turn) % 4])
            pixels = fitted(scene.pixels, scene.placement, Form("uint8", padded_size=largest))
            return pixels, self.columns_of(scene)

        filled = [filled_tile(record, tf.constant(turn)) for turn, record in enumerate(records)]
        if self.lists_objects and not self.options.drop_extra_objects:
            filled = _within_limit(filled, self.options.max_num_instances)
        pixels = tf.roll(tf.stack([each for each, _ in filled]), own_place, 0)
        parts = [
            images.as_lines(images.crop(pixels[n], tf.zeros([2], tf.int32), tiles[n, 2:])) for n in range(4)
        ]
        whole = tf.concat([tf.concat(parts[:2], 1), tf.concat(parts[2:], 1)], 0)
        whole = tf.reshape(whole, [*self.options.output_size, self.options.num_channels])
        return View(
            Pending(whole, Placement(), self.options.form(context, self.padded_size)),
            tf.stack([size, size, tf.ones([2]), tf.zeros([2])]),
            tf.nest.map_structure(lambda *rows: tf.concat(rows, 0), *(columns for _, columns in filled)),
        )


def _within_limit(tiles: list[tuple[tf.Tensor, Columns]], limit: int) -> list[tuple[tf.Tensor, Columns]]:
    """Makes a tile black and empty if the lists have no room for its objects, so that none is unlabelled."""
    kept, room = [], tf.constant(limit)
    for pixels, columns in tiles:
        count = tf.shape(next(iter(columns.values())))[0]
        fits = tf.cast(count <= room, tf.int32)
        room -= count * fits
        rows = {name: column[: count * fits] for name, column in columns.items()}
        kept.append((pixels * tf.cast(fits, tf.uint8), rows))
    return kept


def _tiles(size: tf.Tensor, centre: tf.Tensor) -> tf.Tensor:
    """The top, left, height and width of the four tiles, as one reads. `centre` is in fractions of `size`."""
    y, x = tf.unstack(tf.cast(tf.round(size * centre), tf.int32))
    below, beside = tf.unstack(tf.cast(size, tf.int32) - [y, x])
    return tf.stack([[0, 0, y, x], [0, x, y, beside], [y, 0, below, x], [y, x, below, beside]])
