"""Refuses `cache="decoded"` where it can't work, before any image is kept."""

import contextlib
import pathlib

import psutil
import tensorflow as tf

from official_inputs.files.record_set import Records
from official_inputs.ops.imaging import Imaging, cached_bytes, new_cache
from official_inputs.parsing.parser import Parser, decodes_images, stages_in
from official_inputs.reading.reader import Reader

_SAMPLED_RECORDS = 16
# The model and the batches need the rest.
_MOST_OF_MEMORY = 0.8
# A container's limit, in each version of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_usable(parser: Parser, reader: Reader) -> None:
    if not decodes_images(parser):
        raise ValueError(
            "cache='decoded' needs a built-in image parser, which Parser.then may extend. "
            "With any other, use cache=True."
        )
    if not reader.knows_numbers:
        raise ValueError(
            "cache='decoded' needs records' numbers, which a Stream lacks in training. Use oi.TFRecords."
        )


def check_fits(parser: Parser, record_sets: list[Records]) -> None:
    """Each host comes to hold all images, and the records too."""
    needed = sum(records.extent.total_bytes * (1 + _growth(parser, records)) for records in record_sets)
    if needed > _MOST_OF_MEMORY * (memory := memory_bytes()):
        raise ValueError(
            f"cache='decoded' would take about {needed / 1e9:,.1f} GB for {sum(map(len, record_sets)):,} "
            f"images, and may take {_MOST_OF_MEMORY:.0%} of this machine's {memory / 1e9:,.1f} GB. Shrink "
            "the images with `official-inputs convert records --short_side=N`, or use cache=True, which "
            "keeps them encoded."
        )


def _growth(parser: Parser, records: Records) -> float:
    """The decoded bytes for each stored one, among the first records."""
    first, stored = stages_in(parser.each)[0], 0
    with tf.init_scope():
        cache, seed = new_cache(), tf.zeros([2], tf.int64)
        for number, record in zip(tf.range(_SAMPLED_RECORDS, dtype=tf.int64), records.sample, strict=False):
            with contextlib.suppress(tf.errors.OpError):  # The pipeline names or skips it.
                first(
                    tf.constant(record), seed=seed, record_id=number, oi_imaging=Imaging(False, cache, number)
                )
            stored += len(record)
        return cached_bytes(cache) / max(stored, 1)


def memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # No such file, or the word "max".
            limits.append(int(pathlib.Path(path).read_text()))
    return min(limits)
