"""What can be read? Each kind of source is one module with a subclass of `Source`."""

import abc
import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from official_inputs.errors import InputWarning
from official_inputs.files.record_set import Records
from official_inputs.info.data_info import DataInfo, difference, digest_of, refuse_difference, with_classes
from official_inputs.order.stages import Cursor
from official_inputs.order.steps import Run
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.reader import Reader
from official_inputs.sources import growth


class Source(abc.ABC):
    """Records for an `InputFn`. The underscores keep what the pipeline calls out of the public interface.

    Attributes:
        _record_sets: The indexed records that it is made of.
        _decoder: Turns a serialized record into what a plain parser function gets, as TFDS does.
        _originals: For each file that is a local copy, its original's path.
        _is_split_by_content: Whether a `holdout` or `folds` that goes by the records' content has led to it.
        _is_mixed: Whether it is made of single sources, which `_weighted` gives.
        _takes_limit: Whether `num_examples` makes it hold only that many records in a cache.
        _whole: The records before the first split that has led to it, if one has.
        _unpacked: If it gives packed rows, the source of their documents.
    """

    _record_sets: Sequence[Records] = ()
    _decoder: Callable[..., Any] | None = None
    _originals: Mapping[str, str] = {}
    _is_split_by_content = False
    _is_mixed = _takes_limit = False
    _whole: Records | None = None
    _unpacked: "Source | None" = None

    @functools.cached_property
    def info(self) -> DataInfo:
        """What its labels and ids mean: class names, vocabularies, scaling, the tokenizer and the like."""
        return DataInfo()

    def _like(self, info: DataInfo) -> "Source":
        """The same examples with the ids of `info`, if they can be read anew with those. Otherwise `self`."""
        return self

    @abc.abstractmethod
    def _open(self, run: Run) -> Reader:
        """Opens the source for one pipeline.

        Args:
            run: The seed, the batch size, the epochs and the like.

        Returns:
            A reader of its records, in the order of that run.

        Raises:
            ValueError: This kind of source can't serve such a run.
        """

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

    def _weighted(self) -> list[tuple["Source", float]]:
        """The single sources that it is made of, with their weights."""
        return [(self, 1.0)]

    def _cursor(self, reader: Reader) -> Cursor:
        """A single source at its start, given a reader of it."""
        (records,) = reader.record_sets()
        return Cursor(
            reader.own_facts(), None, 0, self._info_digest, growth.inventory_key(records, self._whole)
        )

    @functools.cached_property
    def _info_digest(self) -> str:
        return digest_of(self.info)

    def _inventory(self) -> dict[str, Any]:
        """Which records a single source has, so that a later run can tell whether it has only gained some."""
        return growth.inventory_of(self._record_sets[0], self._whole)

    def _shares_records(self, inventory: Mapping[str, Any]) -> bool:
        return growth.shares_records(self._record_sets[0], inventory)

    def _earlier(
        self, inventory: Mapping[str, Any] | None, facts: Mapping[str, Any]
    ) -> tuple["Source", Renumbering] | None:
        """The source that a cursor's `facts` describe, if this has grown from it, and its numbers here."""
        return None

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
