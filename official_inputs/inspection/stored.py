"""Reaching a source's records by their file and number."""

import collections
from collections.abc import Iterable

import numpy as np

from official_inputs.pipeline import Source
from official_inputs.sources.indexed import IndexedSource, records_of
from official_inputs.sources.mix import Mix
from official_inputs.sources.record_set import Part, RecordSet


def record_sets(source: Source) -> list[RecordSet]:
    sources = source.sources if isinstance(source, Mix) else [source]
    return [records_of(each) for each in sources if isinstance(each, IndexedSource)]


def read_places(source: Source, places: Iterable[tuple[str, int]]) -> list[bytes]:
    """The records at `places`, each once and in no particular order."""
    files = {part.file.path: part.file for records in record_sets(source) for part in records.parts}
    rows = collections.defaultdict(set)
    for path, row in places:
        rows[path].add(row)
    return [record for path in rows for record in Part(files[path], np.array(sorted(rows[path]))).read()]
