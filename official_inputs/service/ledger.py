"""Which batches has a trainer still to get, and when is one overdue? Arithmetic on tensors, with no I/O.

A batch is given only as it is struck from the gaps, whether it arrived or the trainer makes it. So taking a
slow worker for dead costs time, and never repeats a batch.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from official_inputs.ops.graphs import traced_once
from official_inputs.service.splits import NO_BATCH, NO_WORKER, MessageHeader

# A worker counts as gone after so many batches from others.
_SILENCE = 1024
# Workers take longer over a job's first batch, since they set the pipeline up.
_FIRST_BATCH_PATIENCE = 5


class Rules(NamedTuple):
    """Scalars that hold for a whole job. Lengths count batches.

    Attributes:
        first: The first batch's number.
        split: The length of a split, which is also the most that the trainer makes at a time.
        lead: How many batches may overtake one before it is overdue, for each worker.
        least_lead: The same, however few the workers are.
        patience: After so many ticks without a batch, those that a worker at rest leaves over are overdue.
        is_ordered: Whether batches that come early wait for their turn.
        is_named: Whether other trainers may join.
        is_uncounted: Whether the job is one split, whose end only its worker finds.
    """

    first: Any
    split: Any
    lead: Any
    least_lead: Any
    patience: Any
    is_ordered: Any
    is_named: Any
    is_uncounted: Any


class Workers(NamedTuple):
    """A vector each, with a value for each worker that was ever heard."""

    ids: tf.Tensor
    next_serials: tf.Tensor
    heard_at: tf.Tensor  # In arrivals.
    totals: tf.Tensor  # The batches that it sent, once it is at rest. Until then -1.

    def after(self, header: MessageHeader, arrivals: tf.Tensor) -> "Workers":
        total = tf.where(header.number == NO_BATCH, header.sent, -1)
        own = tf.stack([header.worker, header.serial + 1, arrivals, total])[:, None]
        table = tf.concat([tf.stack(self), own], 1)
        kept = tf.concat([self.ids != header.worker, [header.worker != NO_WORKER]], 0)
        return Workers(*tf.unstack(tf.gather(table, tf.where(kept)[:, 0], axis=1), len(self)))

    def skips_one(self, header: MessageHeader) -> tf.Tensor:
        """Whether a message before this one went elsewhere."""
        return header.serial != tf.reduce_sum(self.next_serials * _count(self.ids == header.worker))

    def accounted_for(self) -> tf.Tensor:
        return tf.reduce_sum(tf.maximum(self.totals, 0))


class Ledger(NamedTuple):
    """A trainer's knowledge of its job.

    Attributes:
        gaps: A row for each range of numbers still to get, ascending: its start and stop, and the
            `arrivals` and `ticks` at which it last changed.
        stop: The number after the job's last.
        arrivals: The batches that arrived, new or not.
        idle: The ticks since the last of those.
        held: The batches that arrived and are not given yet.
        turn: In order, the number to give next.
        is_shared: Whether other trainers are known to read. Gaps then mean nothing, and stay as they are.
    """

    gaps: tf.Tensor
    workers: Workers
    stop: tf.Tensor
    arrivals: tf.Tensor
    ticks: tf.Tensor
    idle: tf.Tensor
    held: tf.Tensor
    turn: tf.Tensor
    is_shared: tf.Tensor

    @classmethod
    def new(cls, first: tf.Tensor, stop: tf.Tensor, *, is_shared: bool) -> "Ledger":
        zero = tf.constant(0, tf.int64)
        gaps = tf.stack([first, stop, zero, zero])[None][: _count(first < stop)]
        workers = Workers(*[tf.zeros([0], tf.int64)] * len(Workers._fields))
        return cls(gaps, workers, stop, zero, zero, zero, zero, first, tf.constant(is_shared))


class Verdict(NamedTuple):
    """What to do about one message. The ranges are pairs of a start and a stop.

    Attributes:
        keeps: Whether its batch is wanted.
        gives: The kept batches to give now.
        makes: The batches to make after those.
        is_over: Whether nothing is to come after those.
    """

    keeps: tf.Tensor
    gives: tf.Tensor
    makes: tf.Tensor
    is_over: tf.Tensor


@traced_once
def enter(ledger: Ledger, header: MessageHeader, rules: Rules) -> tuple[Ledger, Verdict]:
    """Notes one message or tick."""
    ledger, keeps = _with_message(ledger, header, rules)
    # Past the last gap stands an empty one, so that there is always a first.
    low, high, *changed_at = tf.unstack(tf.concat([ledger.gaps, tf.fill([1, 4], ledger.stop)], 0)[0], 4)
    is_ending = tf.reduce_any(ledger.workers.totals >= 0)
    is_overdue = (low < high) & _is_overdue(ledger, rules, is_ending, low, high, *changed_at)
    end = tf.where(is_overdue, tf.minimum(high, (low // rules.split + 1) * rules.split), low)

    # One batch out for each that comes in keeps the workers busy. A burst would leave them waiting.
    ready = tf.where(is_ending | is_overdue, low, tf.minimum(low, ledger.turn + 1))
    gives = tf.where(rules.is_ordered, [ledger.turn, ready], [header.number, header.number + _count(keeps)])
    # The rest of a gap is as late as its start, so it keeps its age.
    gaps = tf.concat([ledger.gaps[:1] + tf.one_hot([0], 4, end - low), ledger.gaps[1:]], 0)
    ledger = ledger._replace(
        gaps=_not_empty(gaps),
        idle=tf.where(is_overdue, tf.minimum(ledger.idle, _patience(ledger, rules)), ledger.idle),
        held=ledger.held - (gives[1] - gives[0]),
        turn=tf.where(is_overdue, end, ready),
    )
    is_all_sent = is_ending & (ledger.workers.accounted_for() == ledger.stop - rules.first)
    is_over = ((tf.size(ledger.gaps) == 0) & (ledger.held == 0)) | (ledger.is_shared & is_all_sent)
    return ledger, Verdict(keeps, gives, tf.stack([low, end]), is_over)


def _with_message(ledger: Ledger, header: MessageHeader, rules: Rules) -> tuple[Ledger, tf.Tensor]:
    """The ledger with the message in it, and whether that holds a batch which is still wanted."""
    number, is_batch, is_tick = header.number, header.number != NO_BATCH, header.worker == NO_WORKER
    arrivals, ticks = ledger.arrivals + _count(is_batch), ledger.ticks + _count(is_tick)
    is_shared = ledger.is_shared | (rules.is_named & ledger.workers.skips_one(header))
    stop = tf.where(rules.is_uncounted & ~is_batch & (header.sent > 0), header.sent, ledger.stop)

    lows, highs, *changed_at = tf.unstack(ledger.gaps, 4, axis=1)
    highs = tf.minimum(highs, stop)
    holds_it = (lows <= number) & (number < highs)
    is_cut = holds_it & ~is_shared
    ages = [tf.where(is_cut, now, then) for now, then in zip((arrivals, ticks), changed_at, strict=True)]
    cut = tf.where(is_cut, number, highs)
    gaps = _not_empty(tf.reshape(tf.stack([lows, cut, *ages, cut + 1, highs, *ages], 1), [-1, 4]))

    keeps, idle = tf.reduce_any(holds_it), (ledger.idle + _count(is_tick)) * _count(~is_batch)
    workers, held = ledger.workers.after(header, arrivals), ledger.held + _count(keeps)
    return Ledger(gaps, workers, stop, arrivals, ticks, idle, held, ledger.turn, is_shared), keeps


def _is_overdue(
    ledger: Ledger,
    rules: Rules,
    is_ending: tf.Tensor,
    low: tf.Tensor,
    high: tf.Tensor,
    arrivals_then: tf.Tensor,
    ticks_then: tf.Tensor,
) -> tf.Tensor:
    """Of the first gap. If no worker sends anything, it is not: the service is down, and that is an error."""
    active = tf.reduce_sum(_count(ledger.arrivals - ledger.workers.heard_at < _SILENCE))
    lead = tf.maximum(rules.least_lead, rules.lead * tf.maximum(active, 1))
    is_overtaken = (high < ledger.stop) & (ledger.arrivals - arrivals_then >= lead)
    fills_memory = (ledger.held >= lead) & (ledger.turn == low)
    is_left_over = is_ending & (ledger.idle >= _patience(ledger, rules))
    # Under a name, a slow worker's batches might yet go to a trainer that joins. And one that never got the
    # first batch may have joined late itself.
    may_make = ~rules.is_named | ((low > rules.first) & (ledger.ticks - ticks_then >= rules.patience))
    return ~ledger.is_shared & may_make & (is_overtaken | fills_memory | is_left_over)


def _patience(ledger: Ledger, rules: Rules) -> tf.Tensor:
    return rules.patience * tf.where(ledger.arrivals == 0, tf.constant(_FIRST_BATCH_PATIENCE, tf.int64), 1)


def _not_empty(gaps: tf.Tensor) -> tf.Tensor:
    return tf.gather(gaps, tf.where(gaps[:, 0] < gaps[:, 1])[:, 0])


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.cast(flags, tf.int64)
