"""The reader that suits a record set."""

from official_inputs.errors import warn
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import Reader
from official_inputs.reading.short_blocks import ShortBlockReader
from official_inputs.sources.file_index import FileIndex
from official_inputs.sources.record_set import Part, RecordSet
from official_inputs.sources.tfrecords import record_set


def reader_for(records: RecordSet, seed: int | None, *, tolerant: bool = False) -> Reader:
    """A reader that shuffles by `seed`, or keeps the file order for None."""
    compressed = records.compressed_paths
    if compressed and seed is not None:
        warn(
            f"{compressed[0]} is compressed. Every example still comes once an epoch, but large compressed "
            "data shuffles less and resumes more slowly. Decompress it for the best of both."
        )
    if compressed or records.extent.has_long_blocks:
        return LongBlockReader(records, seed, tolerant=tolerant)
    return ShortBlockReader(records, seed, tolerant=tolerant)


def prepare_tables(files: list[FileIndex]) -> None:
    """Stores what a reader of all of `files` would otherwise work out at its first start."""
    if any(isinstance(file.entry, str) for file in files):
        reader_for(record_set([Part(file, range(file.num_records)) for file in files], None), None)
