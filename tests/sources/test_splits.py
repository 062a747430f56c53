import numpy as np
import pytest
import sklearn
from packaging.version import Version
from sklearn import model_selection

import official_inputs as oi
from official_inputs.garden import reading
from official_inputs.garden.data_config import DataConfig
from tests.support import example, write_records

SIZE = 600
_RNG = np.random.RandomState(0)
LABELS = _RNG.choice([5, 2, 9, 4], SIZE, p=[0.6, 0.25, 0.13, 0.02])
PATIENTS = np.array([f"P{n}" for n in _RNG.randint(0, 150, SIZE)])


def record(n):
    return example(n=int(n), label=int(LABELS[n]), patient=PATIENTS[n].encode())


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("splits") / "all", map(record, range(SIZE)))


@pytest.fixture(scope="module")
def source(path):
    return oi.TFRecords(path)


def held(pair):
    rest, held = (side.column("n").tolist() for side in pair)
    assert not set(rest) & set(held)
    return held


def class_counts(numbers):
    return np.bincount(LABELS[numbers], minlength=10).tolist()


def test_no_group_is_on_both_sides(source):
    pairs = [source.holdout(0.2, group="patient"), *source.folds(4, group="patient")]
    pairs += [source.holdout(0.3, group="patient", stratify="label")]
    for rest, own in pairs:
        assert len(rest) + len(own) == SIZE
        assert not set(rest.column("patient")) & set(own.column("patient"))
    assert [
        round(len(own) / SIZE / due) for (_, own), due in zip(pairs, [0.2, *[0.25] * 4, 0.3], strict=True)
    ] == [1] * 6
    assert sorted(n for pair in pairs[1:5] for n in held(pair)) == list(range(SIZE))
    assert held(source.holdout(0.25, group="patient")) == held(pairs[1])
    assert held(source.holdout(0.2, group="patient", seed=1)) != held(pairs[0])


def test_a_group_keeps_its_side_when_the_data_changes(source, tmp_path):
    kept = np.random.RandomState(1).permutation(SIZE)[:400]
    for shard, numbers in enumerate(np.array_split(kept, 3)):
        write_records(tmp_path / f"part-{shard}", map(record, numbers))
    fewer = oi.TFRecords(tmp_path)
    for split in (lambda s: [s.holdout(0.2, group="patient")], lambda s: s.folds(3, group="patient")):
        for before, after in zip(split(fewer), split(source), strict=True):
            assert set(held(before)) == set(held(after)) & set(kept)


def test_a_group_is_the_same_however_its_value_is_stored(source):
    ids = np.arange(SIZE) // 4
    texts = [str(n) for n in ids]
    forms = [
        ids.tolist(),
        ids.astype(np.uint64),
        ids.astype(np.float32),
        ids[:, None],
        texts,
        np.array(texts),
    ]
    forms += [map(str.encode, texts), [*ids[:301], *texts[301:]]]
    expected = held(source.holdout(0.3, group=ids))
    assert all(held(source.holdout(0.3, group=form)) == expected for form in forms)
    assert held(source.holdout(0.3, group=PATIENTS)) == held(source.holdout(0.3, group="patient"))


def test_a_side_can_be_split_by_group_again(source):
    rest, test = source.holdout(0.3, group="patient")
    for side in (rest, test, rest.select(range(300))):
        assert 0.15 < len(side.holdout(0.3, group="patient")[1]) / len(side) < 0.45


@pytest.mark.parametrize("size", [0.2, 0.33, 7, 599])
def test_a_stratified_holdout_keeps_each_class_in_proportion(source, size):
    found = held(source.holdout(size, stratify="label", group=False))
    assert len(found) == len(source.holdout(size, exact=True, group=False)[1])
    assert np.abs(class_counts(found) - np.bincount(LABELS) * len(found) / SIZE).max() < 1
    if size != 599:  # It refuses a side with fewer records than classes.
        _, theirs = model_selection.train_test_split(range(SIZE), test_size=size, stratify=LABELS)
        assert class_counts(found) == class_counts(theirs)
        assert found != held(source.holdout(size, stratify="label", group=False, seed=1))


@pytest.mark.parametrize("k", [2, 5, 7])
def test_stratified_folds_have_the_counts_of_scikit_learns(source, k):
    ours = [held(pair) for pair in source.folds(k, stratify="label", group=False)]
    theirs = [test for _, test in model_selection.StratifiedKFold(k).split(LABELS, LABELS)]
    assert list(map(class_counts, ours)) == list(map(class_counts, theirs))
    assert sorted(np.concatenate(ours)) == list(range(SIZE))


@pytest.mark.skipif(Version(sklearn.__version__) < Version("1.9"), reason="Its choices vary by release.")
@pytest.mark.parametrize(("k", "seed"), [(2, 0), (5, 3)])
def test_with_both_the_folds_are_scikit_learns(source, k, seed):
    splitter = model_selection.StratifiedGroupKFold(k, shuffle=True, random_state=seed)
    theirs = [test.tolist() for _, test in splitter.split(LABELS, LABELS, PATIENTS)]
    options = {"seed": seed, "group": "patient", "stratify": "label"}
    assert [held(pair) for pair in source.folds(k, **options)] == theirs
    assert held(source.holdout(1 / k, **options)) == theirs[0]


