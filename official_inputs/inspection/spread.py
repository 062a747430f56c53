"""The least, the mean and the greatest of many numbers, in constant memory."""

import math

import numpy as np


class Spread:
    def __init__(self) -> None:
        self.count, self.total, self.not_finite = 0, 0.0, 0
        self._least, self._greatest = math.inf, -math.inf

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
        self.not_finite += len(values) - len(finite)
        if len(finite):
            self.count += len(finite)
            self.total += float(finite.sum(dtype=np.float64))
            self._least = min(self._least, finite.min().item())
            self._greatest = max(self._greatest, finite.max().item())

    def summary(self) -> dict[str, float] | None:
        if not self.count:
            return None
        return {"min": self._least, "mean": self.total / self.count, "max": self._greatest}
