"""The pipeline of a run that changes. Neighbouring stages share a graph, whose inputs are their numbers."""

import copy
import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from official_inputs.batching import Batches, Batching, Measure
from official_inputs.changes.sources import OtherRecords
from official_inputs.changes.timeline import Span, Timeline
from official_inputs.files.index import FileIndex
from official_inputs.files.record_set import Location
from official_inputs.order.mixing import Mixing
from official_inputs.order.stages import Cursor, Stage
from official_inputs.order.steps import ENDLESS, Host, Schedule
from official_inputs.pipeline import Numbered, Pipeline, Stack
from official_inputs.reading.around import ReaderAround
from official_inputs.reading.continued import ShiftedReader, StageReader
from official_inputs.reading.mixed import MixedReader
from official_inputs.reading.reader import Reader
from official_inputs.reading.without import Exclusions, ReaderWithout, numbers_of
from official_inputs.settings import Settings
from official_inputs.sources import Source
from official_inputs.sources.mix import Mix

# More steps than any run takes. Times the replicas, it still fits in an int64.
_ALL_STEPS = 2**46


class _GraphInputs(NamedTuple):
    """All in which the pieces of one graph differ. They are tensors there."""

    begin: Any
    end: Any
    step: Any  # That from which the schedule counts.
    position: Any  # Of that step.
    batch_size: Any
    shift: Any  # From the run's records so far to the source's, or the mixture's.
    offsets: Any  # For a mixture, each source's position at the mixture's start.
    table: Any  # Its `Mixing`.


class _SameSchedule(NamedTuple):
    """The steps of a span that have one schedule."""

    numbers: _GraphInputs
    schedule: Schedule
    batching: Batching
    pipeline: Pipeline
    sources: Sequence[Source]
    cursors: Sequence[Cursor]
    without: Sequence[Location]  # The documents that its packed rows lack.

    def readers_key(self) -> Any:
        versions = [[c.facts, c.seed, c.earlier and dataclasses.asdict(c.earlier)] for c in self.cursors]
        return (
            self.pipeline,
            json.dumps(versions, sort_keys=True),
            len(self.numbers.offsets),
            len(self.without),
        )

    def parser_key(self) -> Any:
        return self.pipeline, self.schedule.pads and self.schedule.epochs and self.schedule.batch_size

    def graph_key(self) -> Any:
        takes_any_size = not self.schedule.epochs and not self.pipeline.settings.bucket
        return self.readers_key(), None if takes_any_size else (self.schedule, self.batching._facts())


