"""The one writer: examples become a set of shards, which appears whole or not at all."""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import filelock
import numpy as np

from official_inputs.files.access import created, is_scratch_of, move, remove, scratch_path, status_of
from official_inputs.files.examples import record_of
from official_inputs.files.folders import Folders
from official_inputs.files.framing import FRAMING_BYTES, read_file
from official_inputs.files.storage import Status, absolute, is_remote
from official_inputs.progress import progress_bar
from official_inputs.terminal import quoted

_SHARD_BYTES = 128 * 2**20
_SHARD = r"-\d{5}-of-\d{5}\.tfrecord"


class Words(NamedTuple):
    """What messages call the prefix and the permission to overwrite, and how they quote a path."""

    prefix: str = "--output"
    overwrite: str = "--overwrite"
    quoted: Callable[[str], str] = quoted


_FLAGS = Words()


class Framed(NamedTuple):
    """Records as they lie in a file. Record `n` is `data[edges[n] : edges[n + 1]]`."""

    data: memoryview
    edges: np.ndarray


Companions = Mapping[str, str | bytes]
# Writes shards, each to a new path that the given function names. Returns how many records each path has.
_Sharder = Callable[[Callable[[], str]], dict[str, int]]


class Output:
    """The files `PREFIX-00000-of-0000N.tfrecord`, and companions named `PREFIX` and a suffix."""

    def __init__(
        self, prefix: str, suffixes: Iterable[str], *, overwrite: bool, words: Words = _FLAGS
    ) -> None:
        self.prefix, self._another = absolute(prefix), f"another {words.prefix}"
        if prefix.endswith("/") or Folders().is_folder(self.prefix):
            given, example = words.quoted(prefix), words.quoted(posixpath.join(prefix, "train"))
            raise ValueError(
                f"{words.prefix}={given} is a folder. Add a name, as in {words.prefix}={example}"
            )
        self._folder, self._name = posixpath.split(self.prefix)
        self._ours = re.compile(f"{re.escape(self._name)}({'|'.join([_SHARD, *map(re.escape, suffixes)])})")
        self._earlier = self._present()
        if self._earlier and not overwrite:
            raise ValueError(
                f"{min(self._earlier)} exists. Pass {words.overwrite} to replace it, or choose "
                f"{self._another}."
            )

    def write(
        self,
        examples: Iterable[Mapping[str, Any] | bytes],
        companions: Companions | None = None,
        *,
        num_shards: int | None = None,
        count: int | None = None,
        even: bool = False,
    ) -> list[str]:
        """Writes dicts, or records that are made already, in their order. Returns the shards' paths.

        Args:
            examples: They are gone through once.
            companions: The content of each file beside the shards, by its suffix.
            num_shards: So many shards share the records evenly. By default each is filled to 128 MiB.
            count: About how many examples there are. Without it, even shards take a second writing.
            even: Whether the default number of shards share the records evenly too.
        """
        records = _records(examples)

        def sharded(new_path: Callable[[], str]) -> dict[str, int]:
            if num_shards and count is not None:
                return _written(_evenly(records, num_shards, count), new_path)
            shards = _written(_by_size(records), new_path)
            return _evened(shards, num_shards, new_path) if num_shards or even else shards

        return self._write(sharded, companions or {})

    def write_framed(
        self,
        chunks: Iterable[Framed],
        companions: Companions,
        *,
        num_shards: int | None,
        count: int | None,
    ) -> list[str]:
        """Like `write`, and gives the same files. It is for records so small that a call for each counts."""

        def sharded(new_path: Callable[[], str]) -> dict[str, int]:
            if num_shards and count is not None:
                return _written_framed(_framed_evenly(chunks, num_shards, count), new_path, num_shards)
            shards = _written_framed(_framed_by_size(chunks), new_path)
            return _evened(shards, num_shards, new_path) if num_shards else shards

        return self._write(sharded, companions)

    def _write(self, sharded: _Sharder, companions: Companions) -> list[str]:
        with self._alone(), contextlib.ExitStack() as hidden:
            # The names hold the number of shards, which may be known only at the end.
            def new_path() -> str:
                return hidden.enter_context(scratch_path(self.prefix))

            shards = sharded(new_path)
            staged = {}
            for suffix, content in companions.items():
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
            raise ValueError(
                f"Another run has written to {self.prefix} in the meantime, and its files stay. "
                f"Choose {self._another}."
            )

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
            raise ValueError(
                f"Another run is writing to {self.prefix}. Wait for it, or choose {self._another}."
            ) from None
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


