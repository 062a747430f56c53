"""The promises about order, over counts, files, hosts and ways of reading."""

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import pipeline_of
from tests.promises import Run, check_promises
from tests.support import (
    batches,
    joined,
    numbered,
    steps,
    steps_from,
    to_number,
    with_grappler,
    write_numbered,
)

pytestmark = pytest.mark.filterwarnings("ignore:.* is compressed")

# With `small_pool`, blocks of 1 byte hold one record, those of 60 or 90 are short, and those of 500 are long.
CASES = [
    # records, files, compression, block_bytes, Run(hosts, replicas of each, rows of each, start, mode)
    (1, 1, None, None, Run(3, 1, 2, 0.0, "eval")),
    with_grappler(13, 2, None, 1, Run(2, 2, 1, 0.6, "train", singly=True)),
    with_grappler(211, 7, None, 90, Run(5, 2, 3, 0.3, "eval")),
    (192, 2, None, 90, Run(4, 3, 4, 0.5, "train")),
    (401, 6, "ZLIB", None, Run(3, 2, 5, 0.9, "train")),
    with_grappler(389, 3, None, 500, Run(1, 3, 4, 0.7, "eval", singly=True)),
]


def uneven_counts(total, files, seed):
    """Random file sizes. Of three files or more, one is empty."""
    cuts = np.sort(np.random.default_rng(seed).integers(0, total + 1, files - 1))
    if files > 2:
        cuts[1] = cuts[0]
    return np.diff([0, *cuts, total]).tolist()


@pytest.mark.parametrize(("total", "files", "compression", "block_bytes", "run"), CASES)
@pytest.mark.usefixtures("small_pool")
def test_promises(tmp_path, total, files, compression, block_bytes, run):
    folder = write_numbered(tmp_path, uneven_counts(total, files, seed=total), compression)
    source = oi.TFRecords(folder, block_bytes=block_bytes)
    check_promises(source, [numbered(n) for n in range(total)], run)


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_no_records_is_an_error_not_an_empty_run(tmp_path, mode):
    source = oi.TFRecords(write_numbered(tmp_path, [0, 0]))
    assert len(source) == 0
    with pytest.raises(oi.DataError, match=r"part-000 and 1 more.* is empty"):
        oi.InputFn(source, None, mode, 4)


@pytest.mark.parametrize(("compression", "block_bytes"), [(None, 60), ("GZIP", None)])
@pytest.mark.usefixtures("small_pool")
def test_resuming_at_every_step_of_two_epochs(tmp_path, compression, block_bytes):
    source = oi.TFRecords(write_numbered(tmp_path, [60, 0, 43, 30], compression), block_bytes=block_bytes)
    fn = oi.InputFn(source, oi.Parser(batch=to_number), "train", 28, epochs=2)
    whole = [batch.tolist() for batch in batches(fn())]
    assert len(whole) == fn.num_steps == 10
    resumed = [[batch.tolist() for (batch,) in given] for given in steps_from(fn, range(11))]
    assert resumed == [whole[start:] for start in range(11)]


def test_many_hosts_share_one_trace(tmp_path):
    source = oi.TFRecords(write_numbered(tmp_path, [192]))
    fn = oi.InputFn(source, oi.Parser(batch=to_number), "train", 64, start_step=1)
    datasets = [fn(tf.distribute.InputContext(32, host, 32)) for host in (0, 29)]
    assert len(pipeline_of(fn)._traced) == 1
    step = [row for _, row in fn.records_at(1)]
    for host, dataset in zip((0, 29), datasets, strict=True):
        assert batches(dataset, 1)[0].tolist() == step[host::32]


@pytest.mark.parametrize("block_bytes", [None, 2**20])
def test_lanes_and_windows_of_the_real_size(tmp_path, block_bytes):
    total = 420_011
    source = oi.TFRecords(write_numbered(tmp_path, [150_000, 11, 270_000]), block_bytes=block_bytes)
    fn = oi.InputFn(source, oi.Parser(batch=to_number), "train", 8192, epochs=1)
    given = [joined(step) for step in steps(fn, hosts=2, singly=True)]
    np.testing.assert_array_equal(np.sort(np.concatenate(given)), np.arange(total))
    starts = {f"{tmp_path}/part-00{file}": start for file, start in enumerate([0, 150_000, 150_011])}
    assert sorted(starts[path] + row for path, row in fn.records_at(49)) == sorted(given[49])


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_a_far_step_holds_what_records_at_says(tmp_path, compression):
    source = oi.TFRecords(write_numbered(tmp_path, [101], compression))
    fn = oi.InputFn(source, to_number, "train", 16, start_step=10**9)
    expected = [[row for _, row in fn.records_at(10**9 + step)] for step in range(8)]
    assert [batch.tolist() for batch in batches(fn(), 8)] == expected


def test_remote_files_are_read_in_long_blocks(tmp_path):
    source = oi.TFRecords(write_numbered(f"ram://{tmp_path.name}", [20, 0, 33]))
    assert source.block_bytes == 64 * 2**20
    check_promises(source, [numbered(n) for n in range(53)], Run(1, 2, 3, 0.2, "predict"))

    copy = oi.TFRecords(write_numbered(tmp_path, [20, 0, 33]), block_bytes=source.block_bytes)
    remote, local = (oi.InputFn(each, None, "train", 8) for each in (source, copy))
    assert [row for _, row in remote.records_at(9)] == [row for _, row in local.records_at(9)]
    assert remote.fingerprint == local.fingerprint
