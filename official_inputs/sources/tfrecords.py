"""TFRecord files as an indexed source."""

import os

from official_inputs.errors import DataError, as_int, check_choice
from official_inputs.files.finding import Files, described, find_files
from official_inputs.files.index import FileIndex, load_indexes
from official_inputs.files.local_copies import local_copies
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.order.steps import Run
from official_inputs.sources.indexed import IndexedSource, block_reader


class TFRecords(IndexedSource):
    """The records of some TFRecord files, taken in sorted path order.

    Making one indexes each file that is new or has changed. Compressed files stay exact, but shuffle
    less and resume more slowly.

    Args:
        files: A path, a glob (`**` too), `name@N`, a folder, a comma-separated string or a list of
            these, on any `tf.io.gfile` file system.
        split: In a folder, takes only the files with this word in their names.
        compression: "auto" goes by each file's content. "none", "gzip" or "zlib" insists on one kind.
        index: The folder for the index. By default `$OFFICIAL_INPUTS_CACHE`, or `~/.cache/official_inputs`.
        block_bytes: The size of a block: neighbouring records that are read together. By default at
            most 64 KiB on a local disk, and 64 MiB elsewhere.
        rows_per_record: How many rows of a table each record holds. Batch sizes and `num_examples` count
            rows, and `len` counts records.
        local_copy: A folder of this machine. The files are copied there once, and read there. It also takes
            schemes that TensorFlow lacks, such as `s3://`, if fsspec's package for them is installed.

    Raises:
        DataError: A file is missing, can't be read, is cut short or is not a TFRecord file.
    """

    def __init__(
        self,
        files: Files,
        *,
        split: str | None = None,
        compression: str | None = "auto",
        index: str | os.PathLike[str] | None = None,
        block_bytes: int | None = None,
        rows_per_record: int = 1,
        local_copy: str | os.PathLike[str] | None = None,
    ) -> None:
        expected = str(compression or "none").lower()  # TensorFlow spells "none" as "" or None.
        check_choice("compression", expected, ["auto", "none", "gzip", "zlib"])
        if block_bytes is not None:
            block_bytes = as_int("block_bytes", block_bytes, minimum=1)
        rows_per_record = as_int("rows_per_record", rows_per_record, minimum=1)
        paths = find_files(files, split, to_copy=local_copy is not None)
        indexes = load_indexes(paths if local_copy is None else local_copies(paths, local_copy), index)
        for file in indexes:
            found = file.compression.lower() or "none"
            if file.num_records and expected not in ("auto", found):
                raise DataError(
                    f"compression={compression!r}, but that of {file.path} is {found!r}. "
                    "Leave the argument out, and each file is read as what it is."
                )
        parts = [Part(file, range(file.num_records)) for file in indexes]
        super().__init__(RecordSet(parts, block_bytes, rows_per_record), f"TFRecords {described(paths)}")


def store_seek_tables(files: list[FileIndex]) -> None:
    """Stores with the index what a reader of all of `files` would otherwise work out at its first start."""
    if any(isinstance(file.entry, str) for file in files):
        block_reader(RecordSet(Part(file, range(file.num_records)) for file in files), Run(batch_size=1))
