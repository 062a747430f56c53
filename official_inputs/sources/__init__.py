"""What can be read? Each kind of source is one module with a subclass of `Source`."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from official_inputs.errors import InputWarning
from official_inputs.files.record_set import Records
from official_inputs.info.data_info import DataInfo, difference, refuse_difference, with_classes
from official_inputs.order.steps import Run
from official_inputs.reading.reader import Reader


class Source(abc.ABC):
    """Records for an `InputFn`. The underscores keep what the pipeline calls out of the public interface.

    Attributes:
        _record_sets: The indexed records that it is made of.
        _decoder: Turns a serialized record into what a plain parser function gets, as TFDS does.
        _originals: For each file that is a local copy, its original's path.
        _is_split_by_content: Whether a `holdout` or `folds` that goes by the records' content has led to it.
        _takes_limit: Whether `num_examples` makes it hold only that many records in a cache.
    """

    _record_sets: Sequence[Records] = ()
    _decoder: Callable[..., Any] | None = None
    _originals: Mapping[str, str] = {}
    _is_split_by_content = False
    _takes_limit = False

    @functools.cached_property
    def info(self) -> DataInfo:
        """What its labels and ids mean: class names, vocabularies, scaling, the tokenizer and the like."""
        return DataInfo()

    def _like(self, info: DataInfo) -> "Source":
        """The same examples with the ids of `info`, if they can be read anew with those. Otherwise `self`."""
        return self

    @abc.abstractmethod
    def _open(self, run: Run) -> Reader:
        """A reader for `run`. Raises a `ValueError` if this kind of source can't serve it."""

    def _open_uncached(self, run: Run) -> Reader:
        """A reader that loads the records into a cache only if it can't do without."""
        try:
            return self._open(dataclasses.replace(run, caches=False))
        except ValueError:  # As for balanced classes in compressed files.
            return self._open(dataclasses.replace(run, caches=True))

    def _open_briefly(self, run: Run) -> Reader:
        """A second reader, for a few steps."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # The run's own reader has said what applies to it.
            return self._open_uncached(run)

    def _sample(self) -> Sequence[bytes]:
        """The first records, in which a parser can find keys or a schema."""
        return [record for records in self._record_sets for record in records.sample]

    def _rows_per_record(self) -> int:
        counts = {records.rows_per_record for records in self._record_sets} or {1}
        if len(counts) > 1:
            raise ValueError(
                f"The sources of a Mix must have the same rows_per_record, not {sorted(counts)}."
            )
        return counts.pop()


def agreeing(source: Source, other: Source, *, compares_classes: bool = True) -> Source:
    """`source`, with its labels mapped by name to those of `other`. Raises if the two differ all the same."""
    info = other.info if compares_classes else with_classes(other.info, {})
    if difference(info, source.info):
        source = source._like(info)
        refuse_difference((repr(other), info), (repr(source), source.info))
    return source
