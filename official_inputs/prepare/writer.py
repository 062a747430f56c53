"""The one writer: records become a set of shards, which appears whole or not at all."""

import collections
import contextlib
import itertools
import os
import posixpath
import re
import struct
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import filelock
import numpy as np

from official_inputs import limits
from official_inputs.files.access import (
    created,
    is_scratch_of,
    make_folder,
    move,
    open_file,
    read_bytes,
    remove,
    scratch_path,
    status_if_there,
    status_of,
    write_whole,
)
from official_inputs.files.anywhere import realpath
from official_inputs.files.folders import Folders
from official_inputs.files.framing import CHECKSUM_BYTES, FRAMING_BYTES
from official_inputs.files.index import CHUNK_RECORDS, FileIndex
from official_inputs.files.index_folder import index_beside
from official_inputs.files.spreading import spread
from official_inputs.files.stamps import stamp_of
from official_inputs.files.storage import Status, absolute, is_remote
from official_inputs.info.data_info import companions_listed
from official_inputs.prepare.serializer import Framed
from official_inputs.problems import Refusal, option

_SHARD_BYTES = 128 * 2**20
_SHARD = r"-\d{5}-of-\d{5}\.tfrecord"
_ABOUT_PARTS = "These are the finished parts of a conversion. Run it again to go on, or delete this folder.\n"


class _Stretch(NamedTuple):
    """Records that were written in one call."""

    num_bytes: int
    num_records: int


# For each shard's hidden path, what was written to it.
_Shards = dict[str, list[_Stretch]]


