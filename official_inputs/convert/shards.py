"""Writes a set of shards so that it appears whole or not at all."""

import collections
import concurrent.futures
import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

import tensorflow as tf

from official_inputs.files.access import atomic_path, scratch_path
from official_inputs.files.folders import Folders
from official_inputs.files.storage import absolute

Item = TypeVar("Item")
Result = TypeVar("Result")

_SHARD_BYTES = 128 * 2**20


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores, with few results waiting. Image codecs let other threads run."""
    threads = os.cpu_count() or 1
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


class Output:
    """The files `PREFIX-00000-of-0000N.tfrecord`, and companions named `PREFIX` and a suffix."""

    def __init__(self, prefix: str, suffixes: Iterable[str], *, overwrite: bool) -> None:
        self.prefix = absolute(prefix)
        if prefix.endswith("/") or tf.io.gfile.isdir(self.prefix):
            raise ValueError(
                f"--output={prefix} is a folder. Add a name, as in {posixpath.join(prefix, 'train')}."
            )
        folder, name = posixpath.split(self.prefix)
        ours = re.compile(
            re.escape(name) + "(" + "|".join([r"-\d{5}-of-\d{5}\.tfrecord", *map(re.escape, suffixes)]) + ")"
        )
        names = Folders().listing(folder)
        self._earlier = sorted(posixpath.join(folder, each) for each in names if ours.fullmatch(each))
        if self._earlier and not overwrite:
            raise ValueError(
                f"{self._earlier[0]} exists. Pass --overwrite to replace it, or choose another --output."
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
        paths: list[str] = []
        with contextlib.ExitStack() as renamed_at_the_end:
            staged = []
            # The names hold the number of shards, which may be known only at the end.
            for shard in _evenly(records, num_shards, count) if num_shards else _by_size(records):
                staged.append(renamed_at_the_end.enter_context(scratch_path(self.prefix)))
                with tf.io.TFRecordWriter(staged[-1]) as writer:
                    for record in shard:
                        writer.write(record)
            for suffix, content in companions().items():
                paths.append(self.prefix + suffix)
                temporary = renamed_at_the_end.enter_context(atomic_path(paths[-1]))
                with tf.io.gfile.GFile(temporary, "wb") as file:
                    file.write(content)
            for number, path in enumerate(staged):
                paths.append(f"{self.prefix}-{number:05}-of-{len(staged):05}.tfrecord")
                tf.io.gfile.rename(path, paths[-1], overwrite=True)
        for path in set(self._earlier) - set(paths):
            tf.io.gfile.remove(path)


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
