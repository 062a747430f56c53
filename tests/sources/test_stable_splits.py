"""A plain split goes by what each record is, and values that a user gives reach the right records."""

import collections
import os

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.frameworks.resuming import resume
from official_inputs.sources import columns, contents
from official_inputs.sources.overlap import overlap
from official_inputs.sources.splits import EmptySideError
from tests.cli.support import run_here
from tests.image_files import JPEG, features, write_files
from tests.support import batches, example, write_records

NAMES = [f"scans/{n}.jpg" for n in reversed(range(60))]  # Neither sorted nor in the order of the hashes.
PATIENTS = [f"P{n // 3}" for n in range(60)]


def photo(n):
    return JPEG + b"%d" % n


def names_of(source):
    return [name.decode() for name in source.column("image/filename")]


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listed")
    rows = [f"{name},{'ab'[n % 2]},{PATIENTS[n]}\n" for n, name in enumerate(NAMES)]
    files = {name: photo(n) for n, name in enumerate(NAMES)}
    write_files(folder, files | {"t.csv": "path,label,Patient ID\n" + "".join(rows)})
    return folder / "t.csv"


@pytest.fixture
def converted(listed, tmp_path, capsys):
    run_here(capsys, "convert", "images", f"--input={listed}", f"--output={tmp_path}/out/train")
    return oi.TFRecords(tmp_path / "out")


def test_a_photo_keeps_its_side_when_others_come_and_its_copies_go_with_it(tmp_path):
    write_files(tmp_path, {f"{'ab'[n % 2]}/{n}.jpg": photo(n) for n in range(40)})
    before = [set(names_of(held)) for _, held in oi.Images(tmp_path).folds(3)]
    write_files(tmp_path, {f"{'ba'[n % 2]}/copy {n}.jpg": photo(n) for n in range(40)} | {"a/new.jpg": JPEG})
    source = oi.Images(tmp_path)
    for earlier, (_, held) in zip(before, source.folds(3), strict=True):
        numbers = collections.Counter(name[2:].removeprefix("copy ") for name in names_of(held))
        del numbers["new.jpg"]
        assert numbers == {name[2:]: 2 for name in earlier}
    assert names_of(source.holdout(1 / 3)[1]) == names_of(source.folds(3)[0][1])
    for count in (10, 11):  # Only the new photo has no copy.
        rest, held = source.holdout(count)
        assert len(held) == count
        assert not set(rest.column("image/encoded")) & set(held.column("image/encoded"))
    with pytest.raises(ValueError, match="size=11 can't be met.*the nearest is 10"):
        source.where(lambda record: b"new.jpg" not in record).holdout(11)


def test_converted_images_have_the_sides_of_their_files(listed, converted):
    sides = (source.holdout(0.3, group=False)[1] for source in (oi.Images(listed), converted))
    assert sorted(names_of(next(sides))) == sorted(names_of(next(sides)))


def test_copies_of_an_image_stay_together_under_any_key(tmp_path):
    records = [example(picture=photo(n % 30), n=n) for n in range(90)]
    rest, held = oi.TFRecords(write_records(tmp_path / "all", records)).holdout(0.3)
    assert not set(rest.column("n") % 30) & set(held.column("n") % 30)


def test_a_row_keeps_its_side_and_equal_rows_are_spread(tmp_path):
    rows = [b"%d" % n for n in range(300)] + [b"same"] * 1000
    rest, held = oi.TFRecords(write_records(tmp_path / "a", rows)).holdout(0.2)
    assert 160 < list(held).count(b"same") < 240
    more = np.random.RandomState(0).permutation([*rows, *(b"new %d" % n for n in range(50))]).tolist()
    _, later = oi.TFRecords(write_records(tmp_path / "b", more, "GZIP")).holdout(0.2)
    assert sorted(row for row in later if not row.startswith(b"new")) == sorted(held)
    # A second split draws afresh, or the rest would have nothing to give.
    assert 0.15 < len(rest.holdout(0.2)[1]) / len(rest) < 0.25
    assert len(rest.holdout(77)[1]) == 77


def test_the_plain_split_is_pinned(tmp_path):
    records = [b"%d" % (n % 20) for n in range(30)] + [
        example(**{"image/encoded": b"%d" % n}) for n in range(9)
    ]
    source = oi.TFRecords(write_records(tmp_path / "all", records))
    rest, held = source.holdout(0.3, seed=7)
    found = [oi.InputFn(side, None, "eval", 39).records_at(0) for side in (held, rest.holdout(5, seed=7)[1])]
    assert [[ordinal for _, ordinal in side] for side in found] == [
        [2, 7, 9, 11, 14, 19, 21, 23, 26, 29, 32, 36],
        [0, 3, 5, 13, 28],
    ]


