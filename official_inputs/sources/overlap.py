"""The records that two sources share. Equal bytes in different places are different records."""

import collections
from typing import NamedTuple

import numpy as np

from official_inputs.files.anywhere import realpath
from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import RecordSet
from official_inputs.sources import Source

_Ordinals = range | np.ndarray


class Overlap(NamedTuple):
    count: int  # type: ignore[assignment]
    example: str  # One of them, as a message names it.


def overlap(first: Source, second: Source) -> Overlap | None:
    """The records of `second` that `first` has too, by resolved file and ordinal. None if there is none."""
    own, count, example = _ordinals_by_file(first), 0, ""
    for path, parts in _ordinals_by_file(second).items():
        if path not in own:
            continue
        if parts is None or (own_parts := own[path]) is None:
            count, example = count + 1, example or path
        elif len(shared := np.intersect1d(np.concatenate(own_parts), np.concatenate(parts))):
            count, example = count + len(shared), example or f"{path}, record {shared[0]}"
    return Overlap(count, example) if count else None


def _ordinals_by_file(source: Source) -> dict[str, list[_Ordinals] | None]:
    """An image file has None."""
    images: dict[str, None] = {}
    parts = collections.defaultdict(list)
    for records in source._record_sets:
        if isinstance(records, ImageSet):
            images |= dict.fromkeys(map(realpath, records.table.paths))
        elif isinstance(records, RecordSet):
            for part in records.parts:
                path = source._originals.get(part.file.path, part.file.path)
                parts[realpath(path)].append(part.ordinals)
    return {**images, **parts}
