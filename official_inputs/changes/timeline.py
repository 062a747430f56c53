"""`Timeline`: a run's stages, from the changes that its code declares and those that resumes have made."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from official_inputs.changes.sources import Inventories, Library, OtherRecords
from official_inputs.errors import counted
from official_inputs.files.record_set import Location
from official_inputs.order.mixing import shares_of, source_seeds, weights_of
from official_inputs.order.stages import DOCUMENTS, ROW_LENGTH, Cursor, Pace, Stage
from official_inputs.order.steps import Remainder
from official_inputs.pipeline import Pipeline
from official_inputs.sources import Source

_OF_BATCHING = "the Bucket's"
_OF_EVERY_STAGE = ("order version", "seed", "rows_per_record", "repeated_augment", "steps in each pass")


class Setup(NamedTuple):
    """What the code asks for from `step` on.

    Attributes:
        pipeline: Has the parser, the batching and the records. Its batch size and weights may be others.
    """

    step: int
    pipeline: Pipeline
    source: Source
    global_batch_size: int

    @property
    def sources(self) -> list[Source]:
        """The single sources that are read."""
        return [source for source, weight in self.source._weighted() if weight]

    @property
    def shares(self) -> list[list[int]] | None:
        weights = [weight for _, weight in self.source._weighted() if weight]
        return shares_of(weights) if self.source._is_mixed else None


class Span(NamedTuple):
    """From step `begin` to the next span's, the run is in `stage`, and parses as `setup` does."""

    begin: int
    stage: Stage
    setup: Setup


