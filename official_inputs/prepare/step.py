"""What a step is: it learns from the input or from the training set's files, and then changes batches."""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import ClassVar, TypeAlias

import pyarrow as pa

from official_inputs.formats.plan import Plan
from official_inputs.problems import Report
from official_inputs.sums import Rules

Batches: TypeAlias = Iterator[pa.RecordBatch]
# Starts another pass over the input. It takes the columns, and a title for the progress bar.
Read: TypeAlias = Callable[[Collection[str], str], Batches]


class NeedsAllParts(Exception):
    """A step has met a row that it can't judge by one part of the input."""


class Step(abc.ABC):
    """Turns some of a batch's columns into features, and passes the others on.

    Attributes:
        option_groups: The options that only this step heeds. One that is given in vain is refused.
        purpose: What they are for, to end the sentence "--quality is for ...".
        suffixes: Those of the files that it may write beside the records.
        reads: The columns of the input that `apply` needs.
        learns: Those that `learn` needs. One pass serves all steps, and there is none if none needs it.
        keeps_count: Whether each row gives one record, unless it is left out.
        sums_of_learning, sums: How to add up the attributes that `learn` and `apply` change, when each part
            of the input has a copy of the step.
    """

    option_groups: ClassVar[tuple[type, ...]] = ()
    purpose: ClassVar[str] = ""
    suffixes: ClassVar[tuple[str, ...]] = ()
    reads: Collection[str] = ()
    learns: Collection[str] = ()
    keeps_count = True
    sums_of_learning: ClassVar[Rules] = {}
    sums: ClassVar[Rules] = {}

    def __init__(self, plan: Plan, report: Report, earlier: Sequence["Step"] = ()) -> None:
        """`earlier` are the steps that work before this one."""
        self.plan, self.options, self.report = plan, plan.options, report

    @classmethod
    @abc.abstractmethod
    def is_needed(cls, plan: Plan) -> bool: ...

    def learn(self, batch: pa.RecordBatch) -> None:  # noqa: B027
        """Sees a batch as the format gives it."""

    def fit(self, read: Read) -> None:  # noqa: B027
        """Settles what it has learned. What needs a pass of its own can `read` the input again."""

    @abc.abstractmethod
    def apply(self, batches: Batches) -> Batches:
        """Turns this step's columns into features.

        Args:
            batches: From the format, or from the step before.

        Returns:
            The batches, without the rows that it leaves out. A feature holds bytes, text, integers or floats,
            or lists of those. A null is no key.
        """

    def look_at_all(self) -> None:  # noqa: B027
        """Settles what a part's `apply` has raised `NeedsAllParts` for."""

    def finish(self) -> None:  # noqa: B027
        """Judges the whole, after `apply` has seen all parts."""

    def companions(self) -> Mapping[str, str | bytes]:
        """The content of the files to write beside the records, by suffix. It is called after `apply`."""
        return {}

    def summary(self, prefix: str) -> list[str]:
        """What to tell the user at the end, such as how to read the records at `prefix`."""
        return []
