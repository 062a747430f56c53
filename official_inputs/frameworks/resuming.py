"""Continues an input at a restored step, with the changes that can be made exactly, and refuses any other.

The fingerprint file beside the checkpoints lists each stage of the run, and the step after which it took over
(docs/formats.md). So a checkpoint is always compared with its own input, however often a run restarts.
"""

import contextlib
import json
import logging
import posixpath
import weakref
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from official_inputs.changes import inventories
from official_inputs.changes.sources import OtherRecords
from official_inputs.changes.timeline import facts_of_every_stage, in_words, stage_of
from official_inputs.files.access import read_bytes, status_if_there, write_atomically
from official_inputs.input_fn import (
    InputFn,
    fingerprint_of,
    first_pipeline_of,
    follow,
    is_changing,
    pipeline_of,
    timeline_of,
)
from official_inputs.order.stages import Stage

_LOG = logging.getLogger(__name__)

FINGERPRINT_VERSION = 2
_IN_WORDS = {
    "records": "the records are not the same",
    "weights": "the weights of the Mix are not the same",
    "buckets": "the parser gives other lengths, by which the Bucket groups the examples",
}
_ONLY_ADDED = (
    " Records count as added only if all the old ones are unchanged, keep their side of a split and have the "
    "same info, and if the run has stored which those were."
)
_WAY_OUT = "To start anew, use another folder. To go on all the same, pass allow_changed_input=True."
# The step at which each model's last `fit` ended, which a new optimizer would forget, and its `start_step`.
_steps_reached: "weakref.WeakKeyDictionary[Any, tuple[int, int]]" = weakref.WeakKeyDictionary()

# The inputs of a run, as `described` gives them, each with the step at which it took over.
History = Sequence[tuple[int, dict[str, Any]]]


def described(fn: InputFn) -> dict[str, Any]:
    """All that decides which records a step of `fn` stands for, before any change."""
    pipeline = first_pipeline_of(fn)
    found = {"fingerprint": fingerprint_of(pipeline), "facts": pipeline.facts()}
    with contextlib.suppress(tf.errors.OpError):  # Training names a damaged record, once it gets there.
        if parser_facts := pipeline.parser_facts():
            found["parser"] = parser_facts
    if pipeline.source._is_split_by_content:
        found["split"] = "by content"
    return found


def stage_in(entry: dict[str, Any]) -> Stage:
    """That of a `described` input. One of an earlier release has no `stage`, and began at step 0."""
    return Stage.from_json(entry["stage"]) if "stage" in entry else stage_of(entry["facts"])


def resume(
    fn: InputFn,
    folder: str,
    steps_done: int,
    first_step: int = 0,
    *,
    writes: bool = True,
    allow_change: bool = False,
    makes_changes: bool = True,
    quiet: bool = False,
    way_out: str = _WAY_OUT,
) -> int:
    """Makes `fn` go on from a restored checkpoint's input, and adds it to the fingerprint file.

    Args:
        fn: The input that the run is to go on with. From now on it gives that run, with all its changes.
        folder: That of the checkpoints.
        steps_done: The restored checkpoint's count of steps, or 0 if there is none.
        first_step: The input's step when that count was 0, unless the file knows it.
        writes: False leaves the file as it is.
        allow_change: Goes on although the input has changed in a way that isn't exact, or can't be compared.
        makes_changes: False takes any change for such a one.
        quiet: Doesn't say what it changes.
        way_out: The sentences that end a refusal.

    Returns:
        The step at which the input continues.

    Raises:
        ValueError: The input has changed in such a way, or can't be compared. Nothing is written then.
    """
    now, path, refusal = described(fn), path_in(folder), None
    history: History = []
    if steps_done and status_if_there(path):
        unknown = "so the input can't be compared with the earlier run's."
        try:
            first_step, history = _read(path)
        except _NewerError:
            refusal, writes = f"{path} is from a newer release, {unknown}", False
        except _DamagedError:
            refusal = f"{path} is damaged, {unknown}"
    step = first_step + steps_done
    # An input that took over at this checkpoint or later had no part in it.
    history = [(begin, entry) for begin, entry in history if begin < step]
    if history:
        earlier = f"the run in {folder}"
        refusal = go_on(fn, now, history, step, folder, earlier, makes_changes=makes_changes, quiet=quiet)
    if refusal and not allow_change:
        raise ValueError(f"{refusal} {way_out}")
    if writes:
        _write(fn, folder, first_step, _extended(history, fn, now, step, is_exact=not refusal))
    return step


