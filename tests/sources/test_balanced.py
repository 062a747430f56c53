import collections

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import pipeline_of
from official_inputs.order.balancing import BalancedOrder
from official_inputs.order.steps import Host
from tests.support import joined, picture, steps_from, to_number, write_numbered

WITH_SEEDS = oi.Parser(each=lambda record, seed: (to_number(record), seed[0]))
CLASSES = np.random.RandomState(0).permutation(np.repeat([7, 3, 5], [180, 17, 3]))


def order_of(sizes, power, start, count, seed=0):
    """The classes and the records at `count` positions, if the records are sorted by class."""
    classes = np.repeat(np.arange(len(sizes)), sizes)
    epoch, place = divmod(start, len(classes))
    order = BalancedOrder.of(classes, power, seed)
    numbers = order.numbers(tf.constant(epoch, tf.int64), tf.range(place, place + count, dtype=tf.int64))
    return classes[numbers], numbers.numpy()


@pytest.mark.parametrize("sizes", [[5], [900, 1], [40, 7, 300, 2, 11], list(range(1, 101))])
@pytest.mark.parametrize("power", [0, 0.3, 1])
def test_each_class_has_its_share_and_repeats_nothing_early(sizes, power):
    shares = np.power(sizes, power) / np.power(sizes, power).sum()
    for start in (10**15, 0):
        classes, numbers = order_of(sizes, power, start, 12_000)
        for own, share in enumerate(shares):
            assert np.ptp(np.cumsum((classes == own) - share)) <= 2 * np.ceil(np.log2(len(sizes))) + 1e-6
    for own, size in enumerate(sizes):
        given = numbers[classes == own] - sum(sizes[:own])
        rounds = given[: len(given) // size * size].reshape(-1, size)
        assert (np.sort(rounds) == np.arange(size)).all()
        assert size < 10 or len(rounds) < 2 or (rounds[0] != rounds[1]).any()


def test_equal_shares_are_exact_and_no_class_has_a_fixed_place():
    turns = order_of([50, 1, 9, 20, 3, 3], 0, 0, 6000)[0].reshape(-1, 6)
    assert (np.sort(turns) == np.arange(6)).all()
    assert min(np.bincount(place, minlength=6).min() for place in turns.T) > 100
    assert sorted(order_of([50, 1, 9], 1, 120, 60)[1]) == list(range(60))


def test_the_balanced_order_is_pinned(tmp_path):
    source = oi.TFRecords(write_numbered(tmp_path, [200]))
    found = {
        power: [
            row
            for _, row in oi.InputFn(
                source.balanced(CLASSES, power=power), None, "train", 9, seed=7
            ).records_at(10**9)
        ]
        for power in (0, 0.5)
    }
    assert found == {0: [138, 83, 67, 196, 89, 76, 101, 103, 129], 0.5: [41, 129, 97, 65, 94, 49, 54, 31, 5]}


def rows(given):
    return [sorted(zip(*joined(step), strict=True)) for step in given]


def numbers_at(fn, step):
    return [100 * int(path[-3:]) + row for path, row in fn.records_at(step)]


@pytest.mark.usefixtures("small_pool")
def test_steps_are_the_same_on_any_hosts_and_from_any_step(tmp_path):
    # With the small pool these blocks are long, and the subset doesn't fit in memory.
    source = oi.TFRecords(write_numbered(tmp_path, [100, 100]), block_bytes=2000)
    chosen = np.flatnonzero(np.arange(200) % 5)
    with pytest.warns(UserWarning, match="seeks to each of these 160 small records.*cache=True"):
        fn = oi.InputFn(source.select(chosen).balanced(CLASSES[chosen]), WITH_SEEDS, "train", 12)
    assert (fn.num_examples, fn.steps_per_epoch) == (160, 14)
    whole, resumed = steps_from(fn, (0, 13), hosts=3, replicas_per_host=2, limit=30)
    given = [sorted(joined(step)[0]) for step in whole]
    assert given == [sorted(numbers_at(fn, step)) for step in range(30)]
    assert all(sorted(CLASSES[step]) == [3] * 4 + [5] * 4 + [7] * 4 for step in given)
    assert set(np.concatenate(given)) <= set(chosen)
    assert rows(resumed[:17]) == rows(whole[13:])


def test_images_are_balanced_by_their_label(tmp_path):
    for n, name in enumerate(["cat"] * 5 + ["dog"]):
        (tmp_path / name).mkdir(exist_ok=True)
        picture(n).save(tmp_path / name / f"{n}.png")
    images = oi.Images(tmp_path)
    fn = oi.InputFn(images.balanced("image/class/label"), None, "train", 4, epochs=2)
    given = collections.Counter(each for step in range(fn.num_steps) for each in fn.records_at(step))
    assert sorted(given.values()) == [1, 1, 1, 1, 2, 6]
    fixed = oi.Images(tmp_path, classes=["dog", "cat"])
    assert oi.Mix([(fn.source, 1), (fixed, 1)]).sources[0].info.class_names == {0: "dog", 1: "cat"}
    with pytest.raises(ValueError, match="label 0 is 'cat' in the first, and 'dog' in the second"):
        oi.Mix([(oi.Images(tmp_path, classes=["cat", "dog"]).balanced("image/class/label"), 1), (fixed, 1)])


def test_the_fingerprint_follows_the_classes_and_the_power(tmp_path):
    source = oi.TFRecords(write_numbered(tmp_path, [200]))

    def fingerprint(source):
        return oi.InputFn(source, None, "train", 4).fingerprint

    kinds = [
        source,
        source.balanced(CLASSES),
        source.balanced(CLASSES[::-1]),
        source.balanced(CLASSES, power=1),
    ]
    assert len({*map(fingerprint, kinds), *(fingerprint(oi.Mix([(each, 1)])) for each in kinds)}) == 8
    same = oi.TFRecords(tmp_path, block_bytes=2**26).balanced([f"class {n}" for n in CLASSES])
    assert fingerprint(same) == fingerprint(kinds[1])


def test_num_examples_and_shuffle_are_honoured(ten_records):
    source = oi.TFRecords(ten_records).select(range(3, 10)).balanced(list("aaabbcc"))
    fn = oi.InputFn(source, None, "train", 12, num_examples=4, shuffle=False)
    given = [row for _, row in fn.records_at(0)]
    assert ([row for row in given if row != 3], given.count(3)) == ([0, 1, 2, 0, 1, 2], 6)


@pytest.mark.usefixtures("small_pool")
def test_what_is_refused(tmp_path, bucket, remote):
    source = oi.TFRecords(write_numbered(tmp_path / "plain", [200]))
    with pytest.raises(ValueError, match=r"for Mode\.TRAIN"):
        oi.InputFn(source.balanced(CLASSES), None, "eval", 4)
    for power in (-1, 2, "0", True):
        with pytest.raises(ValueError, match="must be a number from 0"):
            source.balanced(CLASSES, power=power)
    with pytest.raises(ValueError, match="is empty"):
        oi.InputFn(source.select([]).balanced([]), None, "train", 4)
    for path, way_out in (
        (write_numbered(tmp_path / "zipped", [200], "GZIP"), "Decompress the files"),
        (bucket.put_folder(tmp_path / "plain", remote), "local_copy=FOLDER"),
    ):
        balanced = oi.TFRecords(path).balanced(CLASSES)
        with pytest.raises(ValueError, match=f"{way_out}, or pass cache=True"):
            oi.InputFn(balanced, None, "train", 4)
        assert oi.InputFn(balanced, None, "train", 4, cache=True).steps_per_epoch == 50


@pytest.mark.usefixtures("small_pool")
def test_what_needs_a_cache_also_gets_one_to_choose_lengths_and_to_stand_in_for_a_worker(tmp_path):
    balanced = oi.TFRecords(write_numbered(tmp_path, [200], "GZIP")).balanced(CLASSES)
    fn = oi.InputFn(balanced, tf.strings.bytes_split, "train", 4, cache=True, batching=oi.Bucket("auto"))
    assert pipeline_of(fn).batching.lengths[-1] == 7
    assert all(map(callable, pipeline_of(fn).numbered_batches(Host(0, 1, 1), as_uint8=False)))
