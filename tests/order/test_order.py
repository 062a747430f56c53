"""The order, at sizes that need an index but no data."""

import numpy as np
import pytest
import tensorflow as tf

from official_inputs.files.index import CHUNK_RECORDS, FileIndex
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.order.hashing import derive, example_seeds, permute
from official_inputs.order.steps import Run
from official_inputs.sources.indexed import block_reader

pytestmark = pytest.mark.filterwarnings("ignore:.* is compressed")


def equal_records(files, records, length, folder="/data", compression=""):
    lengths, stamp = np.full(records, length), [records * (length + 16), 0]
    chunks = [(lengths[start : start + CHUNK_RECORDS], b"") for start in range(0, records, CHUNK_RECORDS)]
    indexes = (
        FileIndex.build(f"{folder}/{number:05}", stamp, compression, chunks) for number in range(files)
    )
    return RecordSet(Part(index, range(records)) for index in indexes)


@pytest.fixture(scope="module")
def two_million():
    return equal_records(8, 250_000, 50)


SOURCES = {
    "fits in one window": lambda: equal_records(1, 1797, 200),
    "one-record blocks": lambda: equal_records(16, 1251, 110_000),
    "short blocks": lambda: equal_records(3, 333_331, 50),
    "fewer lanes": lambda: equal_records(1100, 10_000, 110_000),
    "object storage": lambda: equal_records(100, 1251, 110_000, folder="gs://bucket"),
    "compressed": lambda: equal_records(5, 3001, 110_000, compression="GZIP"),
}

# Stored step numbers stand for these records. If this fails, the format has changed: keep the old order
# available under its version, and never just update the numbers.
PINNED = {
    "fits in one window": [1371, 1109, 817, 711, 220, 1656, 1677, 1395, 966, 87],
    "one-record blocks": [16105, 11672, 2675, 10084, 18868, 10354, 17144, 17853, 18561, 98],
    "short blocks": [661475, 487001, 75917, 529297, 109702, 109719, 777954, 667555, 97664, 118199],
    "fewer lanes": [7665892, 8822568, 6949051, 4947812, 47630, 9063064, 330844, 1444167, 6657099, 3212635],
    "object storage": [88829, 117088, 13930, 96623, 63531, 31137, 46290, 112077, 40423, 109362],
    "compressed": [12114, 6924, 4732, 11256, 2926, 6741, 3167, 847, 14987, 3787],
}


@pytest.mark.parametrize("name", SOURCES)
def test_the_order_is_pinned(name):
    records = SOURCES[name]()
    reader, size = block_reader(records, Run(batch_size=1, seed=7)), len(records)
    stretches = [range(4), range(size - 2, size + 2), range(10**11, 10**11 + 2)]
    assert [int(number) for stretch in stretches for number in reader.numbers_at(stretch)] == PINNED[name]


def test_the_seeds_are_pinned():
    assert example_seeds(7, tf.constant([0, 10**11], tf.int64)).numpy().tolist() == [
        [4183194858542059629, -183240186589116537],
        [-8101217035695647834, 877123639472088217],
    ]


def test_the_hash_is_splitmix64():
    # The generator's published first outputs for the state 0.
    outputs = derive(0, tf.range(3, dtype=tf.int64)).numpy().view(np.uint64).tolist()
    assert outputs == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "fewer lanes"])
def test_each_epoch_is_another_permutation(name):
    records = SOURCES[name]()
    size = len(records)
    first, second = (
        block_reader(records, Run(batch_size=1, seed=0)).numbers_at(range(2 * size)).reshape(2, size)
    )
    next_seed = block_reader(records, Run(batch_size=1, seed=1)).numbers_at(range(size))
    for epoch in (first, second):
        np.testing.assert_array_equal(np.sort(epoch), np.arange(size))
    for other in (first, next_seed):
        assert np.mean(other == second) < 0.01


def test_permute_is_a_permutation_of_every_size():
    sizes = np.arange(1, 300)
    index = np.concatenate([np.arange(size) for size in sizes])
    values = permute(index, np.repeat(sizes, sizes), np.repeat(derive(0, sizes), sizes)).numpy()
    for size, part in zip(sizes, np.split(values, np.cumsum(sizes)), strict=False):
        assert sorted(part) == list(range(size))


@pytest.mark.parametrize("size", [2, 5, 10, 33])
def test_permute_sends_each_index_everywhere_alike(size):
    trials = 20_000
    keys = np.repeat(derive(1, np.arange(trials)), size)
    values = permute(np.tile(np.arange(size), trials), size, keys).numpy().reshape(trials, size)
    counts = np.stack([np.bincount(column, minlength=size) for column in values.T])
    assert np.abs(counts - trials / size).max() < 5 * np.sqrt(trials / size)


@pytest.mark.parametrize("size", [128, 8 * 128])
def test_sorted_classes_mix_nearly_as_in_a_perfect_shuffle(two_million, size):
    labels = block_reader(two_million, Run(batch_size=1, seed=0)).numbers_at(range(1953 * 1024)) // 4000

    def classes(stream):
        return np.count_nonzero(np.diff(np.sort(stream.reshape(-1, size))), axis=1) + 1

    perfect = classes(np.random.default_rng(0).permutation(labels)).mean()
    assert classes(labels).mean() >= 0.95 * perfect
    assert classes(labels).min() >= 0.85 * perfect  # The end of the epoch is no worse.


@pytest.mark.parametrize("hosts", [2, 3, 64])
def test_hosts_that_divide_the_lanes_read_little_more_than_they_use(two_million, hosts):
    numbers = block_reader(two_million, Run(batch_size=1, seed=0)).numbers_at(range(2_000_000))
    blocks_read = sum(len(np.unique(numbers[host::hosts] // 128)) for host in range(hosts))
    assert blocks_read < 1.06 * 2_000_000 / 128
