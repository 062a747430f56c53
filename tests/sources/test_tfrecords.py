import gzip
import pathlib

import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, write_records

RECORDS = [b"a" * 100, b"", b"c" * 300_000, b"d"]
STARTS = [0, 116, 132, 300_148]


@pytest.mark.parametrize("compression", [None, "GZIP", "ZLIB"])
@pytest.mark.parametrize("remote", [False, True])
def test_records_by_number(tmp_path, compression, remote):
    folder = f"ram://{tmp_path.name}" if remote else tmp_path
    source = oi.TFRecords(write_records(f"{folder}/a", RECORDS, compression), compression=compression)
    assert [source[number] for number in range(len(source))] == list(source) == RECORDS
    assert source[-1] == b"d"
    with pytest.raises(IndexError):
        source[4]


def test_each_file_has_its_own_compression(tmp_path):
    for name, compression in enumerate([None, "GZIP", "ZLIB"]):
        write_records(tmp_path / f"{name}", [b"%d" % name], compression)
        write_records(tmp_path / f"{name}-empty", [], compression)
    assert batches(oi.InputFn(tmp_path, None, "eval", 3)())[0].tolist() == [b"0", b"1", b"2"]
    with pytest.warns(UserWarning, match="is compressed.*shuffles less") as caught:
        oi.InputFn(tmp_path, None, "train", 3)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(oi.DataError, match=r"compression='gzip', but that of .*/0 is 'none'"):
        oi.TFRecords(tmp_path, compression="gzip")


def test_concatenated_gzip_members_are_read_whole(tmp_path):
    member = pathlib.Path(write_records(tmp_path / "a", RECORDS, "GZIP")).read_bytes()
    (tmp_path / "a").write_bytes(member * 2)
    assert batches(oi.InputFn(tmp_path, None, "eval", 8)())[0].tolist() == RECORDS * 2


@pytest.mark.parametrize(
    ("size", "record"), [(12, 0), (60, 0), (115, 0), (117, 1), (131, 1), (299_000, 2), (300_164, 3)]
)
@pytest.mark.parametrize("remote", [False, True])
def test_a_cut_is_named_at_once(tmp_path, size, record, remote):
    whole = pathlib.Path(write_records(tmp_path / "whole", RECORDS)).read_bytes()
    path = f"ram://{tmp_path.name}/cut" if remote else str(tmp_path / "cut")
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(whole[:size])
    with pytest.raises(
        oi.DataError, match=rf"cut, record {record} \(byte {STARTS[record]:,}\): the file ends inside"
    ):
        oi.TFRecords(path)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
@pytest.mark.parametrize("lost", [1, 200])
def test_a_cut_in_a_compressed_file_is_named(tmp_path, compression, lost):
    path = pathlib.Path(write_records(tmp_path / "cut", RECORDS, compression))
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(oi.DataError, match=r"cut, record \d .*cut short"):
        oi.TFRecords(path)


def test_a_garbage_length_is_named(tmp_path):
    path = pathlib.Path(write_records(tmp_path / "a", RECORDS))
    data = bytearray(path.read_bytes())
    data[STARTS[2] + 6] = 0x7F
    path.write_bytes(data)
    with pytest.raises(oi.DataError, match=r"record 2 \(byte 132\): the record's header is damaged"):
        oi.TFRecords(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"label,pixel1,pixel2\n1,0,0\n", "it begins with b'label,pixel1"),
        (b"abc", "it holds only 3 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x93NUMPY\x01\x00v\x00{'descr'", "a NumPy array"),
        (gzip.compress(b"label,pixel1,pixel2\n1,0,0\n", mtime=0), "it begins with b'label,pixel1"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    write_records(tmp_path / "good", RECORDS)
    (tmp_path / "stray").write_bytes(content)
    with pytest.raises(oi.DataError, match=f"stray is not a TFRecord file.*{message}"):
        oi.TFRecords(f"{tmp_path}/*")
