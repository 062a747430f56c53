"""What an epoch would fetch from object storage, computed for a source that exists only as an index.

python -m benchmarks.object_storage
"""

import dataclasses

import numpy as np
import tensorflow as tf
from absl import app

from benchmarks import timing
from official_inputs.files.index import CHUNK_RECORDS, FileIndex
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.order.shuffles import REMOTE_BLOCK_BYTES, ceil_div
from official_inputs.order.steps import Host, Run, StridedShare
from official_inputs.reading.long_blocks import LongBlockReader

# A round is held while it is read ahead (twice), assembled, stacked, picked from and waiting.
_ROUNDS_HELD = 6


def imagined_records(
    lengths_by_file: list[np.ndarray], folder: str = "/data", compression: str = ""
) -> RecordSet:
    parts = []
    for number, lengths in enumerate(lengths_by_file):
        chunks = (
            (lengths[start : start + CHUNK_RECORDS], b"") for start in range(0, len(lengths), CHUNK_RECORDS)
        )
        parts.append(
            Part(FileIndex.build(f"{folder}/{number:05}", [], compression, chunks), range(len(lengths)))
        )
    return RecordSet(parts)


def photos_in_a_bucket(total_bytes: int, files: int) -> RecordSet:
    """Records of about 110 KB, with the spread of ImageNet's."""
    rng, lengths_by_file = np.random.default_rng(0), []
    for _ in range(files):
        lengths = rng.lognormal(11.4, 0.6, total_bytes // files // 50_000).astype(np.int64)
        lengths_by_file.append(lengths[np.cumsum(lengths) <= total_bytes // files])
    return imagined_records(lengths_by_file, "gs://bucket")


@dataclasses.dataclass(frozen=True)
class EpochCost:
    fetched_bytes: int  # By all hosts.
    held_bytes: int  # By the host that holds most.


def object_storage_cost(records: RecordSet, hosts: int, epoch: int) -> EpochCost:
    """Counts 64 MiB for each seek, even near a file's end, and again for each 64 MiB read after it."""
    reader = LongBlockReader(records, Run(batch_size=1, seed=0))
    order, lanes = reader.order, tf.range(reader.order.lanes.count + 1, dtype=tf.int64)
    blocks, tape = (table.numpy() for table in order.tape(tf.constant(epoch, tf.int64)))
    fetches = ceil_div((reader.segments.ends - reader.segments.offsets).numpy(), REMOTE_BLOCK_BYTES)[blocks]
    edges = order.lane_start(lanes).numpy()
    firsts, stops = np.searchsorted(tape, edges[:-1], side="right") - 1, np.searchsorted(tape, edges[1:])
    lane_fetches = np.array([fetches[first:stop].sum() for first, stop in zip(firsts, stops, strict=True)])

    shares = (StridedShare(Host(host, hosts, hosts), 0, 0) for host in range(hosts))
    is_open = np.stack(
        [share.may_take(epoch * len(records) + lanes[:-1], len(edges) - 1) for share in shares]
    )
    window_bytes = order.lanes.window * records.extent.total_bytes // len(records)
    return EpochCost(
        fetched_bytes=int((is_open @ lane_fetches).sum()) * REMOTE_BLOCK_BYTES,
        held_bytes=int(is_open.sum(1).max()) * (REMOTE_BLOCK_BYTES + _ROUNDS_HELD * window_bytes),
    )


def main(_: list[str]) -> None:
    records, rows = photos_in_a_bucket(100 * 10**9, files=1024), []
    for hosts in (1, 3, 8, 64):
        cost = object_storage_cost(records, hosts, epoch=1)
        fetched = cost.fetched_bytes / records.extent.total_bytes
        rows.append([hosts, f"{fetched:.2f}x", f"{cost.held_bytes / 1e9:.2f} GB"])
    timing.print_table(["Hosts", "Fetched in an epoch, by all", "Held by a host"], rows)


if __name__ == "__main__":
    app.run(main)
