"""What the readers of Parquet and of JSON Lines have in common: finding the files, and their interface."""

import abc
import os
import re
from collections.abc import Collection, Iterator, Set

import pyarrow as pa

from official_inputs.convert.typed.leaves import Rows
from official_inputs.errors import DataError
from official_inputs.files.finding import find_files
from official_inputs.files.images.folders import files_below, split_of
from official_inputs.files.storage import is_remote
from official_inputs.terminal import quoted

CHUNK_BYTES = 8 * 2**20
CHUNK_ROWS = 2**16
FOR_PLAIN_TEXT = "A table in plain text is for `convert csv`, and sentences are for `convert text`."


class Reader(abc.ABC):
    """One input, which may be many files.

    Attributes:
        passed_over: Columns that the files have, but `schemas` lack since they are not needed.
    """

    passed_over: Set[str] = frozenset()

    @property
    @abc.abstractmethod
    def schemas(self) -> dict[str, pa.Schema]:
        """Each file's columns."""

    @property
    @abc.abstractmethod
    def count(self) -> int:
        """How many rows there are."""

    @abc.abstractmethod
    def rows(self, path: str, columns: Collection[str]) -> Iterator[Rows]:
        """These columns of a file, some megabytes at a time."""


def input_files(given: str, names: re.Pattern[str], endings: str) -> list[str]:
    """The files that `--input` stands for. In a folder they are those with such `names`, at any depth."""
    if is_remote(given):
        raise ValueError(f"--input={given} is not a local file. Copy it here first.")
    if not os.path.isdir(given):
        return find_files(given, any_format=True)
    below = [os.path.relpath(path, given) for path in files_below(given)]
    # Spark keeps its logs and unfinished files under names that begin so.
    paths = [
        each for each in below if names.search(os.path.basename(each)) and not re.search(r"(^|/)_", each)
    ]
    if not paths:
        raise DataError(
            f"The folder {given} has no file that ends in {endings}. Name the files with a pattern."
        )
    splits = {split_of(path): path for path in reversed(paths) if split_of(path)}
    if len(splits) > 1:
        first, second, *_ = sorted(splits.values(), key=lambda path: split_of(path) != "train")
        pattern = quoted(os.path.join(given, re.sub(r"\d+(-of-\d+)?[^/]*(?=\.[^./]+$)", "*", first, count=1)))
        raise DataError(
            f"The folder {given} holds several splits, such as {first} and {second}. Convert each by itself, "
            f"as with --input={pattern}"
        )
    return find_files([os.path.join(given, path) for path in paths], any_format=True)
