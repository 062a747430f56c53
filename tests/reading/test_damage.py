"""Damage that shows only while reading. What the index finds is in tests/sources."""

import gzip
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import batches, numbered, write_numbered, write_records

EACH_READER = pytest.mark.parametrize("block_bytes", [1, 100, 10**9], ids=["singly", "short", "long"])


def flip(path, *places):
    data = bytearray(path.read_bytes())
    for place in places:
        data[place] ^= 1
    path.write_bytes(data)


def records_of_22_bytes(path, count):
    return pathlib.Path(write_records(path, (b"%06d" % n for n in range(count))))


@EACH_READER
@pytest.mark.grappler
def test_a_flipped_bit_a_cut_and_a_removed_file_are_named(tmp_path, block_bytes):
    records_of_22_bytes(tmp_path / "a", 7)
    path = records_of_22_bytes(tmp_path / "b", 20)
    flip(path, 11 * 22 + 14)
    fn = oi.InputFn(oi.TFRecords(tmp_path, block_bytes=block_bytes), None, "eval", 3)
    dataset = fn()
    with pytest.raises(tf.errors.OpError, match="/b, record 11: the record is damaged"):
        batches(dataset)
    with pytest.raises(oi.DataError, match=r"/b, record 11 \(byte 242\): the record is damaged"):
        fn.source[18]

    records_of_22_bytes(path, 6)
    with pytest.raises(tf.errors.OpError, match="/b was cut short or changed after it was indexed"):
        batches(dataset)
    with pytest.raises(oi.DataError, match="/b was changed after it was indexed"):
        fn()
    path.unlink()
    with pytest.raises(tf.errors.OpError, match="/b; No such file"):
        batches(dataset)


@EACH_READER
def test_skipping_loses_only_the_damaged_records(tmp_path, block_bytes, capfd):
    path = records_of_22_bytes(tmp_path / "a", 30)
    flip(path, *(record * 22 + 14 for record in (0, 13, 14, 29)))
    source = oi.TFRecords(path, block_bytes=block_bytes)
    dataset = oi.InputFn(source, None, "eval", 8, on_error="skip")()
    assert list(map(int, np.concatenate(batches(dataset)))) == [*range(1, 13), *range(15, 29)]
    assert re.findall(r"Skipped .*/a, record (\d+)", capfd.readouterr().err) == ["0", "13", "14", "29"]


@pytest.mark.grappler
def test_skipping_in_a_subset(tmp_path):
    path = records_of_22_bytes(tmp_path / "a", 30)
    flip(path, *(record * 22 + 14 for record in (7, 12)))
    subset = oi.TFRecords(path, block_bytes=100).select(range(0, 30, 3))
    (batch,) = batches(oi.InputFn(subset, None, "eval", 10, on_error="skip")())
    assert list(map(int, batch)) == [0, 3, 6, 9, 15, 18, 21, 24, 27]


def spoil(data, rng):
    start = int(rng.integers(len(data)))
    stop, kind = start + int(rng.integers(1, 40)), rng.integers(6)
    middle = [
        bytes([data[start] ^ 1 << rng.integers(8)]) + data[start + 1 : stop],
        bytes(len(data[start:stop])),
        rng.bytes(len(data[start:stop])),
        b"",
        rng.bytes(3) + data[start:stop],
    ]
    return data[:start] if kind == 5 else data[:start] + middle[kind] + data[stop:]


@pytest.mark.filterwarnings("ignore:.*is compressed")
@pytest.mark.parametrize(
    ("block_bytes", "compression"), [(1, None), (100, None), (10**9, None), (None, "GZIP")]
)
def test_random_damage_gives_the_right_records_or_a_named_error(tmp_path, block_bytes, compression):
    folder, rng = write_numbered(tmp_path, [20, 25], compression), np.random.default_rng(block_bytes or 0)
    path, records = tmp_path / "part-001", [numbered(n) for n in range(45)]
    sound, errors = path.read_bytes(), 0
    running = oi.InputFn(oi.TFRecords(folder, block_bytes=block_bytes), None, "eval", 5)()
    for trial in range(60):
        damaged = spoil(sound, rng)
        path.write_bytes(damaged)
        # Damage from before the index is found in Python. An iterator takes far longer to start.
        given, message = [], ""
        try:
            given += oi.TFRecords(folder) if trial % 15 else (r for batch in running for r in batch.numpy())
        except (oi.DataError, tf.errors.OpError) as error:
            message, errors = str(error), errors + 1
        assert given == records[: len(given)]
        # A file that was cut between two records before it was indexed is a sound file.
        assert str(path) in message or len(given) == 45 or (trial % 15 and sound.startswith(damaged))
    assert errors > 40


def test_paths_with_spaces_accents_commas_and_brackets(tmp_path):
    folder = tmp_path / "données [v2], my copy"
    path = write_records(folder / "entraînement 1,2.tfrecord", [b"a", b"b"])
    (folder / "._entraînement 1,2.tfrecord").write_bytes(b"\x00\x05\x16\x07 Mac OS X")
    (folder / ".DS_Store").write_bytes(b"\x00\x00\x00\x01Bud1")
    assert [list(oi.TFRecords(files)) for files in (folder, path, f"{folder}/*")] == [[b"a", b"b"]] * 3
    assert batches(oi.InputFn(folder, None, "eval", 2)())[0].tolist() == [b"a", b"b"]


@pytest.mark.filterwarnings("ignore:.*is compressed")
@pytest.mark.parametrize(("block_bytes", "compress"), [(None, False), (10**9, False), (None, True)])
def test_a_long_run_of_damage_loses_no_sound_record(tmp_path, block_bytes, compress, capfd):
    path, bad = records_of_22_bytes(tmp_path / "a", 150), [*range(40), *range(41, 60)]
    flip(path, *(record * 22 + 14 for record in bad))
    if compress:
        path.write_bytes(gzip.compress(path.read_bytes()))
    source = oi.TFRecords(path, block_bytes=block_bytes)
    given = np.concatenate(batches(oi.InputFn(source, None, "eval", 150, on_error="skip")()))
    assert list(map(int, given)) == [40, *range(60, 150)]
    assert list(map(int, re.findall(r"Skipped .*/a, record (\d+)", capfd.readouterr().err))) == bad[:50]
    if compress:  # A subset is read through the records that it leaves out.
        with pytest.raises(tf.errors.OpError, match="/a, record 59: the record is damaged"):
            batches(oi.InputFn(source.select([40, 59, 70]), None, "eval", 3)())


def test_a_damaged_header_hides_the_rest_of_its_block_alone(tmp_path):
    path = records_of_22_bytes(tmp_path / "a", 30)
    dataset = oi.InputFn(oi.TFRecords(path, block_bytes=220), None, "eval", 30, on_error="skip")()
    flip(path, 13 * 22 + 3)
    assert list(map(int, batches(dataset)[0])) == [*range(13), *range(20, 30)]
