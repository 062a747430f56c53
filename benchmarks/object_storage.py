"""The bytes and requests of an epoch, as TensorFlow's `gs://` client makes them of a fake bucket.

python -m benchmarks.object_storage
"""

import pathlib

import numpy as np
import tensorflow as tf
from absl import app, flags

import official_inputs as oi
from benchmarks import timing
from official_inputs.errors import counted
from tests.fake_bucket import FakeBucket

BATCH = 24
HOSTS = (1, 3, 8)
FILES = flags.DEFINE_integer("files", 1, "How many files to make up.")
MEBIBYTES = flags.DEFINE_integer("mebibytes", 314, "The size of each.")


def upload(bucket: FakeBucket, folder: str, files: int, mebibytes: int) -> str:
    """Records of about 110 KB, with the spread of ImageNet's photos."""
    rng, path, name = np.random.default_rng(0), pathlib.Path(folder, "file"), "gs://bucket/part-"
    for number in range(files):
        lengths = rng.lognormal(11.4, 0.6, mebibytes * 20).astype(np.int64)
        with tf.io.TFRecordWriter(str(path)) as writer:
            for length in lengths[np.cumsum(lengths + 16) <= mebibytes * 2**20].tolist():
                writer.write(bytes(length))
        bucket.put(f"{name}{number}", path.read_bytes())
    return name + "*"


def cost(bucket: FakeBucket) -> str:
    """What was fetched since the last call, against what is stored."""
    stored = sum(map(len, bucket.objects.values()))
    words = f"{bucket.fetched_bytes / stored:.2f}x in {len(bucket.requests)} requests"
    bucket.reset()
    return words


def epoch(bucket: FakeBucket, source: oi.TFRecords, mode: str, hosts: int) -> str:
    fn, given = oi.InputFn(source, None, mode, BATCH, epochs=1), 0
    for host in range(hosts):
        given += sum(len(batch) for batch in fn(tf.distribute.InputContext(hosts, host, hosts)))
    assert given == len(source)
    return cost(bucket)


def main(_: list[str]) -> None:
    bucket = FakeBucket()
    with timing.scratch_folder() as folder:
        source = oi.TFRecords(upload(bucket, folder, FILES.value, MEBIBYTES.value))
        rows = [["Finding and indexing, once", cost(bucket)]]
        for mode, name in (("eval", "Evaluation"), ("train", "Training")):
            rows += [[f"{name} on {counted(n, 'host')}", epoch(bucket, source, mode, n)] for n in HOSTS]
    timing.print_table(
        ["Fetched, by all hosts", f"{counted(FILES.value, 'file')} of {MEBIBYTES.value} MiB"], rows
    )


if __name__ == "__main__":
    app.run(main)
