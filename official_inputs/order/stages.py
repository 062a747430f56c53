"""Where a run that changes stands at any step. Part of the stored order format.

A *stage* is a stretch of steps with one batch size, one set of sources and one set of weights. It says where
each source stood when it began, so all its steps are arithmetic again.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from official_inputs.order.mixing import Shares, counts_before
from official_inputs.order.shuffles import ceil_div

# Among the facts of a packed source: its documents, its rows' length, and how an epoch goes on in longer
# ones.
DOCUMENTS, ROW_LENGTH, CARRY = "documents", "the Pack's length", "carry"


@dataclasses.dataclass(frozen=True)
class Cursor:
    """Where one source stands.

    Attributes:
        facts: What decides its order beside the seed, such as the digest of its `records`.
        seed: That of its order.
        position: Its own, as if it had always had these records.
        info, inventory: Digests of what its ids mean, and of the list of its files. None if they are unknown.
        earlier: Itself before it grew, at the position where those records end.
    """

    facts: Mapping[str, Any]
    seed: int | None
    position: int = 0
    info: str | None = None
    inventory: str | None = None
    earlier: "Cursor | None" = None

    @property
    def size(self) -> int:
        return self.facts["num_examples"]

    @property
    def first_position(self) -> int:
        """Where its first epoch with these records begins."""
        return self.earlier.position // self.earlier.size * self.size if self.earlier else 0

    def advanced(self, count: int) -> "Cursor":
        is_past = self.position + count >= self.first_position
        return dataclasses.replace(
            self, position=self.position + count, earlier=None if is_past else self.earlier
        )

    def grown_to(self, larger: "Cursor") -> "Cursor":
        """The cursor of a source that ends the running epoch, and then has the records of `larger`."""
        epochs = self.first_position // self.size if self.earlier else ceil_div(self.position, self.size)
        left = epochs * self.size - self.position
        running = self.earlier or dataclasses.replace(self, position=epochs * self.size)
        if left and larger.facts.get(ROW_LENGTH) != self.facts.get(ROW_LENGTH):
            # As many of the rows that are left as fit make one of the longer rows.
            together, first = running.facts.get(CARRY, (1, 0))
            first = max(first, running.size - left * together)
            together = max(larger.facts[ROW_LENGTH] // running.facts[ROW_LENGTH], together)
            left = ceil_div(running.size - first, together)
            running = dataclasses.replace(running, facts={**running.facts, CARRY: [together, first]})
        return dataclasses.replace(
            larger, seed=self.seed, position=epochs * larger.size - left, earlier=running if left else None
        )

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Cursor":
        return cls(**{**fields, "earlier": fields["earlier"] and cls.from_json(fields["earlier"])})


class Pace(NamedTuple):
    """How a run counts, in all its stages.

    Attributes:
        epochs: Those of a *loop*, which ends with a remainder. None if the run is endless.
        drops: Whether that remainder is left out.
        repeats: How many positions in a row each record has.
    """

    epochs: int | None
    drops: bool
    repeats: int

    def steps_in(self, positions: int, batch_size: int) -> int:
        return positions // batch_size if self.drops else ceil_div(positions, batch_size)


class Loops(NamedTuple):
    """The loops of a stage. It begins with the `rest` of loop `number`, and each later one has `size`."""

    number: int
    rest: int
    rest_steps: int
    size: int
    steps: int


@dataclasses.dataclass(frozen=True)
class Stage:
    """Its step `step` begins at `position`.

    Attributes:
        batch_size: In records.
        cursors: As they stood after `origin` records. Those that are read come first, and then any that rest.
        shares: Those of the sources that are read, if they are mixed.
        batching: The facts of its `Bucket`.
    """

    step: int
    position: int
    batch_size: int
    origin: int
    cursors: tuple[Cursor, ...]
    shares: Shares | None
    batching: Mapping[str, Any]

    @property
    def active(self) -> tuple[Cursor, ...]:
        return self.cursors[: len(self.shares or [0])]

    def loops(self, pace: Pace) -> Loops:
        """For a finite run, which has one source."""
        assert pace.epochs
        size = pace.epochs * self.cursors[0].size * pace.repeats
        own = self.position + (self.cursors[0].position - self.origin) * pace.repeats
        # What an earlier plan of packed rows has left may be more than a whole epoch of today's.
        number = max(own, (self.cursors[0].first_position - 1) * pace.repeats) // size
        rest = (number + 1) * size - own
        steps = [pace.steps_in(positions, self.batch_size) for positions in (rest, size)]
        return Loops(number, rest, steps[0], size, steps[1])

    def loop_end(self, number: int, pace: Pace) -> int:
        """The step after the last of loop `number`."""
        loops = self.loops(pace)
        return self.step + loops.rest_steps + (number - loops.number) * loops.steps

    def position_at(self, step: int, pace: Pace) -> int:
        steps = step - self.step
        if not pace.epochs or steps < (loops := self.loops(pace)).rest_steps:
            return self.position + steps * self.batch_size
        whole, steps = divmod(steps - loops.rest_steps, loops.steps)
        return self.position + loops.rest + whole * loops.size + steps * self.batch_size

    def window_at(self, step: int, window: int, pace: Pace) -> range:
        """The steps that are made together with `step`, if `window` are at a time."""
        first, end = self.step, None
        if pace.epochs:
            number = self.moved_to(step, pace).loops(pace).number
            end = self.loop_end(number, pace)
            first = first if number == self.loops(pace).number else self.loop_end(number - 1, pace)
        start = step - (step - first) % window
        return range(start, min(start + window, end or start + window))

    def moved_to(self, step: int, pace: Pace) -> "Stage":
        """The same positions, counted from `step`."""
        return dataclasses.replace(self, step=step, position=self.position_at(step, pace))

    def settled(self, pace: Pace) -> "Stage":
        """With the cursors where they stand at its first step, so that they or their shares may change."""
        origin = self.position // pace.repeats
        counts = counts_before(self.shares or [[]], origin - self.origin)
        moved = tuple(map(Cursor.advanced, self.active, counts))
        return dataclasses.replace(self, origin=origin, cursors=moved + self.cursors[len(moved) :])

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Stage":
        return cls(**{**fields, "cursors": tuple(map(Cursor.from_json, fields["cursors"]))})
