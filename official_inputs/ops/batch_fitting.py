"""Fits a batch of images: in one call of the kernel where that is allowed, or else one by one."""

import concurrent.futures
import functools
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops.buffers import new_array
from official_inputs.ops.callbacks import in_python
from official_inputs.ops.checks import rarely
from official_inputs.ops.fitting import Form, Pending, Placement, fitted
from official_inputs.ops.mapped import Mapped
from official_inputs.ops.rows import FlatRows, Shaped, map_rows

# A batch holds its images until the kernel has run. A larger one is fitted at once, by TensorFlow's ops.
_MOST_HELD_BYTES = 2**21
_BYTES_A_THREAD = 2**22

_LOG = logging.getLogger(__name__)


def map_and_fit(function: Callable[..., Any], *columns: Any, native: bool) -> Any:
    """`map_rows` for a function whose result holds `Pending` images, which come out fitted."""
    forms: dict[int, Form] = {}
    traced: list[Any] = []

    def row(*values: Any) -> list[Any]:
        traced[:] = [result := function(*values)]
        leaves = tf.nest.flatten(result)
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, Pending) and native and _suits_kernel(leaf.pixels, leaf.placement):
                forms[place], leaves[place] = leaf.form, _held(leaf)
            elif isinstance(leaf, Pending):
                leaves[place] = leaf.fitted()
        return leaves

    leaves = map_rows(row, *columns)
    for place, form in forms.items():
        pixels, placement, is_finished = leaves[place]
        leaves[place] = _by_kernel(pixels, placement, is_finished, form)
    return tf.nest.pack_sequence_as(traced[0], leaves)


def fit_batch(images: Any, placement: Placement, form: Form, *, native: bool) -> tf.Tensor:
    """Does what `fitted` does, for each image of a batch.

    Args:
        images: Stacked, or `Shaped`.
        placement: Where each goes in the output.
        form: The output's size, type and scaling.
        native: Whether the kernel may be used.

    Returns:
        The stacked images, with the same bytes either way.
    """
    if native and _suits_kernel(images.spec if isinstance(images, Shaped) else images, placement):
        return _by_kernel(images, placement, False, form)
    return map_rows(lambda image, own: fitted(image, own, form), images, placement)


def _suits_kernel(pixels: tf.Tensor | tf.TensorSpec, placement: Placement) -> bool:
    return pixels.dtype == tf.uint8 and placement.method == "bilinear" and has_kernel()


def _held(image: Pending) -> tuple[tf.Tensor, Placement, tf.Tensor]:
    """The pixels, the placement, and whether those pixels were so many that they are the result's bytes."""
    pixels, placement, form = image.pixels, image.placement, image.form._replace(channels_first=False)
    if pixels.shape.is_fully_defined():
        return pixels, placement, tf.constant(False)

    def finished() -> tf.Tensor:
        return tf.reshape(tf.bitcast(fitted(pixels, placement, form), tf.uint8), [1, -1, pixels.shape[2]])

    is_large = tf.size(pixels) > _MOST_HELD_BYTES
    held = tf.cond(is_large, rarely(finished), lambda: pixels)
    held.set_shape([None, None, pixels.shape[2]])
    return held, placement, is_large


def _by_kernel(images: Any, placement: Placement, is_finished: Any, form: Form) -> tf.Tensor:
    """The output's size has to be fixed: by the form, or else by the placement or the images."""
    rows = images if isinstance(images, Shaped) else FlatRows.of(images)
    count = (rows.shapes if images is rows else images).shape[0]
    size = form.padded_size or placement.scaled or rows.spec.shape[:2]
    shape, dtype = [*size, rows.spec.shape[2]], tf.as_dtype(form.dtype)
    if isinstance(rows, Mapped):
        given = rows.content, rows.offsets, rows.shapes, placement, is_finished
    else:
        packed = rows.packed()
        given = packed.values, packed.starts, packed.shapes, placement, is_finished
    # The callback outlives the graph, so it holds no tensor.
    tensors = [leaf for leaf in tf.nest.flatten(given) if tf.is_tensor(leaf)]
    others = tf.nest.map_structure(lambda leaf: ... if tf.is_tensor(leaf) else leaf, given)
    leaves, fit = tf.nest.flatten(others), _BatchFitter(shape, form)

    def kernel(*arrays: np.ndarray) -> list[np.ndarray]:
        found = iter(arrays)
        return [fit(*tf.nest.pack_sequence_as(others, [next(found) if x is ... else x for x in leaves]))]

    (result,) = in_python(kernel, tensors, [tf.TensorSpec([count, *shape], fit.stored_type)], is_pure=True)
    result = tf.bitcast(result, dtype) if dtype.size == 2 else result
    return tf.transpose(result, [0, 3, 1, 2]) if form.channels_first else result


class _BatchFitter:
    """Calls the kernel on NumPy arrays, for outputs of one `shape` and `form`."""

    def __init__(self, shape: Sequence[int], form: Form) -> None:
        from official_inputs.ops import kernel  # Numba takes half a second to load.

        self._kernel, self._shape, self._kind = kernel, shape, getattr(kernel, form.dtype.upper())
        self.stored_type = np.dtype("uint16" if form.dtype.endswith("16") else form.dtype)
        _, width, channels = shape
        mean, stddev = np.array([form.mean or [0] * channels, form.stddev or [1] * channels], np.float32)
        self._scaling = np.tile([mean, 1 / stddev], width)

    def __call__(
        self, source: Any, starts: np.ndarray, shapes: np.ndarray, placement: Placement, is_finished: Any
    ) -> np.ndarray:
        source = source() if callable(source) else source
        table = self._kernel.table_of(starts, shapes[:, :2], placement, is_finished)
        result = new_array([len(table), *self._shape], self.stored_type)
        lines = result.reshape(len(table), self._shape[0], -1).view(np.uint8)

        def fit(part: slice) -> None:
            self._kernel.fit(source, table[part], self._shape[2], self._scaling, self._kind, lines[part])

        # Two batches are parsed at a time, so each has half the cores.
        parts = max(min((os.cpu_count() or 1) // 2, result.nbytes // _BYTES_A_THREAD, len(table)), 1)
        edges = [len(table) * part // parts for part in range(parts + 1)]
        list((map if parts == 1 else _threads().map)(fit, map(slice, edges, edges[1:])))
        return result


@functools.cache
def _threads() -> concurrent.futures.Executor:
    return concurrent.futures.ThreadPoolExecutor(os.cpu_count())


@functools.cache
def has_kernel() -> bool:
    """Whether the kernel gives the bytes of TensorFlow's ops here. The first call loads or compiles it.

    On processors other than x86-64, TensorFlow's may fuse a multiplication and an addition, and round less.
    """
    random, placement = np.random.default_rng(0), Placement(scaled=(23, 31))
    # Each way in which TensorFlow resizes: one channel, and three that grow or shrink.
    for shape in [(13, 17, 3), (83, 97, 3), (41, 29, 1)]:
        form = Form("float32", [123.675, 116.28, 103.53][: shape[2]], [58.395, 57.12, 57.375][: shape[2]])
        with tf.init_scope(), tf.device("CPU"):
            image = tf.constant(random.integers(0, 256, shape, np.uint8))
            ours, theirs = _by_kernel(image[None], placement, False, form), fitted(image, placement, form)
            if ours.numpy().tobytes() != theirs.numpy().tobytes():
                _LOG.info("The kernel is off: on this processor, its pixels differ from TensorFlow's.")
                return False
    return True
