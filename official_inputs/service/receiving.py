"""A job's messages as they reach the trainer, with ticks between them. It is all in the graph."""

from collections.abc import Callable

import tensorflow as tf

from official_inputs.ops.checks import asserted, rarely
from official_inputs.ops.datasets import ticks
from official_inputs.order.steps import ENDLESS
from official_inputs.service import Service
from official_inputs.service.messages import Header, boxed

Event = tuple[tf.Tensor, tf.Tensor]  # A stacked `Header`, and the boxed batch.

_LONGEST_TICK_SECONDS = 0.25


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
    nothing = tf.constant(Header(), tf.int64), tf.raw_ops.OptionalNone()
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
