"""`Mapped`: rows that lie in a mapped file, where the kernel reads them in place."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.ops.callbacks import in_python
from official_inputs.ops.rows import FlatRows, Shaped


@dataclasses.dataclass(frozen=True, eq=False)
class Mapped(Shaped):
    """Rows that begin at `offsets` in the bytes that `content` returns."""

    content: Callable[[], np.ndarray]
    offsets: tf.Tensor

    def opened(self) -> tuple[Any, Callable[[Any], tf.Tensor]]:
        return self.packed().opened()

    def packed(self) -> FlatRows:
        content, dtype = self.content, self.spec.dtype

        def decoded_cache(offsets: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
            stored, ends = content(), offsets + sizes * dtype.size
            parts = [stored[start:end] for start, end in zip(offsets, ends, strict=True)]
            return [np.concatenate(parts).view(dtype.as_numpy_dtype)]

        sizes = tf.reduce_prod(tf.cast(self.shapes, tf.int64), 1)
        (values,) = in_python(decoded_cache, [self.offsets, sizes], [tf.TensorSpec([None], dtype)])
        return FlatRows(self.spec, self.shapes, values, tf.cumsum(sizes, exclusive=True))
