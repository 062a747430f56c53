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

from official_inputs.sources.files import absolute
from official_inputs.storage import atomic_path

Item = TypeVar("Item")
Result = TypeVar("Result")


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
        names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
        self._earlier = sorted(posixpath.join(folder, each) for each in names if ours.fullmatch(each))
        if self._earlier and not overwrite:
            raise ValueError(
                f"{self._earlier[0]} exists. Pass --overwrite to replace it, or choose another --output."
            )

    def write(
        self, records: Iterable[bytes], per_shard: int, num_shards: int, companions: Mapping[str, str]
    ) -> None:
        paths = [f"{self.prefix}-{shard:05}-of-{num_shards:05}.tfrecord" for shard in range(num_shards)]
        records = iter(records)
        with contextlib.ExitStack() as renamed_at_the_end:
            for path in paths:
                with tf.io.TFRecordWriter(renamed_at_the_end.enter_context(atomic_path(path))) as writer:
                    for record in records if path == paths[-1] else itertools.islice(records, per_shard):
                        writer.write(record)
            for suffix, text in companions.items():
                with tf.io.gfile.GFile(
                    renamed_at_the_end.enter_context(atomic_path(self.prefix + suffix)), "wb"
                ) as file:
                    file.write(text)
        for path in set(self._earlier) - {*paths, *(self.prefix + suffix for suffix in companions)}:
            tf.io.gfile.remove(path)
