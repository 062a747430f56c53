"""The sources of a run that changes: which continues which, and the reader of each."""

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from official_inputs.errors import InputWarning
from official_inputs.files.record_set import Location
from official_inputs.order.mixing import source_seeds
from official_inputs.order.stages import ROW_LENGTH, Cursor
from official_inputs.order.steps import Remainder, Run
from official_inputs.reading.continued import GrownReader
from official_inputs.reading.reader import BlockReader
from official_inputs.sources import Source

# From an inventory's key to its content, if that is stored.
Inventories = Callable[[str], Mapping[str, Any] | None]


class OtherRecords(ValueError):
    """A source doesn't continue those that a run has had."""


class Library:
    """The single sources that a run's code names, at any step. Each is opened once for each seed.

    Attributes:
        inventories: Those of the sources that the run had before it was resumed.
    """

    def __init__(self, run: Run) -> None:
        self._run = dataclasses.replace(run, batch_size=1, remainder=Remainder.PARTIAL)
        self._cursors: dict[Source, Cursor] = {}
        self._readers: dict[Any, BlockReader] = {}
        self.inventories: Inventories = lambda _: None

    def add(self, source: Source, reader: BlockReader) -> None:
        """Notes a reader that is open already."""
        self._readers.setdefault((source, reader.run.seed, reader.run.skips, False), reader)
        self._cursors.setdefault(source, source._cursor(reader))

    def cursor_of(self, source: Source) -> Cursor:
        """At the source's start. Its seed is not settled."""
        if source not in self._cursors:
            self.add(source, self._opened(source, self._run.seed, self._run.skips, False))
        return self._cursors[source]

    def _opened(self, source: Source, seed: int | None, skips: bool, briefly: bool) -> Any:
        if (key := (source, seed, skips, briefly)) not in self._readers:
            run = dataclasses.replace(self._run, seed=seed, skips=skips)
            with warnings.catch_warnings():
                if source in self._cursors:  # Its first reader has said what applies to it.
                    warnings.simplefilter("ignore", InputWarning)
                self._readers[key] = (source._open_uncached if briefly else source._open)(run)  # type: ignore[assignment]
        return self._readers[key]

    def inventory_of(self, cursor: Cursor) -> Mapping[str, Any] | None:
        for source, own in self._cursors.items():
            if own.inventory == cursor.inventory:
                return source._inventory()
        return self.inventories(cursor.inventory) if cursor.inventory else None

    def all_inventories(self) -> dict[str, Callable[[], Mapping[str, Any]]]:
        return {str(own.inventory): source._inventory for source, own in self._cursors.items()}

    def earlier(self, source: Source, cursor: Cursor) -> tuple[Source, Any] | None:
        """What `source` was at `cursor`, and the numbers' way from there, if it has only grown since."""
        now = self.cursor_of(source)
        if cursor.info != now.info or self._run.limit:
            return None
        inventory = self.inventory_of(cursor)
        if not inventory and cursor.inventory != cursor.facts["records"]:
            return None  # Nothing shows that each record has kept its side.
        found = source._earlier(inventory, cursor.facts)
        if not found:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)
            facts = found[0]._open(dataclasses.replace(self._run, caches=True)).own_facts()
        return found if facts == cursor.facts else None

    def holder_of(self, cursor: Cursor, preferred: Iterable[Source]) -> Source | None:
        """The source that has the cursor's records, as they were or among more."""
        for sources in (list(preferred), list(self._cursors)):
            for source in sources:
                if self.cursor_of(source).facts == cursor.facts:
                    return source
            for source in sources:
                if self.earlier(source, cursor):
                    return source
        return None

    def reader(
        self, holder: Source, cursor: Cursor, *, skips: bool, briefly: bool, without: Sequence[Location]
    ) -> BlockReader:
        """Gives the cursor's positions, with the numbers of its `holder`. Packed rows are `without` some."""
        versions: list[tuple[Cursor, int | None]] = []  # Each with the position where it ends.
        if self.cursor_of(holder).facts != cursor.facts:
            versions.append((cursor, None))
        if cursor.earlier:
            versions.append((cursor.earlier, cursor.earlier.position))

        def opened(source: Source, reader: BlockReader, versions: list[Any]) -> BlockReader:
            reader = reader.without(without)
            if not versions:
                return reader
            (older, end), *oldest = versions
            if not (found := self.earlier(source, older)):
                raise OtherRecords(
                    f"The running epoch of {holder!r} ends on the {older.size:,} records that it had "
                    "earlier, and nothing shows any more which those are"
                )
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", InputWarning)
                old = opened(found[0], found[0]._open(reader.run), oldest)  # type: ignore[arg-type]
            return GrownReader(old, reader, found[1], end)

        return opened(holder, self._opened(holder, cursor.seed, skips, briefly), versions)

    def continued(self, cursors: Sequence[Cursor], active: int, sources: Sequence[Source]) -> list[Cursor]:
        """A cursor for each of `sources`, and then those of `cursors` that rest.

        The first `active` of `cursors` were read until now.

        Raises:
            OtherRecords: A new source may be an earlier one, changed.
        """
        left, found = dict(enumerate(cursors)), dict[int, Cursor]()
        for slot, source in enumerate(sources):
            now = self.cursor_of(source)
            if (old := next((n for n, each in left.items() if each.facts == now.facts), None)) is not None:
                # A checkpoint of an earlier release knows neither.
                found[slot] = dataclasses.replace(left.pop(old), info=now.info, inventory=now.inventory)
        for slot, source in enumerate(sources):
            grown = (n for n, each in left.items() if self.earlier(source, each))
            if slot not in found and (old := next(grown, None)) is not None:
                found[slot] = left.pop(old).grown_to(self.cursor_of(source))
        new = [slot for slot in range(len(sources)) if slot not in found]
        lengths = [each.facts.get(ROW_LENGTH, 0) for each in (cursors[0], self.cursor_of(sources[0]))]
        if lengths[0] > lengths[1] or bool(lengths[0]) != bool(lengths[1]):
            raise OtherRecords("packed rows can only become longer")
        if new:
            for number, gone in left.items():
                inventory = self.inventory_of(gone)
                is_missing = number < active and not self.holder_of(gone, ())
                if is_missing or (
                    inventory and any(sources[slot]._shares_records(inventory) for slot in new)
                ):
                    raise OtherRecords("the records are not the same")
        seeds = source_seeds(self._run.seed, len(cursors) + len(new))[len(cursors) :] if new else []
        for slot, seed in zip(new, seeds, strict=True):
            found[slot] = dataclasses.replace(self.cursor_of(sources[slot]), seed=seed)
        return [*(found[slot] for slot in range(len(sources))), *left.values()]
