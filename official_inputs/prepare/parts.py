"""A conversion in parts: tasks that each learn from, or write, some of the input (docs/formats.md).

What a part holds depends on the input and the part's size alone. So the records are the same bytes wherever
the tasks run, and a part that a stopped run has finished is kept.
"""

import collections
import contextlib
import functools
import hashlib
import io
import pickle
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

import official_inputs
from official_inputs.errors import StorageError
from official_inputs.files.access import move, read_bytes, status_if_there, status_of, write_whole
from official_inputs.files.retrying import is_missing
from official_inputs.files.spreading import spread
from official_inputs.files.stamps import stamp_of
from official_inputs.files.workers import in_threads_if_slow, keeping_processes
from official_inputs.formats.batches import IMAGE
from official_inputs.formats.plan import Plan
from official_inputs.prepare.probing import USUAL_IMAGE_BYTES
from official_inputs.prepare.step import NeedsAllParts
from official_inputs.prepare.writer import write_part
from official_inputs.problems import PartReport, Problem, Refusal, Report, option
from official_inputs.progress import progress_bar
from official_inputs.sums import add_totals, totals_of

if TYPE_CHECKING:
    from official_inputs.prepare.conversion import Conversion

_RECEIPT_VERSION = 1


class _Written(NamedTuple):
    """What a task has written and counted. It is stored as that part's receipt."""

    shards: list[str]
    totals: list[dict[str, Any]]  # The report's, and each step's.


def divided(plan: Plan, mebibytes: float) -> list[slice]:
    """Runs of the plan's parts, of which all but the last have about so much of the input, or more."""
    runs, start, size = [], 0, 0
    for stop, own in enumerate(in_threads_if_slow(_bytes_of, plan.parts), 1):
        if (size := size + own) >= mebibytes * 2**20 or stop == len(plan.parts):
            runs.append(slice(start, stop))
            start, size = stop, 0
    return runs


def _bytes_of(part: Any) -> int:
    if isinstance(part, list | pa.RecordBatch):
        return len(part) * USUAL_IMAGE_BYTES
    return getattr(part, "num_bytes", 0) or sum(status_of(path).size for path in _files_of(part))


def _files_of(part: Any) -> list[str]:
    """A part is a path, or paths that are read together, or something with a `path`, or a run of images."""
    if isinstance(part, pa.RecordBatch):
        return [path.decode(errors="surrogateescape") for path in part[IMAGE].field("path").to_pylist()]
    if isinstance(part, str):
        return [part]
    named = [getattr(part, name) for name in ("path", "image", "mask") if hasattr(part, name)]
    return named or [path for each in part for path in _files_of(each)]


def learn_in_parts(conversion: "Conversion", runs: Sequence[slice]) -> None:
    task = functools.partial(_learned, _shipped(conversion))
    for totals in _done(task, conversion.plan, runs, "Learning"):
        for step, own in zip(conversion.steps, totals, strict=True):
            add_totals(step, step.sums_of_learning, own)


def write_in_parts(conversion: "Conversion", runs: Sequence[slice], folder: str) -> list[str]:
    """Has each part written to `folder`, unless it is there. Returns the shards' paths, in their order."""
    shards, kept = list[str](), 0

    def results() -> Iterator[tuple[_Written, bool]]:
        # Both come before the first result is added, so that the steps have counted nothing yet.
        task = functools.partial(
            _written, _shipped(conversion), _digest(conversion.steps, conversion), folder
        )
        return _done(task, conversion.plan, runs, "Converting")

    try:
        parts = list(results())
    except NeedsAllParts:
        for step in conversion.steps:
            step.look_at_all()
        parts = list(results())
    for part, was_done in parts:
        conversion.report.add(part.totals[0])
        for step, own in zip(conversion.steps, part.totals[1:], strict=True):
            add_totals(step, step.sums, own)
        shards += [posixpath.join(folder, name) for name in part.shards]
        kept += was_done
    if kept:
        conversion.report.note(f"{kept:,} of {len(runs):,} parts were kept from a run that had stopped.")
    return shards


