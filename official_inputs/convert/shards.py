"""Writes a set of shards so that it appears whole or not at all."""

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import filelock

from official_inputs.files.access import is_scratch_of, scratch_path, status_of
from official_inputs.files.folders import Folders
from official_inputs.files.storage import Status, absolute, gfile, is_remote
from official_inputs.terminal import quoted

_SHARD_BYTES = 128 * 2**20
_SHARD = r"-\d{5}-of-\d{5}\.tfrecord"


class Output:
    """The files `PREFIX-00000-of-0000N.tfrecord`, and companions named `PREFIX` and a suffix."""

    def __init__(self, prefix: str, suffixes: Iterable[str], *, overwrite: bool) -> None:
        self.prefix = absolute(prefix)
        if prefix.endswith("/") or Folders().is_folder(self.prefix):
            example = quoted(posixpath.join(prefix, "train"))
            raise ValueError(f"--output={prefix} is a folder. Add a name, as in --output={example}")
        self._folder, self._name = posixpath.split(self.prefix)
        self._ours = re.compile(f"{re.escape(self._name)}({'|'.join([_SHARD, *map(re.escape, suffixes)])})")
        self._earlier = self._present()
        if self._earlier and not overwrite:
            raise ValueError(
                f"{min(self._earlier)} exists. Pass --overwrite to replace it, or choose another --output."
            )

    def write(
        self,
        records: Iterable[bytes],
        companions: Callable[[], Mapping[str, str | bytes]] = dict,
        *,
        num_shards: int | None = None,
        count: int = 0,
    ) -> None:
        """Writes shards of 128 MiB, or else `num_shards` that share about `count` records evenly.

        `companions` is called after the last record, and gives the content for each suffix.
        """
        import tensorflow as tf

        with self._alone(), contextlib.ExitStack() as hidden:
            shards, staged = [], {}
            # The names hold the number of shards, which may be known only at the end.
            for shard in _evenly(records, num_shards, count) if num_shards else _by_size(records):
                shards.append(hidden.enter_context(scratch_path(self.prefix)))
                with tf.io.TFRecordWriter(shards[-1]) as writer:
                    for record in shard:
                        writer.write(record)
            for suffix, content in companions().items():
                staged[suffix] = hidden.enter_context(scratch_path(self.prefix))
                with gfile().GFile(staged[suffix], "wb") as file:
                    file.write(content)
            staged |= {f"-{n:05}-of-{len(shards):05}.tfrecord": path for n, path in enumerate(shards)}
            self._publish(staged)

    def _publish(self, staged: dict[str, str]) -> None:
        """Old shards go first and new ones come last, so a kill leaves a gap, which readers refuse."""
        self._refuse_other_run()
        for path in sorted(self._earlier, key=lambda path: not re.search(f"{_SHARD}$", path)):
            gfile().remove(path)
        for suffix, path in staged.items():
            gfile().rename(path, self.prefix + suffix, overwrite=True)

    def _present(self) -> dict[str, Status]:
        names = filter(self._ours.fullmatch, Folders().listing(self._folder))
        return {path: status_of(path) for path in (posixpath.join(self._folder, name) for name in names)}

    def _refuse_other_run(self) -> None:
        if self._present() != self._earlier:
            raise ValueError(
                f"Another run has written to {self.prefix} in the meantime, and its files stay. "
                "Choose another --output."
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
                f"Another run is writing to {self.prefix}. Wait for it, or choose another --output."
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
