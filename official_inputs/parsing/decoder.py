"""`Decoded`, and `Decoder`: the part of a parser whose results a decoded cache keeps."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import as_int
from official_inputs.files.storage import is_remote
from official_inputs.ops.datasets import as_element, as_tensor
from official_inputs.ops.graphs import computation_digest, impure_ops
from official_inputs.parsing.parser import Parser, built_in_of, image_function_of, stages_of
from official_inputs.reading.reader import Reader

_WAY_OUT = "Move that into a later function, with Parser.then, or use cache=True."


@dataclasses.dataclass(frozen=True)
class Decoded:
    """`InputFn`'s `cache`: decode each record once, keep the result on disk, and augment it anew each epoch.

    The cache is a mapped file that fills during the first epoch. Once it is full, no record is read. A user's
    processes on one machine share it, a restart finds it, and it may be larger than memory. Other records,
    another function or another `short_side` get a new one. `official-inputs cache` lists and clears them.

    Of a built-in image parser it keeps the decoded image, at a byte for each pixel and channel, and the
    labels. A cropped JPEG's pixels may then differ slightly, since it is no longer cropped while decoding. Of
    any other parser it keeps what the first function returns.

    | It refuses | Because |
    | --- | --- |
    | A first function with a seed, a random op, a variable, a file read or Python | Its result may change |
    | A first `batch` function whose rows vary in shape, or depend on each other | Batches change |
    | A `Stream`, but for an image parser outside training | Its records have no lasting numbers |
    | A disk that lacks room, as estimated from up to 32 records | It would stop in mid-epoch |

    A plain graph can't write to the file. So with `native=False`, in a saved pipeline, on a service's workers
    and on remote hosts, each keeps the same results in its own memory, and a `batch` function runs again.
    With `native=False` it is refused if that would take more than 80% of the memory.

    Attributes:
        short_side: Shrinks larger images to this short side before they are kept, with antialiasing.
            `InputFn.preprocess` then does the same. Boxes and `image_info` still describe the stored image.
            Give training and validation the same value.
        folder: A folder on this machine. By default the cache folder.
    """

    short_side: int | None = None
    folder: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.short_side is not None:
            object.__setattr__(self, "short_side", as_int("short_side", self.short_side, minimum=1))
        is_path = isinstance(self.folder, str | os.PathLike) and os.fspath(self.folder)
        if self.folder is not None and (not is_path or is_remote(os.fspath(self.folder))):
            raise ValueError(f"folder={self.folder!r} must be a folder on this machine, since it is mapped.")


class Decoder:
    """A parser's first function, or an image parser's `decode`, as one that returns a list of tensors.

    Attributes:
        is_batched: Whether `function` takes vectors of records and numbers, and not one of each.
        specs: Those of one record's tensors.
        is_stacked: Whether the results are dense and have fixed shapes.
    """

    def __init__(self, parser: Parser, options: Decoded, reader: Reader, rows_per_record: int) -> None:
        images, stages = image_function_of(parser), stages_of(parser)
        if not stages:
            raise ValueError("A decoded cache keeps what a parser gives, and there is none. Use cache=True.")
        if not reader.knows_numbers or not (images or reader.record_sets()):
            raise ValueError(
                "A decoded cache needs records' numbers, which a Stream lacks. Use oi.TFRecords."
            )
        if options.short_side and not images:
            raise ValueError("short_side needs a built-in image parser, which Parser.then may extend.")
        if not images and (first := built_in_of(parser)) and first.python_stages:
            raise ValueError(
                "Before a python= function, a decoded cache keeps only a built-in image parser's pixels. Use "
                "cache=True."
            )
        if not images and "seed" in stages[0].takes:
            raise ValueError(f"The parser's first function takes a seed, so it can't be cached. {_WAY_OUT}")
        self.options, self._reader, self._rows = options, reader, rows_per_record
        self.is_batched = parser.each is None

        def flat(record: tf.Tensor, number: tf.Tensor) -> list[tf.Tensor]:
            value = images.decode(record, options.short_side) if images else stages[0](record, None, number)
            value = tf.nest.map_structure(as_tensor, as_element(value))
            self._structure = tf.nest.map_structure(
                lambda x: x is not None and tf.type_spec_from_value(x), value
            )
            parts = [x for x in tf.nest.flatten(value, expand_composites=True) if x is not None]
            return [self._by_record(x, record) for x in parts] if self.is_batched else parts

        self._inputs = [
            tf.TensorSpec([None] if self.is_batched else [], kind) for kind in (tf.string, tf.int64)
        ]
        with tf.init_scope():
            self.function = tf.function(flat, autograph=False).get_concrete_function(*self._inputs)
        self.specs = [tf.TensorSpec(x.shape[self.is_batched :], x.dtype) for x in self.function.outputs]
        self.is_stacked = self._is_dense() and all(spec.shape.is_fully_defined() for spec in self.specs)
        if ops := impure_ops(self.function.graph.as_graph_def()):
            raise ValueError(
                f"The parser's first function has the op {ops[0]}, whose result may change between calls, "
                f"so it can't be cached. {_WAY_OUT}"
            )

    def _is_dense(self) -> bool:
        return all(not spec or isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(self._structure))

    def _by_record(self, rows: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        shape = rows.shape
        if not self._is_dense() or not shape.rank or shape[0] or not shape[1:].is_fully_defined():
            raise ValueError(
                "A decoded cache needs a `batch` function to give dense rows of one shape, for any number of "
                f"records, and this one gives {shape}. Pad to a fixed length, or use cache=True."
            )
        return tf.reshape(rows, [tf.size(records), self._rows, *shape[1:]])

    def unflattened(self, parts: Sequence[Any]) -> Any:
        """What the parser's function returns, from those tensors: one record's, or else columns of them."""
        if self.is_batched:
            parts = [
                tf.reshape(x, [x.shape[0] * self._rows if x.shape[0] else -1, *x.shape[2:]]) for x in parts
            ]
        found = iter(parts)

        def rebuilt(spec: Any) -> Any:
            own = [next(found) for _ in tf.nest.flatten(spec, expand_composites=True) if spec]
            return tf.nest.pack_sequence_as(spec, own, expand_composites=True) if spec else None

        return tf.nest.map_structure(rebuilt, self._structure)

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the function's ops, constants and tables."""
        with tf.init_scope():
            blank = tuple(tf.zeros([1] if self.is_batched else [], spec.dtype) for spec in self._inputs)
            inputs = tf.data.Dataset.from_tensors(blank)
            try:
                return computation_digest(inputs.map(lambda *pair: tuple(self.function(*pair))))
            except tf.errors.OpError as error:
                raise ValueError(
                    "The parser's first function holds something that can't be saved, so no later run could "
                    f"tell whether it is the same. {_WAY_OUT}"
                ) from error

    @functools.cached_property
    def record_bytes(self) -> float:
        """The mean size of some records' results. It raises if they show that rows depend on each other."""
        results = {}
        with tf.init_scope():
            spares = self._reader.spares()
            for slot in range(len(spares.numbers)):
                one = spares.at([slot] if self.is_batched else slot)
                with contextlib.suppress(tf.errors.OpError):  # The pipeline names or skips it.
                    results[slot] = [np.asarray(x) for x in self.function(one.records, one.numbers)]
            if self.is_batched and results:
                sound = spares.at(list(results))
                together = self.function(sound.records, sound.numbers)
                singly = map(np.concatenate, zip(*results.values(), strict=True))
                if not all(map(_are_close, map(np.asarray, together), singly)):
                    raise ValueError(
                        "A row of the parser's `batch` function depends on the others in its batch, so it "
                        f"can't be cached. {_WAY_OUT}"
                    )
        return sum(_num_bytes(x) for parts in results.values() for x in parts) / max(len(results), 1)


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    """Vector instructions may round the last of a batch's values in another way."""
    if tf.as_dtype(first.dtype).is_floating:
        return np.allclose(first.astype(float), second.astype(float), 1e-5, 1e-6, equal_nan=True)
    return np.array_equal(first, second)


def _num_bytes(values: np.ndarray) -> int:
    return values.nbytes + (sum(map(len, values.flat)) if values.dtype == object else 0)
