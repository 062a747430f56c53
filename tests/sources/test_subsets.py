import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.promises import Run, check_promises
from tests.support import joined, numbered, steps, to_number, write_numbered

pytestmark = pytest.mark.filterwarnings("ignore:.* is compressed")


def numbers(source):
    return [int(record) for record in source]


@pytest.fixture
def thousand(tmp_path):
    return oi.TFRecords(write_numbered(tmp_path, [300, 0, 700]))


@pytest.mark.parametrize(
    ("compression", "block_bytes", "density", "run"),
    [
        # Run(hosts, replicas of each, rows of each, start, mode)
        (None, 1, 0.5, Run(4, 1, 3, 0.1, "eval")),
        (None, 90, 0.3, Run(3, 2, 2, 0.8, "train")),
        (None, 500, 0.6, Run(4, 2, 5, 0.0, "eval")),
        ("GZIP", None, 0.4, Run(1, 3, 5, 0.55, "train")),
    ],
)
@pytest.mark.usefixtures("small_pool")
def test_promises(tmp_path, compression, block_bytes, density, run):
    source = oi.TFRecords(write_numbered(tmp_path, [211, 0, 40, 350], compression), block_bytes=block_bytes)
    chosen = np.flatnonzero(np.random.default_rng(0).random(601) < density)
    chosen = chosen[(chosen < 205) | (chosen > 260)]  # One file is left out whole.
    check_promises(source.select(chosen), [numbered(n) for n in chosen], run)


def test_subsets_compose_and_name_their_records_by_file(thousand, tmp_path):
    subset = thousand.select(range(0, 1000, 3)).select([333, 5, 100]).select(tf.constant([1, 2]))
    assert (len(subset), subset[-1], numbers(subset)) == (2, numbered(999), [300, 999])
    last_file = f"{tmp_path}/part-002"
    assert oi.InputFn(subset, None, "eval", 2).records_at(0) == [(last_file, 0), (last_file, 699)]


def test_where_calls_a_python_predicate_once_for_each_record(thousand, capsys):
    seen = []
    subset = thousand.where(lambda record: seen.append(record) or int(record) % 100 == 7)
    assert numbers(subset) == list(range(7, 1000, 100))
    assert seen == list(thousand)
    assert not capsys.readouterr().err  # It was too quick for a progress bar.


@pytest.mark.parametrize(
    "predicate",
    [lambda record: to_number(record) % 100 == 7, lambda record: to_number(record.strip()) % 100 == 7],
)
def test_where_takes_tensorflow_ops(thousand, predicate):
    assert numbers(thousand.where(predicate)) == list(range(7, 1000, 100))
    assert tf.compat.v1.get_variable_scope().caching_device is None  # Or no strategy's scope can be entered.


@pytest.mark.parametrize(
    ("predicate", "message"),
    [
        (lambda record: 1 / (int(record) - 303) > 0, "part-002, record 3: division by zero"),
        (lambda record: 1 // (to_number(record) - 303) > 0, "part-002, record 3: .*division by zero"),
        (int, "record 0: It returned 0, and must return True or False"),
    ],
)
def test_a_predicate_that_fails_names_the_record(thousand, predicate, message):
    with pytest.raises(ValueError, match=message):
        thousand.where(predicate)


def test_held_records_are_scattered_and_disjoint(thousand):
    rest, held = map(numbers, thousand.holdout(0.2, exact=True))
    assert sorted(rest + held) == list(range(1000))
    assert (
        numbers(thousand.holdout(200, exact=True)[1])
        == held
        != numbers(thousand.holdout(200, seed=1, exact=True)[1])
    )
    assert np.histogram(held, 10, (0, 1000))[0].min() >= 10


def test_the_holdout_is_pinned(thousand):
    # Stored runs rely on it: with other numbers, a resumed run would train on its validation set.
    assert numbers(thousand.holdout(5, seed=7, exact=True)[1]) == [284, 287, 438, 520, 840]


def test_no_held_record_reaches_training_in_three_epochs(thousand):
    rest, held = thousand.holdout(100, exact=True)
    given = joined(
        [joined(step) for step in steps(oi.InputFn(rest, to_number, "train", 60, epochs=3), hosts=2)]
    )
    assert sorted(given) == sorted(3 * list(set(range(1000)) - set(numbers(held))))


def test_each_record_is_held_in_one_fold(thousand):
    folds = [(numbers(rest), numbers(held)) for rest, held in thousand.folds(3, exact=True)]
    assert [len(held) for _, held in folds] == [333, 333, 334]
    assert sorted(number for _, held in folds for number in held) == list(range(1000))
    assert all(sorted(rest + held) == list(range(1000)) for rest, held in folds)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda source: source.select([1, 1000]), "given 1000, but the records are numbered from 0 to 999"),
        (lambda source: source.select([-1]), "given -1"),
        (lambda source: source.select([4, 2, 4]), "given 4 twice"),
        (lambda source: source.select([True, False]), "np.flatnonzero"),
        (lambda source: source.select(3), "a list of record numbers"),
        (lambda source: source.holdout(1.0), "a fraction between 0 and 1"),
        (lambda source: source.holdout(1e-5), "leaves one side empty"),
        (lambda source: source.holdout(1000), "leaves one side empty"),
        (lambda source: source.folds(1), "k=1"),
        (lambda source: oi.InputFn(source.select([]), None, "eval", 1), "Subset of TFRecords.* is empty"),
    ],
)
def test_mistakes(thousand, make, message):
    with pytest.raises(ValueError, match=message):
        make(thousand)
