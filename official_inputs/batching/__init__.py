"""Which rows make a replica's batch? Each policy is one module with a subclass of `Batching`."""

import abc
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from official_inputs.ops.padding import ZEROS, Padding
from official_inputs.order.shuffles import even_start
from official_inputs.order.steps import Count, Host
from official_inputs.reading.reader import Reader, Rows
from official_inputs.sources import Source

# From a start step, an int64 scalar, to a dataset with a batch for each of a host's replicas in turn.
Batches = Callable[[tf.Tensor], tf.data.Dataset]
# From some rows to a dataset of one vector: the length of each parsed example, or for a bad one, 2**31 - 1.
Measure = Callable[[Rows], tf.data.Dataset]


class Batching(abc.ABC):
    """Deals rows to steps and replicas. The underscores keep its methods out of the public interface.

    A padded batch ends with one row of padding, which stands for all that are missing. Parsing repeats it.
    """

    @abc.abstractmethod
    def _open(self, reader: Reader, host: Host, measure: Measure) -> Batches:
        """Prepares one host's batches.

        Args:
            reader: Gives the rows.
            host: Which of how many hosts this is, and its replicas.
            measure: Gives the rows' lengths, for a policy that goes by those.

        Returns:
            A function from a start step to a dataset of batches of `Rows`. It may be called inside a dataset
            function.
        """

    @abc.abstractmethod
    def _locate(self, reader: Reader, step: int, measure: Measure) -> list[tuple[str, int]]:
        """The file and the ordinal of each record of `step`."""

    def _source_for(self, source: Source, options: Mapping[str, Any]) -> Source:
        """The source whose rows it batches. `options` are the parser's."""
        return source

    def _check(self, reader: Reader, rows_per_record: int) -> None:  # noqa: B027
        """Raises a `ValueError` for a source that this policy can't batch."""

    def _fitted(
        self, source: Source, reader: Reader, measure: Measure, options: Mapping[str, Any]
    ) -> "Batching":
        """The policy with all that it leaves to the data settled. `options` are the parser's on lengths."""
        return self

    def _padding(self) -> Padding:
        """How it fills up the examples of a parser that doesn't do so itself."""
        return ZEROS

    def _steps_together(self) -> int | None:
        """How many steps are made at a time, if they aren't made singly."""
        return None

    def _facts(self) -> dict[str, Any]:
        """The options that decide which records a step stands for."""
        return {}

    def _as_in(self, facts: Mapping[str, Any]) -> "Batching":
        """The policy of an earlier stage of the run, which had these `_facts`."""
        return self

    def _may_follow(self, facts: Mapping[str, Any]) -> bool:
        """Whether a resume may go on with it by itself, after a policy that had these `_facts`."""
        return facts == self._facts()

    def _parser_digest(self, reader: Reader, measure: Measure) -> str | None:
        """If the parser has a part in that, something that changes with the way it does."""
        return None


def slice_of(step: Rows, number: Count, count: Count, size: Count) -> Rows:
    """The batch of replica `number` of `count`, in a step of `size` rows. Past the end, one of padding."""
    start = tf.minimum(even_start(number, size, count), step.size() - 1)
    return tf.nest.map_structure(lambda column: column[start : even_start(number + 1, size, count)], step)


def with_size(rows: Rows, size: int) -> Rows:
    return tf.nest.map_structure(lambda column: tf.ensure_shape(column, [size, *column.shape[1:]]), rows)
