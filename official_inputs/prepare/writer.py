"""The one writer: records become a set of shards, which appears whole or not at all."""

import contextlib
import itertools
import os
import posixpath
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import filelock
import numpy as np

from official_inputs.files.access import (
    created,
    is_scratch_of,
    move,
    open_file,
    remove,
    scratch_path,
    status_of,
)
from official_inputs.files.folders import Folders
from official_inputs.files.framing import FRAMING_BYTES
from official_inputs.files.storage import Status, absolute, is_remote
from official_inputs.info.data_info import companions_listed
from official_inputs.prepare.serializer import Framed
from official_inputs.problems import Refusal, option

_SHARD_BYTES = 128 * 2**20
_SHARD = r"-\d{5}-of-\d{5}\.tfrecord"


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
            staged = {}
            for suffix, content in companions().items():
                staged[suffix] = new_path()
                with created(staged[suffix]) as file:
                    file.write(content.encode() if isinstance(content, str) else content)
            named = {f"-{n:05}-of-{len(shards):05}.tfrecord": path for n, path in enumerate(shards)}
            self._publish(staged | named)
        return [self.prefix + suffix for suffix in named]

    def _publish(self, staged: dict[str, str]) -> None:
        """Old shards go first and new ones come last, so a kill leaves a gap, which readers refuse."""
        self._refuse_other_run()
        for path in sorted(self._earlier, key=lambda path: not re.search(f"{_SHARD}$", path)):
            remove(path)
        for suffix, path in staged.items():
            move(path, self.prefix + suffix)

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


def _same_files(ours: Iterable[str], others: Iterable[str]) -> set[str]:
    def resolved(path: str) -> str:
        return path if is_remote(path) else os.path.realpath(path)

    return set(map(resolved, ours)).intersection(map(resolved, others))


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
