"""Which documents share a row. Part of the stored order format.

A *plan* goes by the documents' lengths alone, so it holds for every epoch. It is arithmetic on NumPy's
arrays, with no TensorFlow, since the converters use it too.
"""

import bisect
from typing import Any, NamedTuple

import numpy as np


class LengthClasses(NamedTuple):
    """Pieces of documents, sorted by their length. Those of one length are a *class*.

    Attributes:
        members: Each piece's document.
        sizes: The length of each class, ascending.
        edges: Where each class begins in `members`, and where the last ends.
    """

    members: np.ndarray
    sizes: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, lengths: np.ndarray) -> "LengthClasses":
        """Documents of length 0 are left out."""
        # NumPy sorts numbers of up to 16 bits in linear time.
        members = np.argsort(lengths.astype(np.min_scalar_type(lengths.max())), kind="stable")
        ascending = lengths[members]
        edges = np.flatnonzero(np.diff(ascending, prepend=0, append=-1))
        return cls(
            members.astype(np.int32 if len(lengths) < 2**31 else np.int64),
            ascending[edges[:-1]].astype(np.int64),
            edges,
        )


class BestFit(NamedTuple):
    """Rows by best fit, longest first. Only a document that is longer than a row is cut.

    The first rows are the whole rows of such documents. The rest come in *groups* of rows that are alike.
    Each row of a group has, for each of the group's *entries*, `copies` pieces of one class.

    Attributes:
        long_documents, long_edges: The documents that fill rows, and the first of each one's rows.
        group_rows: The first row of each group, and the number of all rows.
        group_entries: Likewise, its first entry.
        classes, copies, ranks: For each entry. Its pieces have the ranks from `ranks` on, within their class.
    """

    pieces: LengthClasses
    long_documents: np.ndarray
    long_edges: np.ndarray
    group_rows: np.ndarray
    group_entries: np.ndarray
    classes: np.ndarray
    copies: np.ndarray
    ranks: np.ndarray

    @property
    def num_rows(self) -> int:
        return int(self.group_rows[-1])

    @classmethod
    def of(cls, lengths: np.ndarray, row_length: int) -> "BestFit":
        whole, rests = np.divmod(lengths, row_length)
        pieces, long_documents = LengthClasses.of(rests), np.flatnonzero(whole)
        long_edges = np.append(0, np.cumsum(whole[long_documents], dtype=np.int64))
        groups = _groups(pieces.sizes.tolist(), np.diff(pieces.edges).tolist(), row_length)
        entries, taken = [], [0] * len(pieces.sizes)
        for rows, own in groups:
            for kind, copies in own:
                entries.append((kind, copies, taken[kind]))
                taken[kind] += rows * copies
        group_rows = long_edges[-1] + np.cumsum([0, *(rows for rows, _ in groups)])
        group_entries = np.cumsum([0, *(len(own) for _, own in groups)])
        # A last entry keeps the tables from being empty.
        columns = np.array([*entries, (0, 0, 0)], np.int64).T
        return cls(pieces, long_documents, long_edges, group_rows, group_entries, *columns)

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For documents that all fit a row: each row's documents end to end, and how many each row has."""
        documents, counts = [self.long_documents], [np.ones(len(self.long_documents), np.int64)]
        for group, rows in enumerate(np.diff(self.group_rows)):
            own = slice(*self.group_entries[group : group + 2])
            firsts = self.pieces.edges[self.classes[own]] + self.ranks[own]
            blocks = (
                self.pieces.members[first : first + rows * copies].reshape(rows, copies)
                for first, copies in zip(firsts, self.copies[own], strict=True)
            )
            documents.append(np.hstack(list(blocks)).ravel())
            counts.append(np.full(rows, self.copies[own].sum()))
        return np.concatenate(documents), np.concatenate(counts)


def _groups(sizes: list[int], counts: list[int], row_length: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Best fit on a histogram. Returns for each group its rows, and its entries' classes and copies."""
    # For each amount of room, pairs of so many rows and their entries, which are a linked list.
    by_room: dict[int, list[tuple[int, Any]]] = {}
    rooms: list[int] = []

    def keep(room: int, rows: int, entries: Any) -> None:
        if rows:
            if room not in by_room:
                bisect.insort(rooms, room)
            by_room.setdefault(room, []).append((rows, entries))

    for kind in reversed(range(len(sizes))):
        size, left = sizes[kind], counts[kind]
        while left:
            if (slot := bisect.bisect_left(rooms, size)) < len(rooms):
                rows, entries = by_room[room := rooms[slot]].pop()
                if not by_room[room]:
                    del by_room[rooms.pop(slot)]
            else:
                room, rows, entries = row_length, left, None
            # A row that has taken one is the best fit for the next, until it is full.
            copies = min(room // size, left)
            used = min(rows, left // copies)
            keep(room - copies * size, used, (entries, kind, copies))
            keep(room, rows - used if entries else 0, entries)
            left -= used * copies
    return [(rows, _listed(entries)) for room in rooms for rows, entries in by_room[room]]


def _listed(entries: Any) -> list[tuple[int, int]]:
    found = []
    while entries:
        entries, kind, copies = entries
        found.append((kind, copies))
    return found[::-1]


class Joined(NamedTuple):
    """Documents end to end, in their order. In an epoch, another of the same length takes each one's place.

    Attributes:
        starts: The token at which each document begins, and the number of all tokens.
        slots: Each document's place in `pieces.members`.
    """

    pieces: LengthClasses
    starts: np.ndarray
    slots: np.ndarray
    num_rows: int

    @classmethod
    def of(cls, lengths: np.ndarray, row_length: int) -> "Joined":
        pieces, starts = LengthClasses.of(lengths), np.append(0, np.cumsum(lengths, dtype=np.int64))
        slots = np.empty_like(pieces.members)
        slots[pieces.members] = np.arange(len(slots))
        return cls(pieces, starts, slots, -(-int(starts[-1]) // row_length))
