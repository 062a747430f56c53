"""`Bucket`: steps whose examples are alike in length."""

import dataclasses
import hashlib
import itertools
import logging
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
import tensorflow as tf

from official_inputs.batching import Batches, Batching, Measure, slice_of, with_size
from official_inputs.batching.steps import Steps, check_last_step
from official_inputs.errors import as_int, check_bool, is_int
from official_inputs.files.record_set import locate_rows
from official_inputs.ops.checks import asserted, rarely
from official_inputs.ops.padding import Padding
from official_inputs.order.hashing import Purpose, derive, permute, root_key
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host, Run
from official_inputs.reading.reader import PADDING, Reader, Rows
from official_inputs.sources import Source

# Each is a shape to compile for. On Multi30k, a length for every size would pad only a point less.
MOST_LENGTHS = 16

_SAMPLE_EXAMPLES, _FEWEST_SAMPLED, _SAMPLE_BYTES = 16_384, 256, 128 * 2**20
_MEASURED_AT_ONCE = 256
# Audio has nearly as many lengths as examples, and the search is quadratic in those that it tries.
_MOST_CANDIDATES = 512
# A step is padded for its longest example, so no lengths make up for a short window: on Multi30k, 32 steps
# pad at least 12%, and 128 steps 8%. But each host holds a window, and measures it before its first step.
_LONGEST_WINDOW, _SHORTEST_WINDOW, _WINDOW_BYTES = 128, 8, 256 * 2**20

_LOG = logging.getLogger(__name__)

AUTO = "auto"
# To notice a parser that gives other lengths, so many examples are measured when a run starts.
_DIGEST_EXAMPLES = 4096


# How `Bucket("auto")` chooses its lengths and its window. Part of the stored order format. It goes by the
# source and the parser alone, in whole numbers, so every host and every resume choose alike.


