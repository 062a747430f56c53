"""The threads and the memory that parsing takes."""

import threading
import time

import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.ops.graphs import computation_digest
from tests.processes import Process
from tests.support import batches, to_number, write_numbered, write_records


class Overlap:
    """A `batch` function that counts how many calls run at once."""

    def __init__(self):
        self.running, self.most, self._lock = 0, 0, threading.Lock()

    def _wait(self):
        with self._lock:
            self.running += 1
            self.most = max(self.most, self.running)
        time.sleep(0.1)
        with self._lock:
            self.running -= 1
        return 0

    def __call__(self, records):
        return tf.numpy_function(self._wait, [], tf.int64)


@pytest.mark.parametrize("threads", [1, 6])
def test_a_batch_function_runs_on_as_many_threads_as_it_is_given(ten_records, threads):
    overlap = Overlap()
    batches(oi.InputFn(ten_records, oi.Parser(batch=overlap), "train", 2, threads=threads)(), 3 * threads)
    assert overlap.most == threads


OTHER_MACHINE = """
import os, sys
from tests.parsing.test_resources import graphs
os.cpu_count = lambda: 64
getattr(os, "sched_setaffinity", lambda *_: None)(0, {0})
print(graphs(sys.argv[1]))
"""


def graphs(files):
    parsers = oi.Parser(batch=to_number), oi.Parser(each=to_number)
    return str(
        [computation_digest(oi.InputFn(files, parser, "train", 4, native=False)()) for parser in parsers]
    )


def test_a_graph_does_not_depend_on_the_cores_that_traced_it(ten_records):
    other = Process("-c", OTHER_MACHINE, ten_records)
    assert graphs(ten_records) == other.output().strip()


PEAK = """
import resource, sys
import tensorflow as tf
import official_inputs as oi

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024

def words(record):
    return tf.ones([tf.strings.length(record) % 3 + 1]), tf.strings.length(record)

path, before = sys.argv[1], peak()
for source, bucket in ((path, None), (oi.Stream(path), None), (path, oi.Bucket([3]))):
    parser = words if bucket else lambda record: (0, tf.strings.length(record))
    ((_, lengths, weights),) = oi.InputFn(source, parser, "eval", 256, remainder="pad", batching=bucket)()
    assert lengths.numpy().tolist() == [1] + [2**22] * 255
    assert weights.numpy().tolist() == [1] * 2 + [0] * 254
print(peak() - before)
"""


def test_padding_does_not_copy_the_last_record_for_each_row(tmp_path):
    path = write_records(tmp_path / "a", [b"a", bytes(2**22)])
    assert int(Process("-c", PEAK, path, grappler=False).output()) < 600  # MiB. The copies would take 1,024.


def test_the_stages_that_a_user_adds_can_have_tensorflows_usual_options(tmp_path):
    fn = oi.InputFn(write_numbered(tmp_path, [50]), to_number, "train", 4, epochs=1)
    usual = tf.data.Options()
    usual.autotune.enabled = True
    usual.experimental_optimization.apply_default_optimizations = True
    usual.threading.max_intra_op_parallelism = 0
    dataset = fn().map(lambda batch: batch + 1, num_parallel_calls=tf.data.AUTOTUNE).with_options(usual)
    options = dataset.options()
    assert (options.autotune.enabled, options.threading.max_intra_op_parallelism) == (True, 0)
    assert options.experimental_distribute.auto_shard_policy.name == "OFF"
    assert [list(batch - 1) for batch in batches(dataset)] == [list(batch) for batch in batches(fn())]
