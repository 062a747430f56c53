import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.prepare.writing import record_of
from official_inputs.reading import in_bulk
from official_inputs.sources import columns
from tests.support import example, picture, write_records


def row(n):
    return example(
        label=n % 7, score=n / 8, patient=b"P%d\0" % (n // 3), pair=[n, -n], objects=list(range(n % 3))
    )


@pytest.fixture
def source(tmp_path):
    write_records(tmp_path / "data/a", map(row, range(40)))
    write_records(tmp_path / "data/b", map(row, range(40, 100)), "GZIP")
    return oi.TFRecords(tmp_path / "data", index=tmp_path / "index")


def by_protobuf(records, key):
    features = [tf.train.Example.FromString(record).features.feature[key] for record in records]
    return [list(getattr(each, each.WhichOneof("kind")).value) for each in features]


@pytest.mark.parametrize(
    ("key", "dtype", "shape"),
    [
        ("label", np.int64, ()),
        ("score", np.float32, ()),
        ("patient", object, ()),
        ("pair", np.int64, (2,)),
        ("objects", object, ()),
    ],
)
def test_a_column_has_what_protobuf_finds(source, monkeypatch, key, dtype, shape):
    monkeypatch.setattr(in_bulk, "_LIST_BYTES", 500)
    monkeypatch.setattr(in_bulk, "CHUNK_RECORDS", 32)
    monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)
    # The first call reads, and the second finds what that stored.
    for each in [source, source.select(range(1, 100, 2)), source.select([1, 2, 97])] * 2:
        column = each.column(key)
        assert (column.dtype, column.shape) == (dtype, (len(each), *shape))
        found = [[value] if isinstance(value, bytes) else np.ravel(value).tolist() for value in column]
        assert found == by_protobuf(each, key)


def test_a_stored_column_is_used_until_the_records_change(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_STORED_FROM_BYTES", 0)

    def column(labels, key="label"):
        # `example` orders the keys anew in each process, and the name below follows the bytes.
        records = (record_of({"label": n, "image": b"x" * 200}) for n in labels)
        return oi.TFRecords(write_records(tmp_path / "a", records), index=tmp_path / "index").column(key)

    assert column([3, 4]).tolist() == [3, 4]
    column([3, 4], "image")  # Too long to keep.
    (stored,) = (tmp_path / "index").glob("*.column.*")
    assert stored.name == "6a12434e6df194ab9ed730edce765b7e.column.oi-index"
    assert {name: value.tolist() for name, value in np.load(stored).items()} == {
        "values": [3, 4],
        "lengths": [1, 1],
    }
    with monkeypatch.context() as patch:
        patch.setattr(columns, "read_in_bulk", None)
        assert column([3, 4]).tolist() == [3, 4]
    stored.write_bytes(stored.read_bytes()[:-30])
    assert column([3, 4]).tolist() == [3, 4]
    assert column([3, 5]).tolist() == [3, 5]


def test_a_column_of_images_reads_no_image_file(tmp_path):
    for n in range(3):
        picture(n).save(tmp_path / f"{n}.jpg")
    (tmp_path / "list.csv").write_text("path,label,patient\n0.jpg,dog,007\n1.jpg,cat,P2\n2.jpg,dog,007\n")
    images = oi.Images(tmp_path / "list.csv")
    files = dict(zip(images.column("image/encoded"), images.column("patient"), strict=True))
    assert files == {(tmp_path / f"{n}.jpg").read_bytes(): b"P2" if n == 1 else b"007" for n in range(3)}
    for n in range(3):
        (tmp_path / f"{n}.jpg").unlink()
    sides = images.holdout(0.5, group="patient", stratify="image/class/label")
    assert sorted(side.column("patient").tolist() for side in sides) == [[b"007", b"007"], [b"P2"]]
    assert sides[0].class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("odd", "key", "message"),
    [
        (example(label=1), "lable", "no value for the feature 'lable'. Did you mean 'label'"),
        (example(other=1), "label", "a, record 5 has no value for 'label'. That is so for 1 of 9 records"),
        (example(label=b"cat"), "label", "a, record 5: 'label' can't be read as int64"),
        (b"\xff\xff", "label", "a, record 5: 'label' can't be read"),
        (example(label=1), 0, "must be the name of a feature"),
    ],
)
def test_a_record_without_the_value_is_named(tmp_path, odd, key, message):
    records = [odd if n == 5 else example(label=n) for n in range(9)]
    with pytest.raises(ValueError, match=message):
        oi.TFRecords(write_records(tmp_path / "a", records)).column(key)


def test_damage_is_named_and_other_records_are_refused(tmp_path, ten_records):
    path = tmp_path / "a"
    write_records(path, [example(name=b"n%d" % n) for n in range(9)])
    path.write_bytes(path.read_bytes().replace(b"n6", b"n7"))
    with pytest.raises(oi.DataError, match=r"a, record 6 \(byte"):
        oi.TFRecords(path).column("name")
    assert oi.TFRecords(path).select([5, 7]).column("name").tolist() == [b"n5", b"n7"]
    with pytest.raises(oi.DataError, match=r"not tf\.train\.Examples"):
        oi.TFRecords(ten_records).column("name")
