"""Readers for an order in which neighbouring records rarely come together."""

import dataclasses

from official_inputs.errors import warn
from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Records, RecordSet
from official_inputs.order.steps import Run
from official_inputs.reading.held import HeldReader, HeldRecords
from official_inputs.reading.image_reader import ImageReader
from official_inputs.reading.long_blocks import LongBlockReader
from official_inputs.reading.reader import BlockReader
from official_inputs.reading.short_blocks import ShortBlockReader

# A seek takes about as long as reading 64 KiB, so below this it is nearly all of the work.
_SMALL_RECORD_BYTES = 2048


def reader_for_any_order(records: Records, run: Run, purpose: str, may_load: bool) -> BlockReader:
    """A reader that takes each record by itself: with a seek, or from memory. `purpose` is for messages.

    Unless it `may_load`, only the run decides whether they are held in memory.
    """
    if isinstance(records, ImageSet):
        return ImageReader(records, run)
    if isinstance(records, HeldRecords):
        return HeldReader(records, dataclasses.replace(run, caches=False))
    assert isinstance(records, RecordSet)
    extent, compressed = records.extent, records.compressed_paths
    # What fits in the pool is held whole by the usual readers too.
    gains = may_load and (compressed or records.is_on_gcs or extent.block_records > 1)
    if run.caches or (gains and len(records) <= extent.pool_records):
        kind = LongBlockReader if compressed or extent.has_long_blocks else ShortBlockReader
        return kind(records, dataclasses.replace(run, caches=True))
    in_memory_advice = (
        f"pass cache=True to InputFn, which holds {extent.total_bytes / 1e9:,.2f} GB on each host"
    )
    if compressed:
        raise ValueError(
            f"{purpose} reads each record by itself, which can't be done in {compressed[0]}, since it is "
            f"compressed. Decompress the files, or {in_memory_advice}."
        )
    if records.is_on_gcs:
        raise ValueError(
            f"{purpose} reads each record by itself, and in a bucket each such read fetches up to "
            f"64 MiB. Give the source local_copy=FOLDER, or {in_memory_advice}."
        )
    is_small = len(records) > extent.pool_records and extent.total_bytes < _SMALL_RECORD_BYTES * len(records)
    if is_small and purpose == "balanced":  # `Pack` reads many in one call.
        warn(
            f"{purpose} seeks to each of these {len(records):,} small records, which is many times slower "
            f"than reading them in blocks. If training waits for its input, {in_memory_advice}."
        )
    return ShortBlockReader(records, run, singly=True)
