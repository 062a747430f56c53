"""`InputFn.changed_at`: checks a change, and adds it to a timeline."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from official_inputs.batching.pack import Pack
from official_inputs.changes.sources import OtherRecords
from official_inputs.changes.timeline import Setup, Timeline, facts_of_every_stage
from official_inputs.errors import as_int, as_mapping, is_int
from official_inputs.files.record_set import Location
from official_inputs.files.storage import absolute
from official_inputs.info.data_info import reads_alike
from official_inputs.parsing.parser import Parser, as_parser, with_options
from official_inputs.pipeline import Pipeline, source_for
from official_inputs.reading.without import numbers_of
from official_inputs.sources import Source, agreeing
from official_inputs.sources.opening import as_source


def changed(
    timeline: Timeline,
    step: int,
    *,
    global_batch_size: int | None,
    source: Any,
    without: Sequence[Any],
    params: Mapping[str, Any] | None,
    batching: Any,
) -> Timeline:
    """`timeline` with one more change. The arguments are those of `InputFn.changed_at`."""
    step, last = as_int("step", step, minimum=0), timeline.setups[-1]
    if step < last.step:
        raise ValueError(
            f"step={step} lies before the change at step {last.step}. Make changes in the order of their "
            f"steps."
        )
    pipeline = last.pipeline
    batch_size = last.global_batch_size if global_batch_size is None else global_batch_size
    settings = dataclasses.replace(pipeline.settings, global_batch_size=batch_size, start_step=0)
    if source is None:
        source = last.source._unpacked or last.source
    else:
        options = as_mapping("params", settings.params or {})
        source = agreeing(as_source(source), last.source, compares_classes=reads_alike(options, options))
    settings.run(pipeline.rows_per_record)
    if params:
        settings = _with_params(settings, as_mapping("params", params), timeline.setups[0])
    elif settings.bucket:  # What "auto" has chosen stays.
        settings = dataclasses.replace(settings, batching=pipeline.batching)
    if batching is not None:
        if not all(isinstance(each, Pack) for each in (batching, settings.batching)):
            raise ValueError(f"batching={batching!r} must be a longer oi.Pack, for a run that has one.")
        if batching.length < settings.batching.length or batching.join != settings.batching.join:
            raise ValueError(
                f"{batching!r} can't follow {settings.batching!r}. Only the length can change, and grow."
            )
        settings = dataclasses.replace(settings, batching=batching)
    parser = as_parser(settings.parser, settings.params, settings.mode)
    source = source_for(source, parser, settings)
    if params or _read_by(source) != _read_by(pipeline.source):
        pipeline = Pipeline(source, parser, settings)
        before, after = (facts_of_every_stage(each.facts()) for each in (last.pipeline, pipeline))
        if name := next((name for name in before if before[name] != after[name]), None):
            raise ValueError(
                f"{name} can't change within a run, and would go from {before[name]} to {after[name]}."
            )
    if pipeline.reader.run.takes_numbers != last.pipeline.reader.run.takes_numbers:
        raise ValueError(
            "A Mix can't gain its first file source within a run. Give it one of weight 0 from the start."
        )
    setup = Setup(step, pipeline, source, settings.global_batch_size)
    try:
        return timeline.changed(setup, _located(without, pipeline))
    except OtherRecords:
        raise ValueError(
            f"{source!r} doesn't continue {last.source!r}. A source may gain records if all the old ones are "
            "unchanged, keep their side of a split, and have the same info. To drop records, use without=. "
            "To go over to other data, use an oi.Mix in which the old source has the weight 0."
        ) from None


def _with_params(settings: Any, params: dict[str, Any], first: Setup) -> Any:
    if isinstance(settings.parser, str):
        changes = {"params": as_mapping("params", settings.params or {}) | params}
    else:
        parser = settings.parser if isinstance(settings.parser, Parser) else Parser()
        changes = {"parser": with_options(parser, params)}  # type: ignore[dict-item]
    # Examples may now have other lengths, so "auto" chooses again.
    batching = first.pipeline.settings.bucket or settings.batching
    return dataclasses.replace(settings, batching=batching, **changes)


def _read_by(source: Source) -> Any:
    """All that a pipeline takes from a source, but for the weights' sizes."""
    return source._is_mixed, [(single, bool(weight)) for single, weight in source._weighted()]


def _located(without: Sequence[Any], pipeline: Pipeline) -> list[Location]:
    for each in without:
        is_pair = isinstance(each, tuple | list) and len(each) == 2
        if not (is_pair and isinstance(each[0], str | os.PathLike) and is_int(each[1])):
            raise ValueError(
                f"without takes a list of pairs (path, ordinal), as records_at gives them, and {each!r} is "
                f"none."
            )
    record_sets = pipeline.opened.record_sets()
    given = [(os.fspath(path), int(ordinal)) for path, ordinal in without]
    spellings = [given, [(absolute(path), ordinal) for path, ordinal in given]]
    found = [numbers_of(record_sets, each) for each in spellings] if given else [[], []]
    for (path, ordinal), *numbers in zip(given, *found, strict=True):
        if not any(numbers):
            raise ValueError(
                f"without names record {ordinal} of {path}, which {pipeline.source!r} doesn't have."
            )
    return [spellings[0 if numbers else 1][slot] for slot, numbers in enumerate(found[0])]
