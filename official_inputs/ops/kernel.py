"""The kernel: crops, flips, resizes, normalises and pads a batch of images in one pass, without the GIL.

Its arithmetic is that of TensorFlow's `ResizeBilinear`, operation for operation, so that the bytes are the
same. So it must never be compiled with `fastmath`. Indexes are unsigned, which spares Numba's test for
negative ones.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import float32, int32, uint32, uint64
from numba.core import cgutils
from numba.extending import intrinsic

from official_inputs.ops.compiling import compiled_once

FLOAT32, BFLOAT16, FLOAT16, UINT8 = range(4)
# The columns of an image's row in the table. START is where its first pixel is in the source.
START, SIZE, BOX, FLIPS_BEFORE, SCALED, FLIPS_AFTER, CORNER, MOST, IS_FINISHED = 0, 1, 3, 7, 8, 10, 11, 13, 15

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# With no counting of references, a slice costs nothing.
_compiled = numba.njit(**_OPTIONS, _nrt=False, forceinline=True, no_cpython_wrapper=True)
_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)


def table_of(starts: np.ndarray, sizes: np.ndarray, placement: Any, is_finished: Any) -> np.ndarray:
    """What `fit` takes for a batch's `Placement`. An image that `is_finished` is its result's bytes."""
    box, flips_before, scaled, flips_after, window, _ = placement
    table = np.zeros((len(starts), IS_FINISHED + 1), np.int64)
    table[:, START], table[:, SIZE:BOX], table[:, IS_FINISHED] = starts, sizes, is_finished
    if box is None:
        table[:, BOX + 2 : BOX + 4] = sizes
    else:
        table[:, BOX : BOX + 4] = box
    table[:, FLIPS_BEFORE] = False if flips_before is None else flips_before
    table[:, SCALED : SCALED + 2] = table[:, BOX + 2 : BOX + 4] if scaled is None else scaled
    table[:, FLIPS_AFTER] = False if flips_after is None else flips_after
    table[:, CORNER:MOST], table[:, MOST : MOST + 2] = window or (0, table[:, SCALED : SCALED + 2])
    return table


@_compiled
def _visible(row: np.ndarray, axis: int, padded: int) -> int:
    """How many lines or columns of the output the image fills. It checks all that the indexes rely on."""
    start, length, corner = row[BOX + axis], row[BOX + 2 + axis], row[CORNER + axis]
    if start < 0 or length < 1 or start + length > row[SIZE + axis]:
        raise ValueError("The box must be a part of the image.")
    visible = min(row[MOST + axis], row[SCALED + axis] - corner)
    if corner < 0 or visible < 1:
        raise ValueError("The window must show a part of the scaled image.")
    if visible > padded:
        raise ValueError("The padded size must hold what is visible.")
    return visible


@_compiled
def _between(place: int, size: int, scaled: int) -> tuple[int, int, float]:
    """The two lines or columns that a result lies between, and how far it is towards the second."""
    at = (float32(place) + float32(0.5)) * (float32(size) / float32(scaled)) - float32(0.5)
    below = math.floor(at)
    return min(max(below, 0), size - 1), min(max(math.ceil(at), 0), size - 1), at - float32(below)


@_compiled
def _tabulate_columns(
    row: np.ndarray, channels: int, pairs: np.ndarray, weights: np.ndarray
) -> tuple[int, int]:
    """Finds each visible pixel's two neighbours, within the span of a line's values that it returns."""
    width, scaled = row[BOX + 3], row[SCALED + 1]
    lowest, highest = width, 0
    for pixel in range(len(weights)):
        x = row[CORNER + 1] + pixel
        first, second, weights[pixel] = _between(scaled - 1 - x if row[FLIPS_AFTER] else x, width, scaled)
        if row[FLIPS_BEFORE]:
            first, second = width - 1 - first, width - 1 - second
        pairs[pixel, 0], pairs[pixel, 1] = first * channels, second * channels
        lowest, highest = min(lowest, first, second), max(highest, first, second)
    for pixel in range(len(weights)):
        pairs[pixel, 0] -= lowest * channels
        pairs[pixel, 1] -= lowest * channels
    return lowest * channels, (highest + 1) * channels


@intrinsic
def _blend_pixel(_: Any, line: Any, first: Any, second: Any, weight: Any, out: Any, place: Any) -> Any:
    """`a + (b - a) * weight` for a pixel's three channels and one spare value, as one vector.

    Numba vectorises only loops, and a channel at a time the kernel takes a third longer.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), 4)

        def pointer(array_at: int, index_at: int) -> Any:
            kind, index = signature.args[array_at], arguments[index_at]
            array = context.make_array(kind)(context, builder, arguments[array_at])
            if context.enable_boundscheck:
                cgutils.do_boundscheck(context, builder, builder.add(index, index.type(3)), array.nitems)
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        a, b = (builder.load(pointer(0, index_at), align=4) for index_at in (1, 2))
        weights = vector(ir.Undefined)
        for lane in range(4):
            weights = builder.insert_element(weights, arguments[3], ir.IntType(32)(lane))
        builder.store(builder.fadd(a, builder.fmul(builder.fsub(b, a), weights)), pointer(4, 5), align=4)

    return numba.void(line, uint64, uint64, float32, out, uint64), generate