def records_in(path: str) -> Iterator[bytes]:
    """The records of one file. It raises at the first that is damaged."""
    for record in read_file(path):
        if isinstance(record, Exception):
            raise record
        yield record


def _records(examples: Iterable[Mapping[str, Any] | bytes]) -> Iterator[bytes]:
    kinds: dict[str, str] = {}
    for number, example in enumerate(examples):
        try:
            record = example if isinstance(example, bytes) else record_of(example, kinds)
        except ValueError as error:
            raise ValueError(f"Example {number:,}, {error}") from None
        yield record


def _written(shards: Iterable[Iterable[bytes]], new_path: Callable[[], str]) -> dict[str, int]:
    """Writes each shard to a new path. Returns how many records each path has."""
    import tensorflow as tf

    counts = {}
    for shard in shards:
        path, count = new_path(), 0
        with tf.io.TFRecordWriter(path) as writer:
            for count, record in enumerate(shard, 1):  # noqa: B007
                writer.write(record)
        counts[path] = count
    return counts


def _evened(pieces: dict[str, int], num_shards: int | None, new_path: Callable[[], str]) -> dict[str, int]:
    """The records of `pieces` in even shards, none of them empty."""
    count = sum(pieces.values())
    num_shards = min(num_shards or len(pieces), count)
    if num_shards == len(pieces) <= 1:
        return pieces

    def records() -> Iterator[bytes]:
        for path in pieces:
            yield from records_in(path)
            remove(path)  # So the disk never holds the data twice.

    with progress_bar("Sharding", iterable=records(), total=count, unit="record", delay=1) as shown:
        return _written(_evenly(shown, num_shards, count), new_path)


def _evenly(records: Iterable[bytes], num_shards: int, count: int) -> Iterator[Iterable[bytes]]:
    records = iter(records)
    for shard in range(num_shards - 1):
        yield itertools.islice(records, count // num_shards + (shard < count % num_shards))
    yield records


def _by_size(records: Iterable[bytes]) -> Iterator[Iterable[bytes]]:
    written = 0

    def shard_of(record: bytes) -> int:
        nonlocal written
        before, written = written, written + len(record)
        return before // _SHARD_BYTES

    return (shard for _, shard in itertools.groupby(records, shard_of))


def _written_framed(
    parts: Iterable[tuple[int, Framed]], new_path: Callable[[], str], least: int = 0
) -> dict[str, int]:
    """Writes each part to the shard of its number. Empty shards follow, up to `least`."""
    shards = (shard for _, shard in itertools.groupby(parts, lambda part: part[0]))
    counts = {}
    for shard, _ in itertools.zip_longest(shards, range(least), fillvalue=()):
        path = new_path()
        counts[path] = 0
        with created(path) as file:
            for _, (data, edges) in shard:
                part = data[edges[0] : edges[-1]]
                file.write(bytes(part) if is_remote(path) else part)  # `GFile` takes no view.
                counts[path] += len(edges) - 1
    return counts


def _framed_evenly(chunks: Iterable[Framed], num_shards: int, count: int) -> Iterator[tuple[int, Framed]]:
    stops = np.cumsum(count // num_shards + (np.arange(num_shards - 1) < count % num_shards))
    written = 0
    for chunk in chunks:
        numbers = np.arange(written, written := written + len(chunk.edges) - 1)
        yield from _parts(chunk, np.searchsorted(stops, numbers, "right"))


def _framed_by_size(chunks: Iterable[Framed]) -> Iterator[tuple[int, Framed]]:
    written = 0
    for chunk in chunks:
        before = written + chunk.edges - chunk.edges[0] - FRAMING_BYTES * np.arange(len(chunk.edges))
        written = before[-1]
        yield from _parts(chunk, before[:-1] // _SHARD_BYTES)


def _parts(chunk: Framed, shards: np.ndarray) -> Iterator[tuple[int, Framed]]:
    """`chunk` cut where its records' `shards` change."""
    for start, stop in itertools.pairwise([*np.flatnonzero(np.diff(shards, prepend=-1)), len(shards)]):
        yield int(shards[start]), Framed(chunk.data, chunk.edges[start : stop + 1])