def go_on(
    fn: InputFn,
    now: dict[str, Any],
    history: History,
    step: int,
    folder: str | None,
    earlier: str,
    *,
    makes_changes: bool = True,
    quiet: bool = False,
) -> str | None:
    """Makes `fn`, which is `described` as `now`, go on from `step` of `history`. Or returns why it can't.

    `folder` has the run's inventories, and by default the cache folder does. `earlier` says whose run it is.
    """
    before, stages = history[-1][1], [(begin, stage_in(entry)) for begin, entry in history]
    last, spans = stages[-1][1], timeline_of(fn).spans
    follow(fn, None)
    change = change_between(before, now, earlier)
    if not (change or last.step or is_changing(fn)):
        return None
    if change and (not makes_changes or not _may_change(fn, before, now, step)):
        return change
    try:
        follow(fn, lambda declared: declared.resumed(stages, step, inventories.reader_of(folder)))
        pipeline_of(fn).from_step(step).check_sources()
    except OtherRecords as error:
        follow(fn, None)
        return (change or f"The input is not that of {earlier}: {error}.") + _ONLY_ADDED
    timeline = timeline_of(fn)
    first = next((span for span in timeline.spans if span.begin >= step), None)
    if change and first and not quiet and [each[:2] for each in spans] != [s[:2] for s in timeline.spans]:
        clauses = in_words(last, first.stage, pipeline_of(fn).rows_per_record)
        _LOG.warning(
            "The input differs from that of %s. From step %d on, %s. No example is lost or repeated.",
            *(earlier, first.begin, ", and ".join(clauses) or "it is read as it is now"),
        )
    return None


def _may_change(fn: InputFn, before: dict[str, Any], now: dict[str, Any], step: int) -> bool:
    """Whether the two inputs differ in no more than their batch size and their sources."""
    # The hash of the buckets is of the first steps, so it differs wherever those do.
    parsers = [{**each.get("parser", now.get("parser", {})), "buckets": None} for each in (before, now)]
    batching = timeline_of(fn).setup_at(step - 1).pipeline.batching
    return (
        before["facts"] != now["facts"]
        and facts_of_every_stage(before["facts"]) == facts_of_every_stage(now["facts"])
        and parsers[0] == parsers[1]
        and batching._may_follow(stage_in(before).batching)
    )


def replay(fn: InputFn, folder: str) -> None:
    """Makes `fn` give the steps that the run in `folder` has had, or is to have."""
    if not status_if_there(path := path_in(folder)):
        raise ValueError(f"{folder} has no {posixpath.basename(path)}, so its run's steps are not known.")
    try:
        _, history = _read(path)
    except (_NewerError, _DamagedError):
        raise ValueError(f"{path} is damaged, or from a newer release.") from None
    facts = [facts_of_every_stage(each) for each in (history[-1][1]["facts"], described(fn)["facts"])]
    if differences := _differences(*facts):
        raise ValueError(f"The input is not that of the run in {folder}: {'; '.join(differences)}.")
    stages = [(begin, stage_in(entry)) for begin, entry in history]
    follow(fn, lambda declared: declared.replayed(stages, inventories.reader_of(folder)))


