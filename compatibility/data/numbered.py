"""Records that hold their own numbers, in every size and kind of file that the order tells apart."""

import itertools
import os
import pathlib
from collections.abc import Sequence

import tensorflow as tf

from compatibility.data.writing import example, write_records, written_once


def to_number(records: tf.Tensor) -> tf.Tensor:
    return tf.strings.to_number(tf.strings.strip(records), tf.int64)


def traced(record: tf.Tensor, seed: tf.Tensor, record_id: tf.Tensor) -> dict[str, tf.Tensor]:
    """A parser that gives all that it is given."""
    return {"number": to_number(record), "seed": seed, "record_id": record_id}


def record(number: int, width: int = 0) -> bytes:
    """The number, and up to 15 further spaces, in a pattern that an index can't compress away."""
    return (b"%d" % number).ljust(width) + b" " * (pow(number + 2, 5, 1_000_003) % 16)


def write_numbered(
    folder: object, counts: Sequence[int], compression: str | None = None, *, first: int = 0, width: int = 0
) -> None:
    numbers = itertools.count(first)
    for file, count in enumerate(counts):
        records = (record(number, width) for number in itertools.islice(numbers, count))
        write_records(f"{folder}/part-{file:03}", records, compression)


def _repeat_file(folder: pathlib.Path, times: int) -> None:
    """Hard links make a large source that takes no time to write, and no room."""
    for file in range(1, times):
        os.link(folder / "part-000", folder / f"part-{file:03}")


@written_once
def small(folder):
    """101 records, so that no batch size divides them."""
    write_numbered(folder, [30, 0, 1, 70])


@written_once
def other(folder):
    write_numbered(folder, [9, 14], first=1000)


@written_once
def gzipped(folder):
    write_numbered(folder, [30, 0, 1, 70], "GZIP")


@written_once
def deflated(folder):
    write_numbered(folder, [50, 51], "ZLIB")


@written_once
def wide(folder):
    """Records so large that a block is one record."""
    write_numbered(folder, [20, 17], width=40_000)


@written_once
def many(folder):
    """More records than the pool holds, so that an epoch has 768 lanes and two rounds of windows."""
    write_numbered(folder, [250_000, 7, 150_000, 200_030])


@written_once
def many_gzipped(folder):
    write_numbered(folder, [45_001], "GZIP")
    _repeat_file(folder, 9)


@written_once
def heavy(folder):
    """More bytes than the pool holds: 240 MB."""
    write_numbered(folder, [601], width=10_000)
    _repeat_file(folder, 40)


@written_once
def countless(folder):
    """More records than there may be blocks."""
    write_numbered(folder, [100_003])
    _repeat_file(folder, 22)


def write_huge(folder: object) -> None:
    """A source whose index stays on disk, as that of 50 million records would, and so has seek tables.

    The memory for the index is shared out equally to the files, so empty ones take the place of records.
    """
    write_numbered(folder, [200_000] + [0] * 599)


@written_once
def huge(folder):
    write_huge(folder)


@written_once
def unparsable(folder):
    """45 records, of which `to_number` fails on five: the first, three neighbours and the last."""
    bad = (0, 20, 21, 22, 44)
    write_records(folder / "part-000", (b"bad" if number in bad else record(number) for number in range(45)))


@written_once
def damaged(folder):
    """45 records, of which 17 and 44 fail their checksums."""
    write_numbered(folder, [45], first=100_000)
    content = (folder / "part-000").read_bytes()
    (folder / "part-000").write_bytes(content.replace(b"100017", b"900017").replace(b"100044", b"900044"))


@written_once
def lines(folder):
    for file in range(3):
        (folder / f"part-{file}.txt").write_text(
            "".join(f"{100 * file + line}\n" for line in range(9 + file))
        )


def write_patients(folder: object) -> None:
    """60 `tf.train.Example`s of 20 patients, which are large enough for their columns to be stored."""
    rows = ({"number": n, "patient": b"P%d" % (n // 3), "label": n % 7 // 5} for n in range(60))
    write_records(f"{folder}/part-000", (example(row | {"scan": bytes(150_000)}) for row in rows))


@written_once
def patients(folder):
    write_patients(folder)