def test_an_empty_side_names_exact(ten_records):
    source = oi.TFRecords(ten_records)
    with pytest.raises(EmptySideError, match="exact=True"):
        source.folds(10)
    assert [len(held) for _, held in source.folds(10, exact=True)] == [1] * 10
    groups = np.arange(10) // 2
    with pytest.raises(EmptySideError, match="exact=True"):
        source.holdout(0.93, group=groups)
    assert [len(held) for _, held in source.folds(5, group=groups, exact=True)] == [2] * 5
    assert [len(source.holdout(size, group=groups, exact=True)[1]) for size in (0.07, 4, 0.93)] == [2, 4, 8]


def test_a_large_source_is_read_once_for_it_and_damage_is_left_to_the_pipeline(tmp_path, monkeypatch):
    path = write_records(tmp_path / "all", [b"record %03d" % n for n in range(100)])
    expected = list(oi.TFRecords(path).holdout(0.3)[1])
    content = (tmp_path / "all").read_bytes()
    (tmp_path / "damaged").write_bytes(content.replace(b"record 050", b"record 0x0").replace(b"099", b"x99"))
    found = oi.InputFn(oi.TFRecords(tmp_path / "damaged").holdout(0.3)[1], None, "eval", 100).records_at(0)
    assert {b"record %03d" % n for _, n in found} ^ set(expected) <= {b"record 050", b"record 099"}

    monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)
    oi.TFRecords(path).holdout(0.5)
    monkeypatch.setattr(contents, "read_in_bulk", None)
    assert list(oi.TFRecords(path).holdout(0.3)[1]) == expected


def test_a_run_on_the_exact_split_is_told_its_arguments(ten_records, tmp_path):
    source = oi.TFRecords(ten_records)
    exact, plain = (oi.InputFn(source.holdout(3, exact=each)[0], None, "train", 2) for each in (True, False))
    resume(exact, str(tmp_path), 0)
    with pytest.raises(ValueError, match="exact=True, group=False"):
        resume(plain.replace(source=oi.Mix([(plain.source, 1)])), str(tmp_path), 5)
    resume(plain, str(tmp_path), 0)
    with pytest.raises(ValueError, match="undo the change"):
        resume(plain.replace(source=source.holdout(3, seed=1)[0]), str(tmp_path), 5)


