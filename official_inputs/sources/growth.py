"""Proves that a source has only gained records, from the *inventory* of what it had (docs/formats.md)."""

import base64
import collections
import hashlib
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Part, Records, RecordSet
from official_inputs.reading.continued import Renumbering
from official_inputs.reading.held import HeldRecords

INVENTORY_VERSION = 1


class Earlier(NamedTuple):
    """Some of a set's records, in the order that they once had, and their numbers in that set."""

    records: Records
    renumbering: Renumbering


def inventory_key(records: Records, whole: Records | None) -> str:
    """`whole` is the set that `records` is a side of, if it is one."""
    both = f"{records.digest} {whole.digest}" if whole else None
    return hashlib.sha256(both.encode()).hexdigest()[:16] if both else records.digest


def inventory_of(records: Records, whole: Records | None) -> dict[str, Any]:
    return {"version": INVENTORY_VERSION, "records": _listed(records), "whole": whole and _listed(whole)}


def earlier_in(records: Records, inventory: Mapping[str, Any] | None, count: int) -> Earlier | None:
    """The `count` records of the inventory, unless one is missing or has come over from another side.

    With no inventory it takes the first. Either way, the caller has to compare their digest.
    """
    if not inventory:
        return Earlier(records.head(count), Renumbering.of([range(count)]))
    found = _found(records, inventory["records"])
    if not found or len(found.records) != count:
        return None
    of_whole = _found(records, inventory["whole"]) if inventory["whole"] else found
    return found if of_whole and len(of_whole.records) == count else None


def shares_records(records: Records, inventory: Mapping[str, Any]) -> bool:
    return not isinstance(records, HeldRecords) and _found(records, inventory["records"]) is not None


def _listed(records: Records) -> Any:
    if isinstance(records, RecordSet):
        return [[part.file.digest, _packed(part.ordinals)] for part in records.parts]
    if isinstance(records, HeldRecords):
        return {"name": records.holder.name, "end": int(records.indices[-1]) + 1}
    return _as_text(records.table.identities) if isinstance(records, ImageSet) else None


def _found(records: Records, listed: Any) -> Earlier | None:
    """Those of `records` that are `listed`, if any is."""
    if isinstance(records, ImageSet) and isinstance(listed, str):
        numbers = np.flatnonzero(np.isin(records.table.identities, _from_text(listed)))
        return Earlier(records.take(numbers), Renumbering.of([numbers])) if len(numbers) else None
    if (
        isinstance(records, HeldRecords)
        and isinstance(listed, dict)
        and listed["name"] == records.holder.name
    ):
        count = int(np.searchsorted(records.indices, listed["end"]))
        return Earlier(records.head(count), Renumbering.of([range(count)])) if count else None
    if not isinstance(records, RecordSet) or not isinstance(listed, list):
        return None
    by_digest = collections.defaultdict(collections.deque)  # type: ignore[var-annotated]
    for part, start in zip(records.parts, records.starts.tolist(), strict=False):
        by_digest[part.file.digest].append((part, start))
    parts, runs = [], []
    for digest, packed in listed:
        if by_digest[digest]:
            part, start = by_digest[digest].popleft()
            if len(slots := _slots_of(_unpacked(packed), part.ordinals)):
                is_run = isinstance(slots, range)
                parts.append(
                    Part(part.file, part.ordinals[slots[0] : slots[-1] + 1]) if is_run else part.take(slots)
                )
                runs.append(range(start + slots[0], start + slots[-1] + 1) if is_run else start + slots)
    if not parts:
        return None
    return Earlier(RecordSet(parts, records.block_bytes, records.rows_per_record), Renumbering.of(runs))


def _slots_of(wanted: range | np.ndarray, held: range | np.ndarray) -> range | np.ndarray:
    """The indices of those of `held` that are `wanted`."""
    if isinstance(wanted, range) and isinstance(held, range):
        return range(max(wanted.start, held.start) - held.start, min(wanted.stop, held.stop) - held.start)
    return np.flatnonzero(np.isin(held, wanted))


def _packed(ordinals: range | np.ndarray) -> Any:
    if isinstance(ordinals, range):
        return [int(ordinals.start), int(ordinals.stop)]
    return _as_text(np.diff(ordinals, prepend=0))


def _unpacked(packed: Any) -> range | np.ndarray:
    return np.cumsum(_from_text(packed)) if isinstance(packed, str) else range(*packed)


def _as_text(numbers: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(numbers.astype("<i8").tobytes(), 1)).decode()


def _from_text(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8")