def sampled_lengths(source: Source, run: Run, measure: Measure) -> np.ndarray:
    """The lengths of examples from all over the source, or of what `run` uses of it, without bad ones."""
    # The seed is not the run's. A damaged record is left for the run to name.
    sampling = Run(batch_size=_MEASURED_AT_ONCE, seed=0, limit=run.limit, caches=run.caches, skips=True)
    sampling = dataclasses.replace(sampling, takes_numbers=run.takes_numbers)
    reader = source._open_briefly(sampling)
    affordable = max(_SAMPLE_BYTES // _record_bytes(source), _FEWEST_SAMPLED)
    count = min(_SAMPLE_EXAMPLES, affordable, reader.counted("Bucket").num_examples)
    found = first_lengths(reader, measure, count)[:count]
    return found[found != tf.int32.max]


def first_lengths(reader: Reader, measure: Measure, count: int) -> np.ndarray:
    """What `measure` gives for the steps that hold the run's first `count` examples."""
    steps = Steps()._open(reader, Host(0, 1, 1), measure)(tf.constant(0, tf.int64))
    found = steps.take(ceil_div(count, reader.run.batch_size)).flat_map(measure)
    return np.concatenate(list(found.as_numpy_iterator()))


def best_lengths(found: np.ndarray, most: int = MOST_LENGTHS) -> list[int]:
    """At most so many lengths that hold all that were `found`, with the least padding."""
    if not len(found):  # Every record is bad, as the run will say.
        return [1]
    found = np.sort(np.maximum(found, 1).astype(np.int64))
    candidates = np.unique(found)
    if len(candidates) > _MOST_CANDIDATES:
        candidates = np.unique(
            found[(np.arange(1, _MOST_CANDIDATES + 1) * len(found) - 1) // _MOST_CANDIDATES]
        )
    held = np.searchsorted(found, candidates, side="right")
    # `added[i, j]` are the cells of a bucket of candidate `j` that follows one of candidate `i`.
    added = (held - held[:, None]) * candidates
    added[np.tril_indices(len(held))] = 2**61
    # `cells[j]` are the fewest for the examples up to candidate `j`, with one more length at each turn.
    cells, before = held * candidates, []
    for _ in range(min(most, len(held)) - 1):
        totals = cells[:, None] + added
        before.append(totals.argmin(axis=0))
        cells = totals.min(axis=0).clip(max=2**61)
    picked = [len(held) - 1]
    for choices in reversed(before):
        picked.append(choices[picked[-1]])
    return candidates[picked[::-1]].tolist()


def lengths_beyond(longest: int, limit: int | None) -> list[int]:
    """Lengths for examples that are longer than any in the sample, up to the parser's `limit`.

    They go 256, 320, 384, 448, 512, 640 and so on, so none passes a power of two, where many models end.
    """
    rounded = {quarters << power >> 2 for power in range(30) for quarters in (4, 5, 6, 7)}
    if limit and limit >= longest:
        rounded = {min(length, limit) for length in rounded}
    return sorted(length for length in rounded if length > longest)


def best_window(source: Source, reader: Reader) -> int:
    """As many steps as memory allows. More than an epoch's would bring an example's repeats together."""
    schedule = reader.counted("Bucket")
    affordable = max(_WINDOW_BYTES // (_record_bytes(source) * schedule.batch_size), _SHORTEST_WINDOW)
    return min(_LONGEST_WINDOW, affordable, ceil_div(schedule.num_examples, schedule.batch_size))


def _record_bytes(source: Source) -> int:
    """The mean size of a record. In a `Mix`, that of the source with the largest."""
    return max(ceil_div(each.extent.total_bytes, len(each)) for each in source._record_sets)


class _Default(int):
    """A default that can be told from the same number given."""


@dataclasses.dataclass(frozen=True)
class Bucket(Batching):
    """Groups examples by length, so that at each step all replicas get the same, short padding.

    1. It takes the examples of `window` steps, and measures each. An example's length is the longest
       dimension of its parsed tensors that has no static size, whatever the parser.
    2. It sorts them by the first of `lengths` that holds them, and cuts them into steps again.
    3. In training, it shuffles those steps. Otherwise they go from short to long.
    4. Each variable dimension is padded to the length that holds the step's longest example. The text parsers
       pad with their `pad_id`, and `features` with a column's `default`. All else gets `pad_value`, or empty
       strings. Ragged and sparse tensors become dense.

    Each step keeps `global_batch_size` examples, and `remainder` works as usual. The result is the same on
    any number of hosts, and `start_step` continues it. A parser's `batch` function that follows an `each`
    gets the padded rows. The parser runs twice, to measure and to parse, so a random length has to be drawn
    from its `seed`. The built-in parsers have a quick way to measure records. It survives a
    `.then(batch=...)` that only rearranges the tensors, such as into `(inputs, targets)`. After one that
    computes anything, each record is measured by itself, which is slower.

    **What "auto" does.** When the `InputFn` is made, it measures 16,384 examples from all over the source. Of
    large records it takes about 128 MiB, and at least 256. It chooses the 16 or fewer lengths that pad this
    sample least, and logs them at level `INFO`. They don't depend on the host, the batch size or the start
    step, nor on the seed, unless the parser draws lengths from it. A step with a longer example is padded to
    the next of ..., 256, 320, 384, 448, 512, 640, ..., and never beyond a text parser's `max_seq_length`.

    **What it gives up.** An example comes once in its window, not at its own position, and a window may span
    two epochs. Evaluation is exact, but not in file order. `records_at` reads the step's window. With
    `on_error="skip"`, a bad record has no length, so its window is grouped otherwise than if it were sound.
    Every host reads and measures the whole of each window. It takes an indexed source or a `Mix`, with one
    row a record.

    Args:
        lengths: Ascending lengths, or "auto" to have them chosen from the data. With your own, a sequence of
            exactly the last one fits, and a longer one is a bad record.
        window: How many steps' examples are regrouped at a time. Unless it is given, "auto" takes 128, or one
            epoch if that is less. Of large records it takes the steps that fit in 256 MiB, and at least 8.
        pad_value: What fills up the examples of a parser of your own, in place of 0. A number is for the
            tensors of floats, or if there are none, for all. A dict gives one for each key.
        with_mask: For such a parser, adds an int32 `KEY_mask` to a dict for each variable tensor, which is 1
            where that has values. Inputs that are no dict become `{"inputs": ..., "inputs_mask": ...}`.
    """

    lengths: Sequence[int] | Literal["auto"]
    _: dataclasses.KW_ONLY
    window: int = _Default(32)
    pad_value: float | Mapping[str, Any] = 0
    with_mask: bool = False

    def __post_init__(self) -> None:
        check_bool("with_mask", self.with_mask)
        if not isinstance(self.pad_value, numbers.Real | Mapping):
            raise ValueError(
                f"pad_value={self.pad_value!r} must be a number, or a dict with one for each key."
            )
        window = as_int("window", self.window, minimum=1)
        if isinstance(self.lengths, str) and self.lengths == AUTO:
            if not isinstance(self.window, _Default):
                object.__setattr__(self, "window", window)
            return
        lengths: list[Any] = list(self.lengths) if isinstance(self.lengths, Iterable) else []
        if (
            not lengths
            or not all(map(is_int, lengths))
            or any(a >= b for a, b in itertools.pairwise([0, *lengths]))
        ):
            raise ValueError(
                f"lengths={self.lengths!r} must be whole numbers above 0 that ascend, such as [16, 32, 64], "
                f"or {AUTO!r} to have them chosen from the data."
            )
        object.__setattr__(self, "lengths", tuple(map(int, lengths)))
        object.__setattr__(self, "window", window)

    @property
    def _all_lengths(self) -> tuple[int, ...]:
        """All that a step may be padded to."""
        return cast(tuple[int, ...], self.lengths)

    @tf.autograph.experimental.do_not_convert
    def _fitted(
        self, source: Source, reader: Reader, measure: Measure, options: Mapping[str, Any]
    ) -> "Bucket":
        if self.lengths != AUTO:
            return self
        with tf.init_scope():
            found = sampled_lengths(source, reader.run, measure)
        lengths, window = best_lengths(found), self.window
        if isinstance(window, _Default):
            window = best_window(source, reader)
        _LOG.info("Chose Bucket(%s, window=%d) from %s examples.", lengths, window, f"{len(found):,}")
        fields: dict[str, Any] = vars(self) | {"lengths": lengths, "window": window}
        return _ChosenBucket(**fields, limit=options.get("max_seq_length"))

    def _open(self, reader: Reader, host: Host, measure: Measure) -> Batches:
        return _Regrouping(self, reader, host, measure).batches

    @tf.autograph.experimental.do_not_convert
    def _locate(self, reader: Reader, step: int, measure: Measure) -> list[tuple[str, int]]:
        with tf.init_scope():
            rows = next(iter(self._open(reader, Host(0, 1, 1), measure)(tf.constant(step, tf.int64))))
            return locate_rows(reader.record_sets(), rows.numbers[rows.positions != PADDING].numpy())

    def _as_in(self, facts: Mapping[str, Any]) -> "Bucket":
        return dataclasses.replace(
            self, lengths=facts["the Bucket's lengths"], window=facts["the Bucket's window"]
        )

    def _check(self, reader: Reader, rows_per_record: int) -> None:
        if rows_per_record > 1:
            raise ValueError(
                f"Bucket can't regroup rows that share a record (rows_per_record={rows_per_record})."
            )
        reader.counted("Bucket", "Hosts that read different files can't agree on a length. ")

    def _padding(self) -> Padding:
        return Padding(self.pad_value, self.with_mask)

    def _steps_together(self) -> int:
        return self.window

    def _facts(self) -> dict[str, Any]:
        return {"the Bucket's lengths": list(self.lengths), "the Bucket's window": self.window}

    def _parser_digest(self, reader: Reader, measure: Measure) -> str:
        """A hash of the buckets into which the run's first examples fall."""
        found = first_lengths(reader, measure, _DIGEST_EXAMPLES)
        buckets = np.searchsorted(self._all_lengths, found)
        return hashlib.sha256(buckets.astype("<i8").tobytes()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ChosenBucket(Bucket):
    """Its lengths come from a sample, so it has more, up to `limit`, for the few examples that are longer."""

    limit: int | None

    @property
    def _all_lengths(self) -> tuple[int, ...]:
        chosen = super()._all_lengths
        return (*chosen, *lengths_beyond(chosen[-1], self.limit))

    def _may_follow(self, facts: Mapping[str, Any]) -> bool:
        return facts.keys() == self._facts().keys()  # Other records or steps lead to another choice.


class _Regrouping:
    """Sorts each window of whole steps, and deals it anew. Part of the stored order format."""

    def __init__(self, bucket: Bucket, reader: Reader, host: Host, measure: Measure) -> None:
        self._bucket, self._reader, self._host, self._measure = bucket, reader, host, measure
        self._schedule = schedule = reader.counted("Bucket")
        check_last_step(schedule, host)
        self._borrows = schedule.borrows(host.replicas)
        self._whole_steps = Steps()._open(reader, Host(0, 1, 1), measure)

    def batches(self, start_step: tf.Tensor) -> tf.data.Dataset:
        """`Rows` with their `lengths`, for this host's replicas in turn."""
        schedule, window = self._schedule, self._bucket.window
        steps = schedule.steps_per_pass
        # A last step that borrows rows shares its window with the step that lends them.
        last_window = (steps - 1 - self._borrows) // window * window

        def one_pass(number: tf.Tensor) -> tf.data.Dataset:
            first_step = tf.maximum(start_step - number * steps, 0)
            start = tf.minimum(first_step // window * window, last_window)
            edges = tf.stack([start, last_window, steps]) + number * steps
            spans = tf.data.Dataset.from_tensor_slices((edges[:-1], edges[1:], [window, steps - last_window]))
            batches = spans.filter(lambda start, stop, _: start < stop).flat_map(self._windows)
            return batches.skip((first_step - start) * self._host.local_replicas)

        return tf.data.Dataset.range(start_step // steps, schedule.num_passes).flat_map(one_pass)

    def _windows(self, start: tf.Tensor, stop: tf.Tensor, window: tf.Tensor) -> tf.data.Dataset:
        """The batches of the steps from `start` to `stop`, which are regrouped `window` at a time."""
        window = tf.cast(window, tf.int64)
        # The steps are slices of larger tensors, for each of which `rebatch` would log an error.
        steps = self._whole_steps(start).take(stop - start).map(_copy)
        by_length = steps.rebatch(window * self._schedule.batch_size).flat_map(
            lambda rows: self._measure(rows).map(lambda found: self._sorted(rows, found))
        )
        first_steps = tf.data.Dataset.range(start, stop, window)
        windows = tf.data.Dataset.zip(first_steps, by_length.prefetch(1))
        return windows.flat_map(lambda first_step, pair: self._dealt(first_step, *pair))

    def _sorted(self, rows: Rows, found: tf.Tensor) -> tuple[Rows, tf.Tensor]:
        """A window's rows by ascending bucket, given the lengths that were `found`, and its records.

        The rows hold indices into those, so that a host copies only its own, and once.
        """
        size, lengths = rows.size(), self._bucket._all_lengths
        is_bad = found > lengths[-1]
        # A bad record goes with its neighbour, or the bad ones would make whole batches. It counts as
        # long, so that any other can fill in.
        counted = tf.where(is_bad, self._bucket.lengths[-1], found)
        buckets = tf.searchsorted(lengths, counted, out_type=tf.int64)
        groups = tf.where(is_bad, tf.roll(buckets, 1, 0), buckets)
        groups = tf.where(rows.positions == PADDING, tf.cast(len(lengths), tf.int64), groups)
        indexed = rows._replace(records=tf.range(size), lengths=tf.gather(lengths, buckets))
        return indexed.at(tf.argsort(groups * size + tf.range(size))), rows.records

    def _dealt(self, first_step: tf.Tensor, rows: Rows, records: tf.Tensor) -> tf.data.Dataset:
        """This host's batches of a sorted window."""
        schedule, host, size = self._schedule, self._host, rows.size()
        starts = tf.range(0, size, schedule.batch_size, dtype=tf.int64)
        count = tf.size(starts, tf.int64)
        is_last = (first_step + count) % schedule.steps_per_pass == 0
        if self._borrows:
            starts = tf.where(is_last, tf.minimum(starts, size - host.replicas), starts)
        stops = tf.concat([starts[1:], [size]], 0)

        order = tf.range(count)
        if schedule.seed is not None:  # Short and padded steps stay at the end.
            moved = count - tf.cast(is_last, tf.int64) * (bool(schedule.short_rows) + self._borrows)
            key = derive(root_key(schedule.seed, Purpose.BUCKETS), first_step)
            order = tf.concat([permute(order[:moved], moved, key), order[moved:]], 0)

        left_out_from = self._reader.left_out_from(rows.numbers)

        def batch(turn: tf.Tensor, replica: tf.Tensor) -> Rows:
            start, stop = starts[order[turn]], stops[order[turn]]
            step = tf.nest.map_structure(lambda column: column[start:stop], rows)
            if left_out_from is not None:
                step = _refilled(step, start, rows, left_out_from <= first_step + turn)
            step_size = schedule.batch_size if schedule.pads else step.size()
            own = slice_of(step, replica, host.replicas, step_size)
            longest = tf.zeros_like(own.lengths) + tf.reduce_max(step.lengths)
            own = own._replace(records=tf.gather(records, own.records), lengths=longest)
            return own if schedule.short_rows else with_size(own, schedule.batch_size // host.replicas)

        replicas = tf.range(host.local_replicas, dtype=tf.int64) * host.count + host.index
        pairs = tf.repeat(tf.range(count), host.local_replicas), tf.tile(replicas, [count])
        return tf.data.Dataset.from_tensor_slices(pairs).map(batch)


def _refilled(step: Rows, start: tf.Tensor, window: Rows, is_out: tf.Tensor) -> Rows:
    """`step`, which lies at `start` in the sorted `window`, with a filler for each row that `is_out`.

    Fillers are the window's rows just before it, since those fit its length.
    """
    slots = start + tf.range(step.size())

    def refill() -> Rows:
        kept = tf.where(~is_out & (window.positions != PADDING))[:, 0]
        advice = [
            "All examples of a window of the Bucket are left out, so none can fill in. Raise its window."
        ]
        count = asserted(tf.size(kept, tf.int64), tf.size(kept) > 0, advice)
        ranks = tf.searchsorted(kept, slots[:1], out_type=tf.int64) - 1 - (slots - start)
        filled = window.at(tf.where(tf.gather(is_out, slots), tf.gather(kept, tf.abs(ranks) % count), slots))
        return filled._replace(positions=step.positions, lengths=tf.maximum(filled.lengths, step.lengths))

    return tf.cond(tf.reduce_any(tf.gather(is_out, slots)), rarely(refill), lambda: step)


def _copy(rows: Rows) -> Rows:
    return tf.nest.map_structure(lambda column: tf.raw_ops.DeepCopy(x=column), rows)