def forget(folder: str) -> None:
    """Removes the fingerprint file, along with its checkpoints."""
    with contextlib.suppress(tf.errors.NotFoundError):
        tf.io.gfile.remove(path_in(folder))
    inventories.remove(folder)


def path_in(folder: str) -> str:
    return posixpath.join(folder, "input_fingerprint.json")


class _NewerError(Exception):
    pass


class _DamagedError(Exception):
    pass


def _read(path: str) -> tuple[int, History]:
    """The file's `first_step`, and its inputs."""
    content = read_bytes(path)
    try:
        first = json.loads(content)
        if first.pop("version") > FINGERPRINT_VERSION:
            raise _NewerError
        first_step, changes = int(first.pop("first_step")), first.pop("changes", [])
        history = [(0, first), *((first_step + int(each.pop("after_step")), each) for each in changes)]
        for _, entry in history:
            stage_in(entry)
            facts_of_every_stage(entry["facts"])
    except (ValueError, KeyError, TypeError, AttributeError, IndexError):
        raise _DamagedError from None
    return first_step, history


def _extended(history: History, fn: InputFn, now: dict[str, Any], step: int, *, is_exact: bool) -> History:
    """`history`, which ends at `step`, and then the stages of `fn`."""
    timeline = timeline_of(fn)
    spans = [(span.begin, now | {"stage": span.stage.as_json()}) for span in timeline.spans]
    if not history:
        return spans
    running = step, now | {"stage": timeline.span_at(step).stage.as_json()}
    later = [(begin, entry) for begin, entry in spans if begin > step]
    begin, last = history[-1]
    if is_exact and not timeline.resumed_at:  # Files of earlier releases lack some of its parts.
        return [*history[:-1], (begin, last | running[1]), *later]
    is_new = not is_exact or timeline.span_at(step).begin == step
    return [*history, running, *later] if is_new else [*history, *later]


def _write(fn: InputFn, folder: str, first_step: int, history: History) -> None:
    inventories.store(timeline_of(fn).library, folder)
    (_, first), *changes = history
    # An earlier release would take the steps of a stage that has begun later for those of a plain run.
    version = 2 if any(stage_in(entry).step for _, entry in history) else 1
    stored = {"version": version, **first, "first_step": first_step}
    if changes:
        stored["changes"] = [{"after_step": begin - first_step, **entry} for begin, entry in changes]
    write_atomically(path_in(folder), json.dumps(stored, indent=2) + "\n")


def change_between(before: dict[str, Any], now: dict[str, Any], earlier: str) -> str | None:
    """Says how two `described` inputs differ, if they do. `earlier` says whose the first is."""
    parser = now.get("parser", {})
    differences = _differences(before["facts"], now["facts"]) or _differences(
        before.get("parser", parser), parser
    )
    if not differences:
        return None
    advice = "To continue exactly, undo the change."
    if "split" in now and "split" not in before and _IN_WORDS["records"] in differences:
        advice = (
            "If that run took a side of a plain holdout or folds, it was split by the records' numbers: "
            "to continue exactly, give the split exact=True, group=False."
        )
    return (
        f"The input is not that of {earlier}: {'; '.join(differences)}. Its steps would stand for other "
        f"records, so some examples would come twice and others not at all. {advice}"
    )


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    changed = (name for name in now | before if before.get(name) != now.get(name))
    return [_IN_WORDS.get(name, f"{name} was {before.get(name)}, and is {now.get(name)}") for name in changed]


def first_step_of_fit(model: Any, fn: InputFn, optimizer_steps: int) -> int:
    """Where the data of a `fit` starts if there is no backup. `BackupAndResume` has the rule as a table."""
    reached, earlier_start = _steps_reached.get(model, (optimizer_steps, 0))
    return reached if fn.start_step in (0, earlier_start) else fn.start_step


def note_end_of_fit(model: Any, fn: InputFn, step: int) -> None:
    _steps_reached[model] = step, fn.start_step
