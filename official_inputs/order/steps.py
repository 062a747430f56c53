"""Which positions make each step."""

import dataclasses
import enum

from official_inputs.order.geometry import ceil_div

# More positions than any run reaches, with room left in an int64.
ENDLESS = 2**62


class Remainder(str, enum.Enum):
    """What a short last step becomes."""

    PARTIAL = "partial"
    PAD = "pad"
    DROP = "drop"


@dataclasses.dataclass(frozen=True)
class Schedule:
    """A run as *passes*, each cut into steps with one remainder at its end.

    Training is one pass over all its epochs. Otherwise each epoch is a pass.
    """

    num_examples: int
    batch_size: int
    training: bool
    epochs: int | None  # None is endless.
    remainder: Remainder

    def __post_init__(self) -> None:
        if self.steps_per_pass == 0:
            raise ValueError(
                f"remainder='drop' leaves no step: global_batch_size={self.batch_size} is more than the "
                f"{self.pass_size} examples. Use a smaller batch, or remainder='partial' or 'pad'."
            )

    def _steps_in(self, positions: int) -> int:
        drop = self.remainder is Remainder.DROP
        return positions // self.batch_size if drop else ceil_div(positions, self.batch_size)

    @property
    def pass_size(self) -> int:
        """The positions from the start of one pass to the start of the next."""
        if not self.training:
            return self.num_examples
        if self.epochs is None:
            return ENDLESS - ENDLESS % self.batch_size
        return self.epochs * self.num_examples

    @property
    def num_passes(self) -> int:
        return 1 if self.training else self.epochs or ENDLESS // self.pass_size

    @property
    def steps_per_pass(self) -> int:
        return self._steps_in(self.pass_size)

    @property
    def steps_per_epoch(self) -> int:
        return self._steps_in(self.num_examples)

    @property
    def num_steps(self) -> int | None:
        return None if self.epochs is None else self.num_passes * self.steps_per_pass

    @property
    def rows_per_pass(self) -> int:
        """The positions of a pass that are given: all but a dropped remainder."""
        return min(self.pass_size, self.steps_per_pass * self.batch_size)

    @property
    def short_rows(self) -> int:
        """The rows of a pass's last step, or 0 if that is a whole one."""
        return self.rows_per_pass % self.batch_size

    def borrows(self, replicas: int) -> bool:
        """Empty batches break real models, so a last step with fewer rows than replicas takes some more."""
        return self.remainder is Remainder.PARTIAL and 0 < self.short_rows < replicas

    def positions(self, step: int) -> range:
        number, step_in_pass = divmod(step, self.steps_per_pass)
        origin = number * self.pass_size
        start = origin + step_in_pass * self.batch_size
        return range(start, min(start + self.batch_size, origin + self.rows_per_pass))