def test_people_have_to_be_grouped_or_parted_on_purpose(listed, converted, tmp_path):
    for source in (oi.Images(listed), converted):
        for options in ({}, {"exact": True}, {"stratify": "image/class/label"}):
            with pytest.raises(ValueError, match="Pass group='Patient ID'.*group=False"):
                source.holdout(0.3, **options)
        assert len(source.holdout(20, group=False)[1]) == len(source.holdout(20, stratify="Patient ID")[1])
    each_once = write_records(tmp_path / "once", (example(subject=n, patient_age=n // 5) for n in range(20)))
    assert len(oi.TFRecords(each_once).holdout(5)[1]) == 5


def test_images_follow_their_list(listed):
    source = oi.Images(listed)
    assert names_of(source) == [features(record)["image/filename"][0].decode() for record in source] == NAMES
    assert names_of(source.select([5, 50, 7])) == [NAMES[5], NAMES[7], NAMES[50]]
    assert names_of(source.select(range(10, 30)).select([1, 2])) == NAMES[11:13]
    assert names_of(source.where(lambda record: b"P4" in record)) == NAMES[12:15]
    assert source[-1] == list(source)[59]
    assert names_of(oi.Images(listed.parent / "scans", labels="none")) == sorted(name[6:] for name in NAMES)
    for options in ({}, {"stratify": "image/class/label"}, {"exact": True}):
        by_key, by_values = (
            source.holdout(0.3, group=each, **options)[1] for each in ("Patient ID", PATIENTS)
        )
        assert names_of(by_key) == names_of(by_values)
    balanced = (source.balanced(by) for by in ("Patient ID", PATIENTS))
    assert len({oi.InputFn(each, None, "train", 4).fingerprint for each in balanced}) == 1


def test_training_on_images_keeps_the_converters_order_and_ids_count_the_list(listed, converted):
    source = oi.Images(listed)
    stored = [os.path.join(listed.parent, name) for name in names_of(converted)]
    unshuffled = oi.InputFn(source, None, "train", 60, shuffle=False)
    assert [path for path, _ in unshuffled.records_at(0)] == stored

    def numbered(record, record_id):
        return tf.io.parse_single_example(record, spec)["image/filename"], record_id

    spec = {"image/filename": tf.io.FixedLenFeature([], tf.string)}
    some = oi.InputFn(source, numbered, "eval", 8, num_examples=7, remainder="pad")
    assert {path for path, _ in some.records_at(0)} == set(stored[:7])
    for fn in (some, oi.InputFn(source, numbered, "train", 8, cache=True)):
        ((names, numbers, *_),) = batches(fn(), 1)
        assert [name.decode() for name in names] == [NAMES[n] for n in numbers]
        assert (sorted(numbers) == list(numbers)) == (fn is some)


def test_shuffled_records_take_only_values_that_are_known_to_fit(listed, converted):
    expected = names_of(converted.holdout(0.3, group="Patient ID")[1])
    column, by_name = converted.column("Patient ID"), dict(zip(NAMES, PATIENTS, strict=True))
    forms = [column, column.tolist(), np.where(column == b"", b"none", column), by_name]
    forms += [{listed.parent / name: each for name, each in by_name.items()}]
    forms += [{os.path.basename(name): each for name, each in by_name.items()}]
    assert all(names_of(converted.holdout(0.3, group=form)[1]) == expected for form in forms)
    labels = converted.column("image/class/label")
    assert len(converted.holdout(10, group=False, stratify=np.digitize(labels * 2, [1]))[1]) == 10
    assert isinstance(labels.max(), np.int64)
    for values in (PATIENTS, np.array(PATIENTS), oi.Images(listed).column("Patient ID")):
        with pytest.raises(ValueError, match="has shuffled these records.*dict by file name"):
            converted.balanced(values)
    with pytest.raises(ValueError, match="no value for 1 record, such as the image 'scans/0.jpg'"):
        converted.holdout(0.3, group=dict(list(by_name.items())[:-1]))

    with pytest.raises(ValueError, match="numbers of your own, but `convert images` has shuffled"):
        converted.select([0, 1, 2])
    chosen = converted.select(np.flatnonzero(column == b"P0")), converted.select(NAMES[:3])
    assert [sorted(names_of(each)) for each in chosen] == [sorted(NAMES[:3])] * 2
    with pytest.raises(ValueError, match="1 name that no image of the source has, such as 'x.jpg'"):
        converted.select([NAMES[0], "x.jpg"])


def test_a_series_is_taken_by_its_index_or_refused(listed):
    pandas = pytest.importorskip("pandas")
    source, table = oi.Images(listed), pandas.read_csv(listed)
    expected = names_of(source.holdout(0.3, group="Patient ID")[1])
    for values in (table["Patient ID"], table.sort_values("label").set_index("path")["Patient ID"]):
        assert names_of(source.holdout(0.3, group=values)[1]) == expected
    with pytest.raises(ValueError, match="rows were put into another order"):
        source.holdout(0.3, group=table.sort_values("label")["Patient ID"])


def test_row_numbers_are_refused_once_an_image_is_left_out(tmp_path):
    write_files(
        tmp_path, {f"a/{n:02}.jpg": photo(n) for n in range(30)} | {"a/00.jpg": JPEG[:-200], "b/0.jpg": JPEG}
    )
    with pytest.warns(UserWarning, match="Left out 1 image"):
        source = oi.Images(tmp_path)
    with pytest.raises(ValueError, match="1 image had to be left out"):
        source.select([3, 4])
    assert names_of(source.select(source.column("image/filename")[[3, 4]])) == ["a/04.jpg", "a/05.jpg"]


def test_overlap_goes_by_resolved_file_and_ordinal(listed, tmp_path):
    path = write_records(tmp_path / "data/all", [b"%d" % n for n in range(100)])
    equal = write_records(tmp_path / "equal", [b"%d" % n for n in range(100)])
    (tmp_path / "link").symlink_to(tmp_path / "data")
    source, (rest, held) = oi.TFRecords(path), oi.TFRecords(tmp_path / "link").holdout(0.2)
    assert overlap(rest, held) is overlap(source, oi.TFRecords(equal)) is None
    assert overlap(source, held).count == len(held)
    assert overlap(source.holdout(0.1)[0], held).count == len(held) - len(source.holdout(0.1)[1])
    copied = oi.Mix([(oi.TFRecords(path, local_copy=tmp_path / "copies").select([7, 8]), 1)])
    assert overlap(copied, source) == (2, f"{path}, record 7")
    folder = oi.Images(listed.parent / "scans", labels="none")
    assert overlap(oi.Images(listed).select([0, 1]), folder).count == 2