@_compiled
def _blend_across(
    line: np.ndarray, wide: np.ndarray, pairs: np.ndarray, weights: np.ndarray, channels: int, out: np.ndarray
) -> None:
    for index in range(uint64(len(line))):
        wide[index] = float32(line[index])
    if channels == 1:
        for pixel in range(uint64(len(weights))):
            a = wide[pairs[pixel, 0]]
            out[pixel] = a + (wide[pairs[pixel, 1]] - a) * weights[pixel]
    else:
        for pixel in range(uint64(len(weights))):
            _blend_pixel(wide, pairs[pixel, 0], pairs[pixel, 1], weights[pixel], out, uint64(3) * pixel)


@_compiled
def _rounded(bits: int, dropped: int) -> int:
    """Drops the low bits, to the nearest, and from a tie to the even."""
    return uint32(bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped


@_compiled
def _as_float16(value: float) -> int:
    bits = np.float32(value).view(np.uint32)
    size = uint32(bits & 0x7FFFFFFF)
    normal = min(_rounded(uint32(size - ((127 - 15) << 23)), 13), 0x7C00)
    # Floats next to one half are as far apart as float16's subnormal numbers, so the sum rounds.
    tiny = np.float32(abs(value) + float32(0.5)).view(np.uint32) - np.float32(0.5).view(np.uint32)
    return (bits >> 16 & 0x8000) | (int32(tiny) if abs(value) < float32(2.0**-14) else int32(normal))


@_compiled
def _blend_down(
    top: np.ndarray, bottom: np.ndarray, weight: float, scaling: np.ndarray, kind: int, out: np.ndarray
) -> None:
    """Writes one line, whose bytes are `out`."""
    count, mean, factor = uint64(len(top)), scaling[0], scaling[1]
    if kind == UINT8:
        for i in range(count):
            out[i] = int32(top[i] + (bottom[i] - top[i]) * weight + float32(0.5))
    elif kind == FLOAT32:
        floats = out.view(np.float32)
        for i in range(count):
            floats[i] = (top[i] + (bottom[i] - top[i]) * weight - mean[i]) * factor[i]
    else:
        halves = out.view(np.uint16)
        for i in range(count):
            value = (top[i] + (bottom[i] - top[i]) * weight - mean[i]) * factor[i]
            halves[i] = (
                _as_float16(value) if kind == FLOAT16 else _rounded(np.float32(value).view(np.uint32), 16)
            )


@_compiled
def _fit_one(
    source: np.ndarray,
    row: np.ndarray,
    channels: int,
    scaling: np.ndarray,
    kind: int,
    out: np.ndarray,
    pairs: np.ndarray,
    weights: np.ndarray,
    wide: np.ndarray,
    lines: np.ndarray,
) -> None:
    """Fits one image. The last four arguments are scratch memory."""
    line_bytes, stride = out.shape[1], row[SIZE + 1] * channels
    if row[IS_FINISHED]:
        for y in range(min(len(out), row[SIZE] * stride // line_bytes)):
            finished = source[row[START] + y * line_bytes :]
            for index in range(uint64(line_bytes)):
                out[y, index] = finished[index]
        return
    height, width = _visible(row, 0, len(out)), _visible(row, 1, len(weights))
    left, right = _tabulate_columns(row, channels, pairs, weights[:width])
    start, count = row[START] + row[BOX] * stride + row[BOX + 1] * channels, width * channels
    done = -1  # The last line that was blended across. Even ones are kept in one slot, and odd in the other.
    for y in range(height):
        first, second, weight = _between(row[CORNER] + y, row[BOX + 2], row[SCALED])
        for line in range(max(first, done + 1), second + 1):
            at = start + line * stride
            _blend_across(
                source[at + left : at + right], wide, pairs, weights[:width], channels, lines[line & 1]
            )
        done = second
        _blend_down(lines[first & 1][:count], lines[second & 1], weight, scaling, kind, out[y])
    for y in range(len(out)):
        padding = out[y][count * (line_bytes // scaling.shape[1]) if y < height else 0 :]
        for index in range(uint64(len(padding))):
            padding[index] = 0


@compiled_once(
    numba.void(
        _BYTES, numba.int64[:, ::1], numba.int64, float32[:, ::1], numba.int64, numba.uint8[:, :, ::1]
    ),
    **_OPTIONS,
)
def fit(
    source: np.ndarray, table: np.ndarray, channels: int, scaling: np.ndarray, kind: int, out: np.ndarray
) -> None:
    """Fits the images of `table`.

    Args:
        source: Holds the images' pixels.
        table: From `table_of`.
        channels: 1 or 3.
        scaling: Two rows, with the mean and the factor for each value of an output line.
        kind: The output's type.
        out: For each image, the bytes of each of its lines.
    """
    values = scaling.shape[1]
    pairs, weights = np.empty((values // channels, 2), np.uint32), np.empty(values // channels, np.float32)
    widest = 0
    for row in table:
        if row[START] < 0 or row[START] + row[SIZE] * row[SIZE + 1] * channels > len(source):
            raise ValueError("The image must lie in the source.")
        widest = max(widest, 0 if row[IS_FINISHED] else row[SIZE + 1])
    # Each has room for the spare value.
    wide, lines = np.zeros(widest * channels + 1, np.float32), np.empty((2, values + 1), np.float32)
    for image in range(len(table)):
        _fit_one(source, table[image], channels, scaling, kind, out[image], pairs, weights, wide, lines)
