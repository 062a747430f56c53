import pathlib

import pytest

import official_inputs as oi
from tests.support import write_records

NAMES = [
    "data/train-00000-of-00002.tfrecord",
    "data/train-00001-of-00002.tfrecord",
    "data/valid2017.rec",
    "data/._valid2017.rec",
    "data/label_map.pbtxt",
    "data/more/deep/extra.rec",
    "odd [v1], é/a,b",
]
TRAIN, VALID, EXTRA, ODD = NAMES[:2], NAMES[2], NAMES[5], NAMES[6]


@pytest.fixture(params=["disk", "ram", "bucket"])
def root(request, tmp_path, bucket, remote):
    folder = f"ram://{tmp_path.name}" if request.param == "ram" else str(tmp_path)
    for name in NAMES:
        write_records(f"{folder}/{name}", [name.encode()])
    return bucket.put_folder(tmp_path, remote) if request.param == "bucket" else folder


def names(files, **options):
    return [record.decode() for record in oi.TFRecords(files, **options)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("{}/data/valid2017.rec", [VALID]),
        ("{}/data/train-*", TRAIN),
        ("{}/data/*.rec", [VALID]),
        ("{}/data/train-0000[1]*", TRAIN[1:]),
        ("{}/**/*.rec", [EXTRA, VALID]),
        ("{}/d*/more/**", [EXTRA]),
        ("{}/data/train@2", TRAIN),
        ("{}/data/train@2.tfrecord", TRAIN),
        ("{0}/data/valid*, {0}/data/train*,", [*TRAIN, VALID]),
        (["{}/data/valid*", "{}/data/train@2"], [*TRAIN, VALID]),
        ("{}/data/more/deep/", [EXTRA]),
        ("{}/odd [v1], é/a,b", [ODD]),
        ("{}/odd [v1], é/a*", [ODD]),
        ("{}/odd [v1], é", [ODD]),
    ],
)
def test_ways_to_name_files(root, files, expected):
    named = files.format(root) if isinstance(files, str) else [each.format(root) for each in files]
    assert names(named) == expected


def test_relative_paths_and_path_objects(tmp_path, monkeypatch):
    write_records(tmp_path / "a", [b"a"])
    monkeypatch.chdir(tmp_path)
    assert names("a") == names("*") == names(pathlib.Path(".")) == names(tmp_path.glob("a")) == ["a"]


def test_split_picks_by_a_word(root):
    assert names(f"{root}/data", split="train") == TRAIN
    assert names(f"{root}/data", split="valid") == names(f"{root}/data", split="val") == [VALID]
    assert names(f"{root}/data/*train*", split="train") == TRAIN
    with pytest.raises(oi.DataError, match="word 'test'.*Their names have: .*train, valid"):
        names(f"{root}/data", split="test")


def test_a_folder_of_several_splits_is_refused(root):
    with pytest.raises(
        oi.DataError, match=r"several splits \(train, valid\).* split='train', or .* split='all'"
    ):
        names(f"{root}/data")
    assert names(f"{root}/data/train-*,{root}/data/valid*") == [*TRAIN, VALID]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("{}/nowhere/*", "the folder .*/nowhere doesn't exist"),
        ("{}/data/tarin*", "No file matches .*tarin.* holds: label_map.pbtxt, more, train-"),
        ("{0}/data/train*,{0}/data/test*", r"No file matches '[^,]*test\*'"),
        ("{}/data/train@3", "No file matches"),
        ("{}/data/more", r"holds no record files.*\*\*"),
        ("{0}/data/train*,{0}/data/*.tfrecord", "is named twice"),
        ("", "names no file"),
    ],
)
def test_names_that_go_wrong(root, files, message):
    with pytest.raises(ValueError, match=message):
        oi.TFRecords(files.format(root))


@pytest.mark.parametrize("files", ["{}/train@3", "{}/train-*", "{}"])
def test_a_missing_shard_is_named(tmp_path, files):
    for shard in (0, 2):
        write_records(tmp_path / f"train-0000{shard}-of-00003", [b""])
    with pytest.raises(oi.DataError, match="train-00001-of-00003 is missing"):
        oi.TFRecords(files.format(tmp_path))


def test_shards_may_count_from_one(tmp_path):
    for shard in (1, 2):
        write_records(tmp_path / f"train-0{shard}-of-02", [b""])
    assert len(oi.TFRecords(tmp_path)) == 2


def test_only_real_companions_are_passed_over(tmp_path):
    for name in ("license_plates.tfrecord", "readmes", "model_shots-00000-of-00001"):
        write_records(tmp_path / name, [b""])
    for name in ("LICENSE", "README.rst", "_SUCCESS", "dataset_info.json"):
        (tmp_path / name).write_text("no records")
    assert len(oi.TFRecords(tmp_path)) == 3


def test_copies_of_a_shard_are_not_both_read(tmp_path):
    write_records(tmp_path / "a-00000-of-00001.rec", [b""])
    write_records(tmp_path / "a-00000-of-00001.rec.gz", [b""], "GZIP")
    assert len(oi.TFRecords(f"{tmp_path}/a@1.rec")) == 1
    with pytest.raises(oi.DataError, match="endings '.rec' and '.rec.gz'"):
        oi.TFRecords(f"{tmp_path}/a@1")