def _done(task: Callable[[Plan], Any], plan: Plan, runs: Sequence[slice], title: str) -> Iterator[Any]:
    results = spread(task, (plan.narrowed(plan.parts[run]) for run in runs))
    with keeping_processes():
        yield from progress_bar(title, iterable=results, total=len(runs), unit="part")


def _learned(shipped: bytes, plan: Plan) -> list[dict[str, Any]]:
    conversion = _received(shipped, plan)
    conversion.learn()
    return [totals_of(step, step.sums_of_learning) for step in conversion.steps]


def _written(shipped: bytes, fitted: str, folder: str, plan: Plan) -> tuple[_Written, bool]:
    """Also returns whether an earlier run had done it."""
    if not status_if_there(folder):
        cause = f"A worker doesn't find {folder}, which this command has made"
        raise Refusal(
            "", cause, f"Choose an {option('output')} in a bucket, or on a disk that all machines share."
        )
    stamps = [stamp[:2] for stamp in in_threads_if_slow(stamp_of, _files_of(list(plan.parts)))]
    key = _digest([_RECEIPT_VERSION, official_inputs.__version__, fitted, plan, stamps])
    receipt = posixpath.join(folder, f"{key}.done")
    if earlier := _finished(receipt):
        return earlier, True
    conversion = _received(shipped, plan)
    shards = write_part(conversion.framed(), folder)
    totals = [
        totals_of(conversion.report, PartReport.sums),
        *(totals_of(each, each.sums) for each in conversion.steps),
    ]
    write_whole(hidden := f"{receipt}.{''.join(shards[:1])}", pickle.dumps((shards, totals)))
    move(hidden, receipt)
    return _Written(shards, totals), False


def _finished(receipt: str) -> _Written | None:
    try:
        content = read_bytes(receipt)
    except StorageError as error:
        if is_missing(error.__cause__):
            return None
        raise
    with contextlib.suppress(pickle.UnpicklingError, EOFError, ValueError, TypeError):
        part = _Written(*_PlainValues(io.BytesIO(content)).load())
        paths = (posixpath.join(posixpath.dirname(receipt), name) for name in part.shards)
        if all(map(str.isalnum, part.shards)) and all(map(status_if_there, paths)):
            return part
    return None


class _PlainValues(pickle.Unpickler):
    """Others may write to the output's folder, so a receipt can call no code."""

    def find_class(self, module: str, name: str) -> type:
        for kind in (collections.Counter, Problem):
            if (module, name) == (kind.__module__, kind.__name__):
                return kind
        raise pickle.UnpicklingError(f"{module}.{name} is no plain value.")


def _shipped(conversion: "Conversion") -> bytes:
    """Without the plan and the report, since each task has its own."""

    class StepPickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return "plan" if isinstance(value, Plan) else "report" if isinstance(value, Report) else None

    StepPickler(stored := io.BytesIO()).dump(conversion)
    return stored.getvalue()


def _received(shipped: bytes, plan: Plan) -> "Conversion":
    own = {"plan": plan, "report": PartReport()}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return own[name]

    return Unpickler(io.BytesIO(shipped)).load()


def _digest(value: Any, conversion: "Conversion | None" = None) -> str:
    """A hash that equal values have in every process. A `conversion`, its plan and its report don't count."""
    passed_over = (
        {id(each) for each in (conversion, conversion.plan, conversion.report)} if conversion else ()
    )

    class StablePickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            # A set's order differs between processes, and so does that of a dict that was made from one.
            if isinstance(value, set | frozenset):
                return sorted(map(repr, value))
            if isinstance(value, dict):
                return sorted(value.items(), key=lambda item: repr(item[0]))
            return "" if id(value) in passed_over else None

    pickler = StablePickler(stored := io.BytesIO())
    pickler.fast = True  # Or it would matter which equal strings are one object.
    pickler.dump(value)
    return hashlib.sha256(stored.getvalue()).hexdigest()[:32]
