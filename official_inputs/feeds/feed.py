"""What `InputFn` needs from any kind of source."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.order.hosts import Host
from official_inputs.order.steps import Schedule
from official_inputs.reading.reader import Rows
from official_inputs.sources.file_index import FileIndex
from official_inputs.sources.indexed import Decoder

# From a start step, an int64 scalar, to `Rows` for each of a host's replicas in turn.
Batches = Callable[[tf.Tensor], tf.data.Dataset]
NUM_SPARES = 32


class Feed(abc.ABC):
    """What a kind of source can't answer raises a `ValueError` that gives the reason.

    Attributes:
        decoder: What a plain parser function comes after, if anything.
        num_steps: The steps of the whole run, or None if it is endless or they are unknown.
        is_endless: Whether the run never ends.
        knows_numbers: Whether rows carry the numbers of their records.
        schedule: The run's steps, in records, where they are known ahead.
    """

    decoder: Decoder | None = None
    num_steps: int | None = None
    is_endless = True
    knows_numbers = True
    schedule: Schedule | None = None

    @abc.abstractmethod
    def open(self, host: Host) -> Batches:
        """Does what belongs outside a dataset function, where the result may be called."""

    @abc.abstractmethod
    def indexes(self) -> list[FileIndex]:
        """Those of the files that are read by their offsets."""

    @abc.abstractmethod
    def sample(self) -> Sequence[bytes]: ...

    @abc.abstractmethod
    def spares(self) -> Rows:
        """A few records, the same on every host, to stand in for bad ones and to show how many are bad."""

    @abc.abstractmethod
    def names(self, rows: Rows) -> tf.Tensor:
        """The file and the record number of each row, as text."""

    @abc.abstractmethod
    def num_examples(self) -> int: ...

    @abc.abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abc.abstractmethod
    def records_at(self, step: int) -> list[tuple[str, int]]: ...

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]:
        """What decides, beside the seed and the batch size, which records a step stands for."""