def facts_of_every_stage(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a pipeline's facts that no change may alter."""
    return {name: facts.get(name) for name in _OF_EVERY_STAGE}


def stage_of(facts: Mapping[str, Any]) -> Stage:
    """The only stage of a run that has these facts, and no change."""
    batching = {name: value for name, value in facts.items() if name.startswith(_OF_BATCHING)}
    others = {*_OF_EVERY_STAGE, *batching, "global_batch_size", "weights"}
    own, seed = {name: value for name, value in facts.items() if name not in others}, facts["seed"]
    cursors = [Cursor(own, seed)]
    if shares := facts.get("weights"):
        always = {"block_bytes": None} if seed is None else {}
        cursors = [
            Cursor(
                {name: each[n] for name, each in own.items() if each[n] or name == "block_bytes"} | always,
                own_seed,
            )
            for n, own_seed in enumerate(source_seeds(seed, len(shares)))
        ]
    batch_size = facts["global_batch_size"] // facts.get("rows_per_record", 1)
    return Stage(0, 0, batch_size, 0, tuple(cursors), shares, batching)


class Timeline:
    """It never changes: `changed` and `resumed` give another.

    Attributes:
        setups: In the order of their steps.
        left_out: For each record that is left out, the first step without it.
        spans: In the order of their steps. After a resume, the first may begin later than step 0.
        resumed_at: The step of the checkpoint that it goes on from, or 0.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        run, images = pipeline.reader.run, pipeline.images
        self.pace = Pace(run.epochs, run.remainder is Remainder.DROP, images.repeats if images else 1)
        self.library, self.left_out, self.resumed_at = Library(run), dict[Location, int](), 0
        setup = self._noted(Setup(0, pipeline, pipeline.source, pipeline.settings.global_batch_size))
        stage = stage_of(pipeline.facts())
        cursors = self.library.continued(stage.cursors, len(stage.cursors), setup.sources)
        self.setups = [setup]
        self.spans = [Span(0, dataclasses.replace(stage, cursors=tuple(cursors)), setup)]

    def _noted(self, setup: Setup) -> Setup:
        for source, reader in zip(setup.sources, setup.pipeline.opened.of_sources(), strict=True):
            self.library.add(source, reader)
        for source, _ in setup.source._weighted():
            self.library.cursor_of(source)
        return setup

    @property
    def has_changes(self) -> bool:
        return len(self.setups) > 1 or self.spans[-1].stage.step > 0

    def span_at(self, step: int) -> Span:
        if step < self.spans[0].begin:
            raise ValueError(
                f"Step {step} lies before the saved state that this input goes on from, which doesn't say "
                "what came earlier."
            )
        return next(span for span in reversed(self.spans) if span.begin <= step)

    def setup_at(self, step: int) -> Setup:
        return next(setup for setup in reversed(self.setups) if setup.step <= step)

    def position_at(self, step: int) -> int:
        return self.span_at(step).stage.position_at(step, self.pace) if step >= self.spans[0].begin else 0

    def has_grown_at(self, step: int) -> bool:
        """Whether there are more records after the change at `step`, or the next, than before."""
        stages = [self.span_at(step - 1), *(span for span in self.spans if span.begin >= step)][:2]
        sizes = [sum(cursor.size for cursor in span.stage.cursors) for span in stages]
        return sizes[-1] > sizes[0]

    def loop_at(self, step: int) -> int:
        return self.span_at(step).stage.moved_to(step, self.pace).loops(self.pace).number

    def loop_end(self, number: int) -> int:
        """The step after the last of a finite run's loop `number`."""
        end = self.spans[0].stage.loop_end(number, self.pace)
        for span in self.spans[1:]:
            if span.begin < end:
                end = span.stage.loop_end(number, self.pace)
        return end

    def changed(self, setup: Setup, without: Sequence[Location]) -> "Timeline":
        """With one more change, which is the latest."""
        other = copy.copy(self)
        other.setups = [*self.setups, self._noted(setup)]
        other.left_out = dict.fromkeys(without, setup.step) | self.left_out
        other.spans = self._extended(self.spans, setup.step, setup)
        return other

    def replayed(self, history: Sequence[tuple[int, Stage]], inventories: Inventories) -> "Timeline":
        """The run that has had the stages of `history`, each from its step on."""
        other = copy.copy(self)
        other.spans = [Span(begin, stage, self.setup_at(begin)) for begin, stage in history]
        self.library.inventories = inventories
        return other

    def resumed(
        self, history: Sequence[tuple[int, Stage]], step: int, inventories: Inventories
    ) -> "Timeline":
        """`replayed` up to `step`. What the code asks for then is a change there, and its later ones follow.

        Raises:
            OtherRecords: The sources don't continue those of `history`.
        """
        other = self.replayed(history, inventories)
        other.resumed_at, other.spans = step, self._extended(other.spans, step, self.setup_at(step - 1))
        for setup in (each for each in self.setups[1:] if each.step >= step):
            other.spans = self._extended(other.spans, setup.step, setup)
        return other

    def steps_left_in_epoch(self, step: int, steps_done: int) -> int | None:
        """For a trainer whose epoch has had `steps_done` at `step`: how many the data's still has.

        None unless the steps of an epoch change here, or after the running window.
        """
        before = self.span_at(step - 1)
        window = before.setup.pipeline.batching._as_in(before.stage.batching)._steps_together() or 1
        stages = [before.stage, self.span_at(step + window - 1).stage]
        if (
            any(each.shares for each in stages)
            or len({(s.batch_size, s.cursors[0].size) for s in stages}) == 1
        ):
            return None
        pace = Pace(1, False, self.pace.repeats)
        loops = before.stage.moved_to(step, self.pace).loops(pace)
        # The trainer's epochs are rounded up to whole steps, so the data's may be ahead of them.
        number = loops.number + round((loops.steps - steps_done - loops.rest_steps) / loops.steps)
        end = before.stage.moved_to(step, self.pace).loop_end(number, pace)
        for span in (each for each in self.spans if each.begin >= step):
            end = (
                span.stage.moved_to(span.begin, self.pace).loop_end(number, pace) if span.begin < end else end
            )
        return max(end - step, 1)

    def _extended(self, spans: list[Span], step: int, setup: Setup) -> list[Span]:
        last, pipeline = spans[-1], setup.pipeline
        begin = max(step, last.begin)
        if window := pipeline.batching._as_in(last.stage.batching)._steps_together():
            running = last.stage.window_at(begin, window, self.pace)
            begin = begin if begin == running.start else running.stop
        stage = self._stage_after(last.stage, begin, setup)
        if stage == last.stage and pipeline is last.setup.pipeline:
            return spans
        return [*(span for span in spans if span.begin < begin), Span(begin, stage, setup)]

    def _stage_after(self, stage: Stage, step: int, setup: Setup) -> Stage:
        """What `stage` becomes at `step`. It stays as it is where `setup` changes none of its steps."""
        moved = stage.moved_to(step, self.pace)
        settled, sources = moved.settled(self.pace), setup.sources
        cursors = self.library.continued(settled.cursors, len(stage.active), sources)
        if not stage.shares and not setup.shares and len(cursors) > len(stage.cursors):
            raise OtherRecords("the records are not the same")
        batch_size = setup.global_batch_size // setup.pipeline.rows_per_record
        form = {"batch_size": batch_size, "batching": setup.pipeline.batching._facts()}
        is_same = [(each.facts, each.seed) for each in cursors[: len(sources)]] == [
            (each.facts, each.seed) for each in stage.active
        ]
        if not is_same or setup.shares != stage.shares:
            return dataclasses.replace(settled, cursors=tuple(cursors), shares=setup.shares, **form)  # type: ignore[arg-type]
        known = tuple(
            dataclasses.replace(old, info=now.info, inventory=now.inventory)
            for old, now in zip(stage.cursors, cursors, strict=True)
        )
        is_unchanged = (batch_size, form["batching"]) == (stage.batch_size, stage.batching)
        return dataclasses.replace(stage if is_unchanged else moved, cursors=known, **form)  # type: ignore[arg-type]


def in_words(before: Stage, after: Stage, rows_per_record: int) -> list[str]:
    """What has changed between two stages, as clauses."""
    found = []
    if before.batch_size != after.batch_size:
        sizes = [f"{stage.batch_size * rows_per_record:,}" for stage in (before, after)]
        found.append(f"global_batch_size goes from {sizes[0]} to {sizes[1]}")
    earlier = {cursor.seed: cursor for cursor in before.cursors}
    pairs = [(earlier[cursor.seed], cursor) for cursor in after.active if cursor.seed in earlier]
    added = sum(new.facts.get(DOCUMENTS, new.size) - old.facts.get(DOCUMENTS, old.size) for old, new in pairs)
    if added > 0:
        found.append(f"there are {counted(added * rows_per_record, 'more example')} from the next epoch on")
    if (length := after.active[0].facts.get(ROW_LENGTH)) != before.active[0].facts.get(ROW_LENGTH):
        found.append(f"the rows have {length:,} tokens")
    if (before.shares, [each.seed for each in before.active]) != (
        after.shares,
        [c.seed for c in after.active],
    ):
        weights = weights_of(after.shares or [[]])
        found.append(f"the sources' shares become {', '.join(f'{weight:.3g}' for weight in weights)}")
    return found