class Output:
    """The files `PREFIX-00000-of-0000N.tfrecord`, and companions named `PREFIX` and a suffix.

    Args:
        prefix: The start of their paths.
        suffixes: Those of all companions that may be written.
        overwrite: Whether an earlier set is replaced.
        inputs: Files that are read meanwhile, and so may not be.
        argument: What the user calls the prefix.
    """

    def __init__(
        self,
        prefix: str,
        suffixes: Iterable[str],
        *,
        overwrite: bool,
        inputs: Iterable[str] = (),
        argument: str = "output",
    ) -> None:
        self.prefix, self._another = absolute(prefix), f"another {option(argument)}"
        if prefix.endswith("/") or Folders().is_folder(self.prefix):
            example = option(argument, posixpath.join(prefix, "train"))
            raise Refusal("", f"{option(argument, prefix)} is a folder", f"Add a name, as in {example}")
        self._folder, self._name = posixpath.split(self.prefix)
        endings = map(re.escape, {*suffixes, *companions_listed(self.prefix)})
        self._ours = re.compile(f"{re.escape(self._name)}({'|'.join([_SHARD, *endings])})")
        self._earlier = self._present()
        if self._earlier and (read := _same_files(self._earlier, inputs)):
            raise Refusal(min(read), "it is read, and would be replaced", f"Choose {self._another}.")
        self._parts = posixpath.join(self._folder, f".{self._name}.parts")
        if self._earlier and not overwrite:
            way_out = f"Pass {option('overwrite', True)} to replace it, or choose {self._another}."
            raise Refusal("", f"{min(self._earlier)} exists", way_out)

    def write(
        self,
        chunks: Iterable[Framed],
        companions: Callable[[], Mapping[str, str | bytes]] = dict,
        *,
        num_shards: int | None = None,
        count: int | None = None,
        even: bool = False,
    ) -> list[str]:
        """Writes the records in their order. Returns the shards' paths.

        Args:
            chunks: They are gone through once.
            companions: Gives the content of each file beside the shards, by its suffix, after the last chunk.
            num_shards: So many shards share the records evenly. By default each is filled to 128 MiB.
            count: About how many records there are. Without it, even shards take a second writing.
            even: Whether the default number of shards share the records evenly too.
        """
        with self._alone(), contextlib.ExitStack() as hidden:
            # The names hold the number of shards, which may be known only at the end.
            def new_path() -> str:
                return hidden.enter_context(scratch_path(self.prefix))

            if num_shards and count:
                shards = _written(_evenly(chunks, min(num_shards, count), count), new_path)
            else:
                shards = _written(_by_size(chunks), new_path)
                if num_shards or even:
                    shards = _evened(shards, num_shards or len(shards), new_path)
            staged = _staged(companions(), new_path)
            named = dict(zip(self._names(len(shards)), shards, strict=True))
            self._make_room(staged)
            for path, hidden_path in named.items():
                move(hidden_path, path)
            self._clear_parts()
        return list(named)

    def collect(
        self, write_parts: Callable[[str], list[str]], companions: Callable[[], Mapping[str, str | bytes]]
    ) -> list[str]:
        """As `write`, for shards that tasks write with `write_part`, into the folder that they are given.

        That folder stays until the set is whole, so that a stopped run can go on.
        """
        with self._alone():
            make_folder(self._parts)
            write_whole(posixpath.join(self._parts, "README"), _ABOUT_PARTS)
            shards = write_parts(self._parts)
            limits.SHARDS.check(len(shards), self.prefix, "Convert it as several sets.")
            staged = _staged(companions(), lambda: posixpath.join(self._parts, uuid.uuid4().hex))
            self._make_room(staged)
            paths = self._names(len(shards))
            collections.deque(spread(_publish_shard, zip(shards, paths, strict=True)), 0)
            self._clear_parts()
        return paths

    def _names(self, count: int) -> list[str]:
        return [f"{self.prefix}-{n:05}-of-{count:05}.tfrecord" for n in range(count)]

    def _make_room(self, staged: dict[str, str]) -> None:
        """Old shards go first and new ones come last, so a kill leaves a gap, which readers refuse."""
        self._refuse_other_run()
        for path in sorted(self._earlier, key=lambda path: not re.search(f"{_SHARD}$", path)):
            remove(path)
            if re.search(f"{_SHARD}$", path) and status_if_there(index_beside(path)):
                remove(index_beside(path))
        for suffix, path in staged.items():
            move(path, self.prefix + suffix)

    def _clear_parts(self) -> None:
        if status_if_there(self._parts):
            remove(self._parts, is_folder=True)

    def _present(self) -> dict[str, Status]:
        names = filter(self._ours.fullmatch, Folders().listing(self._folder))
        return {path: status_of(path) for path in (posixpath.join(self._folder, name) for name in names)}

    def _refuse_other_run(self) -> None:
        if self._present() != self._earlier:
            cause = f"Another run has written to {self.prefix} in the meantime, and its files stay"
            raise Refusal("", cause, f"Choose {self._another}.")

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Keeps other runs off a local prefix, and removes the hidden files that a killed one has left."""
        if is_remote(self.prefix):
            yield
            return
        os.makedirs(self._folder, exist_ok=True)
        lock = filelock.FileLock(os.path.join(self._folder, f".{self._name}.lock"), timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            way_out = f"Wait for it, or choose {self._another}."
            raise Refusal("", f"Another run is writing to {self.prefix}", way_out) from None
        try:
            self._refuse_other_run()
            for name in os.listdir(self._folder):
                if is_scratch_of(self._name, name):
                    os.remove(os.path.join(self._folder, name))
            yield
        finally:
            with contextlib.suppress(OSError):
                os.remove(lock.lock_file)
            lock.release()


def write_part(chunks: Iterable[Framed], folder: str) -> list[str]:
    """Writes shards, each with its index, under new names in `folder`. Returns the names."""
    names = []
    for _, shard in itertools.groupby(_by_size(chunks), lambda part: part[0]):
        names.append(uuid.uuid4().hex)
        lengths, checksums = [], []
        with created(path := posixpath.join(folder, names[-1])) as file:
            for _, (data, edges) in shard:
                file.write(bytes(data[edges[0] : edges[-1]]))
                lengths.append(np.diff(edges) - FRAMING_BYTES)
                checksums.append(
                    np.frombuffer(data, np.uint8)[edges[1:, None] + np.arange(-CHECKSUM_BYTES, 0)]
                )
        starts = range(CHUNK_RECORDS, sum(map(len, lengths)), CHUNK_RECORDS)
        in_chunks = (np.split(np.concatenate(each), starts) for each in (lengths, checksums))
        index = FileIndex.build(
            path, [0, 0], "", ((own, sums.tobytes()) for own, sums in zip(*in_chunks, strict=True))
        )
        write_whole(index_beside(path), index.entry)
    return names


def _publish_shard(paths: tuple[str, str]) -> None:
    """It may run again after a kill."""
    hidden, path = paths
    if status_if_there(hidden):
        move(hidden, path)
    index = FileIndex(path, read_bytes(index_beside(hidden)))
    write_whole(index_beside(path), index.moved(path, stamp_of(path, retry_if_missing=True)).entry)


def _staged(companions: Mapping[str, str | bytes], new_path: Callable[[], str]) -> dict[str, str]:
    staged = {suffix: new_path() for suffix in companions}
    for suffix, path in staged.items():
        write_whole(path, companions[suffix])
    return staged


def _same_files(ours: Iterable[str], others: Iterable[str]) -> set[str]:
    return set(map(realpath, ours)).intersection(map(realpath, others))


def _written(parts: Iterable[tuple[int, Framed]], new_path: Callable[[], str]) -> _Shards:
    """Writes each part to the shard of its number."""
    shards: _Shards = {}
    for _, shard in itertools.groupby(parts, lambda part: part[0]):
        stretches = shards[path := new_path()] = []
        with created(path) as file:
            for _, (data, edges) in shard:
                part = data[edges[0] : edges[-1]]
                file.write(bytes(part) if is_remote(path) else part)  # `GFile` takes no view.
                stretches.append(_Stretch(len(part), len(edges) - 1))
    return shards


def _evened(pieces: _Shards, num_shards: int, new_path: Callable[[], str]) -> _Shards:
    """The records of `pieces` in even shards, none of them empty."""
    count = sum(each.num_records for stretches in pieces.values() for each in stretches)
    if (num_shards := min(num_shards, count)) == len(pieces) <= 1:
        return pieces
    stops = _stops(num_shards, count)

    def chunks() -> Iterator[Framed]:
        done = 0
        for path, stretches in pieces.items():
            with open_file(path) as file:
                for num_bytes, num_records in stretches:
                    data, edges = file.read(num_bytes), np.zeros(num_records + 1, np.int64)
                    edges[-1] = num_bytes
                    # Where the records lie matters only if a shard ends among them.
                    if np.any((done < stops) & (stops < done + num_records)):
                        for n in range(num_records - 1):
                            edges[n + 1] = (
                                edges[n] + FRAMING_BYTES + struct.unpack_from("<Q", data, edges[n])[0]
                            )
                    done += num_records
                    yield Framed(memoryview(data), edges)
            remove(path)  # So the disk never holds the data twice.

    return _written(_evenly(chunks(), num_shards, count), new_path)


def _stops(num_shards: int, count: int) -> np.ndarray:
    return np.cumsum(count // num_shards + (np.arange(num_shards - 1) < count % num_shards))


def _evenly(chunks: Iterable[Framed], num_shards: int, count: int) -> Iterator[tuple[int, Framed]]:
    stops, written = _stops(num_shards, count), 0
    for chunk in chunks:
        numbers = np.arange(written, written := written + len(chunk.edges) - 1)
        yield from _parts(chunk, np.searchsorted(stops, numbers, "right"))


def _by_size(chunks: Iterable[Framed]) -> Iterator[tuple[int, Framed]]:
    written = 0
    for chunk in chunks:
        before = written + chunk.edges - chunk.edges[0] - FRAMING_BYTES * np.arange(len(chunk.edges))
        written = before[-1]
        yield from _parts(chunk, before[:-1] // _SHARD_BYTES)


def _parts(chunk: Framed, shards: np.ndarray) -> Iterator[tuple[int, Framed]]:
    """`chunk` cut where its records' `shards` change."""
    for start, stop in itertools.pairwise([*np.flatnonzero(np.diff(shards, prepend=-1)), len(shards)]):
        yield int(shards[start]), Framed(chunk.data, chunk.edges[start : stop + 1])