@pytest.mark.parametrize("fraction", [0.03, 0.15, 0.4, 0.7])
def test_with_both_any_fraction_is_met_in_each_class(source, fraction):
    largest_group = np.unique(PATIENTS, return_counts=True)[1].max()
    found = held(source.holdout(fraction, group="patient", stratify="label"))
    assert np.abs(class_counts(found) - np.bincount(LABELS) * fraction).max() < largest_group


@pytest.mark.parametrize(
    ("options", "holdout", "folds"),
    [
        ({"exact": True, "group": False}, [1, 3, 5, 8, 10, 13, 17, 19, 26], "202010220101101120201121120202"),
        ({"group": "n"}, [1, 3, 4, 5, 8, 9, 10, 18, 20, 22, 24, 25, 26], "101000010002222122020101000111"),
        ({"group": "patient"}, [2, 3, 7, 8, 15, 24, 29], "220012100211222012222022011220"),
        (
            {"stratify": "label", "group": False},
            [1, 2, 4, 6, 8, 11, 15, 21, 27],
            "102211020220010220102110221101",
        ),
        (
            {"group": "patient", "stratify": "label"},
            [5, 7, 15, 18, 22, 24, 26, 27, 29],
            "100002210021122211202021110102",
        ),
    ],
)
def test_the_splits_are_pinned(source, options, holdout, folds):
    # Stored runs rely on them: with other records, a resumed run would train on its validation set.
    some = source.select(range(30))
    assert held(some.holdout(0.3, seed=7, **options)) == holdout
    fold_of = {n: fold for fold, pair in enumerate(some.folds(3, seed=7, **options)) for n in held(pair)}
    assert "".join(str(fold_of[n]) for n in range(30)) == folds


def test_a_second_split_by_group_is_pinned(source):
    rest, _ = source.select(range(30)).holdout(0.3, seed=7, group="n")
    assert held(rest.holdout(0.3, seed=7, group="n")) == [2, 11, 14, 16, 23, 29]


@pytest.mark.parametrize(("count", "k"), [(5, 5), (6, 5), (10, 10)])
def test_few_groups_fill_every_fold(source, count, k):
    sites = np.arange(SIZE) % count
    ours = [set(sites[held(pair)]) for pair in source.folds(k, group=sites)]
    theirs = [set(sites[test]) for _, test in model_selection.GroupKFold(k).split(sites, groups=sites)]
    assert sorted(map(len, ours)) == sorted(map(len, theirs))
    assert sorted(site for fold in ours for site in fold) == list(range(count))


def test_too_few_groups_are_told_a_seed_that_works(source):
    sites = np.arange(SIZE) % 6
    with pytest.raises(ValueError, match=r"its 2 groups, a part of the source has 0 of 600") as error:
        [source.holdout(0.5, group=sites % 2, seed=seed) for seed in range(20)]
    seed = int(str(error.value).partition("seed=")[2].partition(",")[0])
    assert len(source.holdout(0.5, group=sites % 2, seed=seed)[0]) == 300
    with pytest.warns(UserWarning, match="has 300 of 600 records, where about 120 were asked for"):
        source.holdout(0.2, group=sites % 2, seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 60, "group": "patient"}, "size=60 must be a fraction, such as 0.1"),
        ({"group": "patients"}, "Did you mean 'patient'"),
        ({"group": [1, 2]}, "group has 2 values, but the source has 600 records"),
        ({"group": 3}, "group=3 must be a feature's key"),
        ({"group": [1] * SIZE}, "the one group b'1'"),
        ({"group": ["a", "b", float("nan")] * 200}, r"group is nan for record 2 \(.*all, record 2\)"),
        ({"group": np.array([1, np.nan] * 300)}, "for record 1"),
        ({"stratify": [1, None] * 300}, "stratify is None for record 1"),
        ({"stratify": np.eye(10)[LABELS]}, "several values for a record.*argmax"),
        ({"stratify": [[1], [2, 3]] * 300}, "several values for a record"),
    ],
)
def test_mistakes(source, options, message):
    with pytest.raises(ValueError, match=message):
        source.holdout(**{"size": 0.1, "group": False} | options)


@pytest.mark.parametrize("other", ["p7", "P7 ", "P 7", "P7\u00a0"])
def test_a_group_that_is_spelt_in_two_ways_is_refused(source, other):
    with pytest.raises(ValueError, match="groups 'P7' and .* differ only in case or spaces"):
        source.holdout(0.3, group=[*PATIENTS[:-2], "P7", other])


def test_stratifying_by_a_measurement_warns(source):
    with pytest.warns(UserWarning, match="np.digitize"):
        source.holdout(0.1, stratify="n", group=False)


def test_the_data_config_takes_both(source, path):
    options = {"group": "patient", "stratify": "label"}
    train, validation = (
        DataConfig(input_path=path, is_training=each, holdout=0.2, **options) for each in (True, False)
    )
    assert held(map(reading.source_of, (train, validation))) == held(source.holdout(0.2, **options))
    with pytest.raises(ValueError, match=r"group='patient' can't be honoured.*Set holdout too"):
        reading.source_of(train.replace(holdout=None))


def test_a_small_experiment_validates_on_the_other_side(source, path):
    from official_inputs.garden.experiments.wide_and_deep import wide_and_deep

    config = wide_and_deep()
    config.task.override({"train_data": {"input_path": path}, "validation_data": {"group": "patient"}})
    config.validate_on_training_source(0.2)
    sides = map(reading.source_of, (config.task.train_data, config.task.validation_data))
    assert held(sides) == held(source.holdout(0.2, group="patient"))