class ChangingPipeline(Pipeline):
    """Gives the steps of `timeline`. What doesn't depend on a step is as in its last stage."""

    def __init__(self, timeline: Timeline, settings: Settings) -> None:
        last = timeline.setups[-1]
        vars(self).update(vars(last.pipeline))
        self._timeline, self.source, self._traced, self._first_step = timeline, last.source, {}, 0
        self.settings = dataclasses.replace(
            last.pipeline.settings, global_batch_size=last.global_batch_size, start_step=settings.start_step
        )
        self.reader = ReaderAround(self.reader)
        self.reader.run = dataclasses.replace(
            self.reader.run, batch_size=last.global_batch_size // self.rows_per_record
        )
        self.reader.schedule = self.reader.run.schedule(self.reader.counted("A change").num_examples)
        self.num_steps = None if not timeline.pace.epochs else timeline.loop_end(0)
        if self.reader.run.loops:
            self.num_steps = _ALL_STEPS
        self._made: dict[Any, Any] = {}

    @property
    def last_start(self) -> int:
        return _ALL_STEPS if self.num_steps is None else self.num_steps

    def from_step(self, step: int) -> "ChangingPipeline":
        later = copy.copy(self)
        later._first_step, later._traced = step, self._once(("traced", step), dict)
        return later

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._made:
            with tf.init_scope():
                self._made[key] = make()
        return self._made[key]

    def _pieces(self, first_step: int | None = None) -> Iterator[_SameSchedule]:
        """Those that have a step from `first_step` on. At the run's end, the last."""
        first_step = max(min(self._first_step if first_step is None else first_step, self.last_start - 1), 0)
        self._timeline.span_at(first_step)
        timeline = self._timeline
        # A packed row keeps its other documents, so its reader leaves one out, and another reader takes over.
        cuts = set(timeline.left_out.values()) if self.opened.has_several_records else set()
        begins = sorted(
            {each for each in cuts if each > timeline.spans[0].begin} | {s.begin for s in timeline.spans}
        )
        spans = [timeline.span_at(begin)._replace(begin=begin) for begin in begins]
        for span, end in zip(spans, [*(span.begin for span in spans[1:]), _ALL_STEPS], strict=True):
            if max(span.begin, first_step) < (end := min(end, self.last_start)):
                pieces = self._pieces_of(span, end, max(span.begin, first_step))
                yield from (each for each in pieces if max(each.numbers.begin, first_step) < each.numbers.end)

    def _pieces_of(self, span: Span, end: int, first_step: int) -> Iterator[_SameSchedule]:
        stage, pace = span.stage, self._timeline.pace
        batching = span.setup.pipeline.batching._as_in(stage.batching)
        start = stage.window_at(first_step, batching._steps_together() or 1, pace).start
        running = stage.moved_to(start, pace).settled(pace).active
        # A source's earlier records need no reader once their epoch is over.
        cursors = [dataclasses.replace(c, earlier=now.earlier) for c, now in zip(stage.active, running)]  # noqa: B905
        pipeline, sources = self._pipeline_for(span, cursors)
        run = dataclasses.replace(self.reader.run, batch_size=stage.batch_size)
        left_out = self._timeline.left_out if self.opened.has_several_records else {}
        without = [location for location, step in left_out.items() if step <= span.begin]

        def piece(
            begin: int, end: int, origin: Stage, size: int | None, loops: bool = False
        ) -> _SameSchedule:
            offsets = [cursor.position for cursor in cursors] if stage.shares else []
            shift = (0 if stage.shares else cursors[0].position) - stage.origin
            table = Mixing(stage.shares).table if stage.shares else 0
            numbers = _GraphInputs(
                begin, end, origin.step, origin.position, stage.batch_size, shift, offsets, table
            )
            schedule = dataclasses.replace(run, epochs=size and 1, loops=loops).schedule(size or 1)
            return _SameSchedule(numbers, schedule, batching, pipeline, sources, cursors, without)

        if not pace.epochs or end < (middle := stage.step + stage.loops(pace).rest_steps):
            yield piece(span.begin, end, stage, None)
            return
        loops = stage.loops(pace)
        if loops.rest == loops.size:
            yield piece(span.begin, end, stage, loops.size, run.loops)
            return
        if loops.rest_steps:
            yield piece(span.begin, middle, stage, loops.rest)
        if middle < end:
            yield piece(max(span.begin, middle), end, stage.moved_to(middle, pace), loops.size, True)

    def _pipeline_for(self, span: Span, cursors: Sequence[Cursor]) -> tuple[Pipeline, list[Source]]:
        """One that parses as the span does, and has the cursors' records. And the source of each."""
        setup, library = span.setup, self._timeline.library
        own = [source for source, weight in setup.pipeline.source._weighted() if weight]
        is_alike = len(own) == len(cursors) and setup.source._is_mixed == bool(span.stage.shares)
        sources: list[Any] = [
            library.holder_of(cursor, [own[slot]] if is_alike else own) for slot, cursor in enumerate(cursors)
        ]
        if is_alike and sources == own:
            return setup.pipeline, sources
        if None in sources:
            raise OtherRecords(
                f"From step {span.begin} on, the run read records that this input doesn't have. If their "
                "source has left a Mix, keep it there with the weight 0"
            )
        given = [each._unpacked or each for each in sources]
        source = Mix([(each, 1) for each in given]) if span.stage.shares else given[0]
        return self._once((setup.pipeline, *sources), lambda: setup.pipeline.with_source(source)), sources

    def check_sources(self) -> None:
        self._inner(next(self._pieces()), briefly=False)

    def host(self, input_context: tf.distribute.InputContext | None) -> Host:
        rows = self.rows_per_record
        return [Host.of(input_context, each.schedule.batch_size * rows, rows) for each in self._pieces()][-1]

    def indexes(self) -> list[FileIndex]:
        pipelines = {piece.pipeline: None for piece in self._pieces()}
        return list({file.path: file for each in pipelines for file in each.indexes()}.values())

    @property
    def short_rows(self) -> int:
        return 0 if self.num_steps is None else list(self._pieces(self.last_start))[-1].schedule.short_rows

    def _sections(self) -> list[list[_SameSchedule]]:
        return [list(pieces) for _, pieces in itertools.groupby(self._pieces(), _SameSchedule.parser_key)]

    def _of_section(self, pieces: list[_SameSchedule]) -> Pipeline:
        return pieces[0].pipeline.with_rows(
            functools.partial(self._rows_of, pieces), pieces[0].schedule.batch_size
        )

    def batches(self, host: Host, around: Callable[[Batches], Batches] | None = None) -> Batches:
        sections = [self._of_section(pieces).batches(host, around) for pieces in self._sections()]
        return lambda start_step: _joined([section(start_step) for section in sections])

    def numbered_batches(self, host: Host, *, as_uint8: bool) -> tuple[Numbered, Numbered]:
        first, *later = self._sections()
        if later:
            raise ValueError(
                "A Service's workers keep one parser and one set of records, and those change at step "
                f"{later[0][0].numbers.begin}. Train up to that step without the change, and resume with it."
            )
        return self._of_section(first).numbered_batches(host, as_uint8=as_uint8)

    def _rows_of(
        self, pieces: list[_SameSchedule], stack: Stack, host: Host, measure: Measure, briefly: bool
    ) -> Batches:
        groups = [list(group) for _, group in itertools.groupby(pieces, _SameSchedule.graph_key)]
        opened = [self._rows_of_group(group, stack, host, measure, briefly) for group in groups]
        return lambda start_step: _joined([rows(start_step) for rows in opened])

    def _rows_of_group(
        self, pieces: list[_SameSchedule], stack: Stack, host: Host, measure: Measure, briefly: bool
    ) -> Batches:
        first, exclusions = pieces[0], self._exclusions(pieces[0].pipeline)
        inner = self._inner(first, briefly)
        read = inner.open_shares()
        columns = _GraphInputs(
            *(np.array(each, np.int64) for each in zip(*(p.numbers for p in pieces), strict=True))
        )

        def rows(slot: tf.Tensor, start_step: tf.Tensor) -> tf.data.Dataset:
            own = _GraphInputs(*(tf.gather(column, slot) for column in columns))
            reader = self._reader(first, own, inner, read, stack, exclusions)
            begin = tf.maximum(start_step, own.begin)
            if len(set(columns.batch_size)) == 1:
                batches = first.batching._open(reader, host, measure)(begin - own.step)
            else:
                found = reader.open(host)((begin - own.step) * own.batch_size, tf.constant(ENDLESS, tf.int64))
                batches = found.rebatch(own.batch_size // host.replicas, drop_remainder=True)
            return batches.take((own.end - begin) * host.local_replicas)

        def from_step(start_step: tf.Tensor) -> tf.data.Dataset:
            done = tf.searchsorted(columns.end, [start_step], side="right", out_type=tf.int64)[0]
            return tf.data.Dataset.range(done, len(pieces)).flat_map(lambda slot: rows(slot, start_step))

        return from_step

    def _inner(self, piece: _SameSchedule, briefly: bool) -> Reader:
        """The reader of the piece's source or mixture, in its own positions."""

        def make() -> Reader:
            skips = piece.schedule.skips or bool(self._exclusions(piece.pipeline))
            is_brief = briefly or bool(self.settings.decoded)
            readers = [
                self._timeline.library.reader(
                    source, cursor, skips=skips, briefly=is_brief, without=piece.without
                )
                for source, cursor in zip(piece.sources, piece.cursors, strict=True)
            ]
            opened: Any = piece.pipeline.opened
            return opened.with_readers(readers) if piece.numbers.offsets else readers[0]

        return self._once((piece.readers_key(), briefly), make)

    def _reader(
        self,
        piece: _SameSchedule,
        own: _GraphInputs,
        inner: Reader,
        read: Any,
        stack: Stack,
        exclusions: Exclusions | None,
    ) -> Reader:
        """The piece as a run of its own. `read` is from `inner.open_shares`, and `own` may be tensors."""
        if isinstance(inner, MixedReader):
            inner = inner.placed(Mixing(table=own.table), own.offsets)
            read = functools.partial(read, placed=inner) if read else None
        shifted = ShiftedReader(inner, read, own.shift)
        shifted.run = piece.schedule

        def staged(reader: Reader) -> Reader:
            reader = StageReader(reader, piece.schedule, own.position, own.batch_size)
            if not exclusions:
                return reader
            kinds = {"skips": piece.schedule.skips, "fills": not piece.batching._steps_together()}
            return ReaderWithout(reader, exclusions, own.step, own.position, **kinds)

        return stack(shifted, staged)

    def _exclusions(self, pipeline: Pipeline) -> Exclusions | None:
        def make() -> Exclusions | None:
            timeline, record_sets = self._timeline, pipeline.opened.record_sets()
            found = numbers_of(record_sets, list(timeline.left_out))
            positions = {step: timeline.position_at(step) for step in set(timeline.left_out.values())}
            since = {
                number: (step, positions[step])
                for numbers, step in zip(found, timeline.left_out.values(), strict=True)
                for number in numbers
            }
            return Exclusions(record_sets, since, pipeline.reader.run.takes_numbers) if since else None

        has_fillers = self._timeline.left_out and not self.opened.has_several_records
        return self._once(("exclusions", pipeline), make) if has_fillers else None

    def records_at(self, step: int) -> list[Location]:
        piece = next(self._pieces(step))
        pipeline, inner = piece.pipeline, self._inner(piece, briefly=True)
        read = inner.open_shares() if piece.batching._steps_together() else None
        numbers = piece.numbers._replace(offsets=np.array(piece.numbers.offsets, np.int64))
        reader = self._reader(piece, numbers, inner, read, pipeline.stack, self._exclusions(pipeline))
        return piece.batching._locate(reader, step - numbers.step, pipeline.parsing.measure)

    def facts(self) -> dict[str, Any]:
        timeline = self._timeline
        stages = [[span.begin, span.stage.as_json()] for span in timeline.spans]
        left_out = sorted(
            (step, ordinal, path.rpartition("/")[2]) for (path, ordinal), step in timeline.left_out.items()
        )
        return timeline.setups[0].pipeline.facts() | {"stages": stages, "without": left_out}


def _joined(datasets: list[tf.data.Dataset]) -> tf.data.Dataset:
    """One after the other. A dimension in which they differ has no static size."""
    if len(datasets) == 1:
        return datasets[0]
    halves = _joined(datasets[: len(datasets) // 2]), _joined(datasets[len(datasets) // 2 :])
    try:
        return halves[0].concatenate(halves[1])
    except TypeError:
        raise ValueError(
            "A change of params may alter the sizes of the batches, but not their structure or types. They "
            f"would go from {halves[0].element_spec} to {halves[1].element_spec}."
        ) from None
