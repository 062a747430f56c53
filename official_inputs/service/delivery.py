"""A job's messages as they reach the trainer, and what it does with them by the ledger's verdicts."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from official_inputs.ops.checks import asserted, rarely
from official_inputs.ops.datasets import ticks
from official_inputs.order.steps import ENDLESS
from official_inputs.service import Service
from official_inputs.service.ledger import Ledger, Rules, Verdict, enter
from official_inputs.service.splits import NO_BATCH, NO_WORKER, MessageHeader, boxed

Event = tuple[tf.Tensor, tf.Tensor]  # A stacked `MessageHeader`, and the boxed batch.

_LONGEST_TICK_SECONDS = 0.25

# A worker that is silent while others are at rest gets this part of the timeout.
_PATIENCE = 1 / 20
_FINISHED = (
    "This job of the tf.data service is finished: other trainers, or an earlier run with the same job_name, "
    "have taken all its batches. Give this run a new job_name, or none."
)


def tick_seconds(service: Service) -> float:
    return min(service.timeout / 10, _LONGEST_TICK_SECONDS)


def forgotten(service: Service) -> list[str]:
    return [
        f"The dispatcher at {service.address} no longer knows this job, so it was restarted without its "
        "journal. Start the run again, and give `official-inputs serve dispatcher` a --journal=FOLDER, with "
        "which jobs outlive a restart."
    ]


def events(job: tf.data.Dataset, reopen: Callable[[], tf.data.Dataset], service: Service) -> tf.data.Dataset:
    """`job`'s messages, and ticks, which keep coming while those are blocked. It starts the job.

    Call it inside a dataset function. `reopen` fails if the dispatcher doesn't know the job's dataset.
    """
    nothing = tf.constant(MessageHeader(), tf.int64), tf.raw_ops.OptionalNone()
    once = tf.data.Dataset.from_tensors(0)

    def if_known(then: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
        def is_known(_: tf.Tensor) -> tf.Tensor:
            return tf.data.experimental.cardinality(reopen()) != 0

        def checked(found: tf.Tensor) -> tf.data.Dataset:
            with tf.control_dependencies([asserted(found, found, forgotten(service))]):
                return then()

        answer = once.map(is_known).ignore_errors().concatenate(tf.data.Dataset.from_tensors(False))
        return answer.take(1).flat_map(checked)

    def pulled() -> tf.data.Dataset:
        # A graph can't look at an error, but the client repeats its error. So the first time it is ignored.
        # Unless the dispatcher turns out to be the cause, the same iterator then raises it again.
        iterator = iter(job)

        def pull() -> Event:
            header, parts = iterator.get_next()
            return header, boxed(parts)

        def attempt(successes: tf.Tensor, attempts: tf.Tensor) -> tuple[tf.Tensor, tuple[tf.Tensor, Event]]:
            is_well = successes == attempts
            return successes + 1, (is_well, tf.cond(is_well, pull, lambda: nothing))

        tried = tf.data.Dataset.range(ENDLESS).scan(tf.constant(0, tf.int64), attempt).ignore_errors()
        until_failure = tried.take_while(lambda is_well, _: is_well).map(lambda _, event: event)
        return until_failure.concatenate(if_known(lambda: once.repeat().map(lambda _: pull())))

    both = [if_known(pulled), ticks(tick_seconds(service)).map(lambda _: nothing)]
    sources = tf.data.Dataset.from_tensor_slices(both)
    # `enable_op_determinism` would make the two take turns, but it rewrites only what datasets call directly.
    return rarely(
        lambda: sources.interleave(
            lambda each: each, cycle_length=2, num_parallel_calls=2, deterministic=False
        )
    )()


def patience(service: Service) -> int:
    """In ticks. Two may be waiting already when the trainer comes back from a step."""
    return max(math.ceil(service.timeout * _PATIENCE / tick_seconds(service)), 3)


@dataclasses.dataclass(frozen=True)
class Delivery:
    """Turns a job's events into its boxed batches, each once.

    Attributes:
        job: What the job's headers carry.
        make: From a start and a stop to the boxed batches with those numbers, made by the trainer.
        replicas: The batches of one step.
    """

    service: Service
    job: int
    rules: Rules
    make: Callable[[tf.Tensor, tf.Tensor], tf.data.Dataset]
    replicas: int

    def batches(self, events: Callable[[], tf.data.Dataset], ledger: Ledger) -> tf.data.Dataset:
        """`events` is called inside a dataset function, which runs once for each iterator."""

        def given(_: tf.Tensor, boxes: tf.Tensor, makes: tf.Tensor) -> tf.data.Dataset:
            ready = tf.data.Dataset.from_tensor_slices(boxes)
            # Inside `flat_map`, nothing of the trainer's own pipeline is set up until it is needed.
            with_own = ready.concatenate(tf.data.Dataset.from_tensors(makes).flat_map(self._made))
            return tf.cond(makes[0] < makes[1], lambda: with_own, lambda: ready)

        verdicts = tf.data.Dataset.from_tensors(0).flat_map(lambda _: self._verdicts(events(), ledger))
        return verdicts.take_while(lambda was_over, *_: ~was_over).flat_map(given)

    def _verdicts(self, events: tf.data.Dataset, ledger: Ledger) -> tf.data.Dataset:
        """For each event: whether all was given before it, the batches to give, and the range to make."""
        held = tf.raw_ops.AnonymousMutableHashTable(key_dtype=tf.int64, value_dtype=tf.variant)

        def note(state: tuple[Ledger, tf.Tensor], event: Event) -> tuple[Any, Any]:
            (ledger, was_over), (stacked, box) = state, event
            header = MessageHeader(*tf.unstack(stacked, len(MessageHeader._fields)))
            ledger, verdict = enter(ledger, header, self.rules)
            boxes = _exchanged(held, tf.where(verdict.keeps, header.number, NO_BATCH), box, verdict.gives)
            makes = self._checked(verdict, ledger, header, was_over)
            return (ledger, verdict.is_over), (was_over, boxes, makes)

        return events.scan((ledger, tf.constant(False)), note)

    def _made(self, makes: tf.Tensor) -> tf.data.Dataset:
        start, stop = makes[0], makes[1]
        last = tf.where(stop < ENDLESS, "step " + tf.as_string((stop - 1) // self.replicas), "the end")
        text = tf.strings.join(
            [
                f"The tf.data service at {self.service.address} is late from step ",
                tf.as_string(start // self.replicas),
                " to ",
                last,
                ", so this trainer makes those batches itself.",
            ]
        )
        with tf.control_dependencies([tf.raw_ops.PrintV2(input=text)]):
            return self.make(tf.identity(start), stop)

    def _checked(
        self, verdict: Verdict, ledger: Ledger, header: MessageHeader, was_over: tf.Tensor
    ) -> tf.Tensor:
        """`verdict.makes`, or an error."""
        # Without its journal a dispatcher gives out the same ids again, and so may join us to another job.
        is_ours = (header.job == self.job) | (header.worker == NO_WORKER)
        is_in_time = ledger.idle < round(self.service.timeout / tick_seconds(self.service))
        was_finished = verdict.is_over & ledger.is_shared & (ledger.arrivals == 0)

        def complain() -> tf.Tensor:
            makes = asserted(verdict.makes, is_ours, forgotten(self.service))
            makes = asserted(makes, is_in_time | verdict.is_over, self._stalled(ledger))
            return asserted(makes, ~was_finished, [_FINISHED])

        is_well = was_over | (is_ours & (is_in_time | verdict.is_over) & ~was_finished)
        return tf.cond(is_well, lambda: verdict.makes, rarely(complain))

    def _stalled(self, ledger: Ledger) -> list[str | tf.Tensor]:
        short = [
            "The shared job has ended short: the workers that are done sent ",
            tf.as_string(ledger.workers.accounted_for()),
            " of its ",
            tf.as_string(ledger.stop - self.rules.first),
            " batches. The rest are with one that is dead or frozen, or was restarted. Run it again with a "
            "new job_name, or with none, which loses nothing.",
        ]
        down = (
            "The workers or the dispatcher are down, or the work takes longer than that. See their logs, or "
            "raise the timeout of oi.Service."
        )
        return [
            f"The tf.data service at {self.service.address} sent no batch for {self.service.timeout:g} s",
            ", after ",
            ledger.arrivals,
            " batches. ",
            tf.where(tf.reduce_any(ledger.workers.totals >= 0), tf.strings.join(short), down),
        ]


def _exchanged(table: tf.Tensor, number: tf.Tensor, box: tf.Tensor, gives: tf.Tensor) -> tf.Tensor:
    """Puts `box` into the table, and takes the range `gives` out."""
    numbers = tf.range(gives[0], gives[1])
    with tf.control_dependencies(
        [tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=number, values=box)]
    ):
        boxes = tf.raw_ops.LookupTableFindV2(
            table_handle=table, keys=numbers, default_value=tf.raw_ops.OptionalNone()
        )
    with tf.control_dependencies([boxes]):
        removed = tf.raw_ops.LookupTableRemoveV2(table_handle=table, keys=tf.concat([numbers, [NO_BATCH]], 0))
    with tf.control_dependencies([removed]):
        return tf.ensure_shape(boxes, [None])
