import collections
import errno
import multiprocessing
import os
import pathlib
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import official_inputs as oi
from official_inputs.files import row_file
from official_inputs.files.row_file import RowFile
from official_inputs.input_fn import pipeline_of
from official_inputs.ops.checks import asserted
from official_inputs.order.steps import Host
from official_inputs.parsing import decoded_cache
from official_inputs.reading.around import ReaderUntilFull
from tests.scenes import scene_record
from tests.support import (
    assert_same_bytes,
    batches,
    callbacks_in,
    encode,
    example,
    image_record,
    joined,
    picture,
    steps,
    to_number,
    write_numbered,
    write_pictures,
    write_records,
)


@pytest.fixture
def cache(tmp_path):
    return oi.Decoded(folder=tmp_path / "cache")


def stored_bytes(cache):
    return [path.stat().st_size for path in pathlib.Path(cache.folder).rglob("rows")]


def write_pngs(path, numbers):
    """Cropping these while decoding changes no pixel."""
    return write_records(path, (image_record(encode(picture(n, 30 + n, 40), "PNG"), n) for n in numbers))


def sorted_rows(step):
    images, labels = joined(step)
    return sorted(zip(labels, map(np.ndarray.tobytes, images), strict=True))


def test_it_changes_no_step_on_any_host_or_after_a_resume(tmp_path, cache):
    mix = oi.Mix([(write_pngs(tmp_path / "a", range(5)), 2), (write_pngs(tmp_path / "b", range(5, 8)), 1)])
    fn = oi.InputFn(mix, "classification", "train", 4, params={"output_size": 16})
    expected = list(map(sorted_rows, steps(fn, limit=29)))
    assert len({image for step in expected[:9] for _, image in step}) == 36  # Augmented afresh.
    assert (
        list(map(sorted_rows, steps(fn.replace(cache=cache, start_step=2), hosts=2, limit=27)))
        == expected[2:]
    )
    (size,) = stored_bytes(cache)
    assert 0 < size - sum((30 + n) * 40 * 3 for n in range(8)) < 300


@pytest.mark.grappler
def test_once_it_is_full_no_record_is_read(tmp_path, cache):
    files = write_records(tmp_path / "data/a", map(scene_record, range(5)))
    params = {"output_size": 32, "include_mask": True}
    fn = oi.InputFn(files, "detection", "eval", 2, params=params, remainder="pad")
    expected, dataset = batches(fn()), fn.replace(cache=cache)()
    assert callbacks_in(dataset) == {"decoded cache", "kernel"}
    assert_same_bytes(batches(dataset), expected)
    row_file.row_file.cache_clear()
    after_restart = fn.replace(cache=cache)()
    shutil.rmtree(tmp_path / "data")
    assert_same_bytes(batches(after_restart), expected)


@pytest.mark.parametrize("native", [True, False])
def test_a_bad_record_is_skipped_in_each_pass(tmp_path, cache, native):
    files = write_records(tmp_path / "a", [b"1", b"bad", b"3"])
    dataset = oi.InputFn(files, to_number, "eval", 2, on_error="skip", cache=cache, native=native)()
    assert [np.concatenate(batches(dataset)).tolist() for _ in range(2)] == [[1, 3]] * 2


Pair = collections.namedtuple("Pair", "first second")


def all_kinds(record, record_id):
    number = to_number(record)
    return {
        "fixed": Pair(tf.cast([number, record_id], tf.bfloat16), number > 2),
        "text": tf.stack([record, "", "\0"]),
        "empty": tf.zeros([0, 2]),
        "words": tf.strings.bytes_split(record),
        "image": tf.fill([number, 2, 1], tf.cast(number, tf.uint8)),
        "ragged": tf.ragged.range([number, 1]),
        "sparse": tf.sparse.from_dense(tf.range(number)),
        "none": None,
    }


def described(parsed):
    parts = [x for x in tf.nest.flatten(parsed, expand_composites=True) if x is not None]
    return tf.stack([tf.io.serialize_tensor(x) for x in parts]), parsed["fixed"].second


@pytest.mark.parametrize("native", [True, False])
def test_any_result_comes_back_as_it_was(ten_records, cache, native):
    fn = oi.InputFn(ten_records, oi.Parser(each=all_kinds).then(each=described), "train", 4, epochs=3)
    assert_same_bytes(batches(fn.replace(cache=cache, native=native)()), batches(fn()))


def test_a_table_with_several_rows_a_record(tmp_path, cache):
    records = [example(x=[n + 0.5] * 6, city=[b"a" * n, b"b"], y=[n, -n]) for n in range(7)]
    source = oi.TFRecords(write_records(tmp_path / "a", records), rows_per_record=2)
    fn = oi.InputFn(source, "features", "eval", 4, params={"label": "y"}, epochs=2, remainder="pad")
    cached = fn.replace(cache=cache)()
    assert cached.element_spec == fn().element_spec
    assert_same_bytes(batches(cached), batches(fn()))
    assert len(stored_bytes(cache)) == 1


def test_other_records_constants_or_tables_get_another_cache(tmp_path, cache):
    def first(records, added, value):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["1"], [value]), 0)
        parser = oi.Parser(batch=lambda some: table.lookup(some) + added)
        fn = oi.InputFn(write_records(tmp_path / "a", records), parser, "eval", 1, cache=cache)
        return batches(fn())[0].item()

    cases = [([b"1"], 0, 10), ([b"2"], 0, 10), ([b"1"], 5, 10), ([b"1"], 0, 20), ([b"1"], 0, 10)]
    assert [first(*case) for case in cases] == [10, 0, 15, 20, 10]
    assert len(stored_bytes(cache)) == 4


def test_images_with_other_classes_or_a_limit_get_their_own_labels(tmp_path, cache):
    for number in range(6):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        picture(number).save(folder / f"{number}.png")
    for classes, limit in ((["a", "b"], None), (["b", "a"], None), (["a", "b"], 3)):
        source = oi.Images(tmp_path / "photos", classes=classes)
        fn = oi.InputFn(source, "classification", "eval", 6, params={"output_size": 8}, num_examples=limit)
        assert_same_bytes(batches(fn.replace(cache=cache)()), batches(fn()))


def test_it_shrinks_as_pillow_does_and_so_do_preprocess_and_a_saved_pipeline(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (72, 108, 3), np.uint8))
    files = write_records(tmp_path / "a", [image_record(png := encode(noise, "PNG"))])
    params = {"output_size": [24, 36], "aug_crop": False, "dtype": "uint8"}
    fn = oi.InputFn(
        files, "classification", "predict", 1, params=params, cache=oi.Decoded(24, tmp_path / "c")
    )
    (batch,) = batches(fn())
    np.testing.assert_allclose(np.int32(batch[0]), np.int32(noise.reduce(3)), atol=1)
    assert_same_bytes(fn.preprocess([png]), batch)
    oi.save(fn, tmp_path / "saved")
    assert_same_bytes(batches(oi.load(tmp_path / "saved")()), [batch])


def test_shrinking_keeps_the_boxes_and_the_stored_size(tmp_path):
    files = write_records(tmp_path / "a", [scene_record(1, encoded=encode(picture(0, 301, 403)))])
    fn = oi.InputFn(files, "detection", "predict_with_gt", 1, params={"output_size": 40, "dtype": "uint8"})
    ((whole, labels),), ((shrunk, same),) = (
        batches(fn()),
        batches(fn.replace(cache=oi.Decoded(60, tmp_path))()),
    )
    assert_same_bytes(same, labels)
    assert 0 < np.abs(np.int32(whole) - shrunk).mean() < 4


@pytest.mark.parametrize(
    ("parser", "message"),
    [
        (None, "there is none"),
        (lambda record, seed: seed, "takes a seed"),
        (lambda record: tf.random.uniform([]), "the op RandomUniform"),
        (lambda record: tf.io.read_file(record), "the op ReadFile"),
        (lambda record: tf.numpy_function(len, [record], tf.int64), "the op PyFunc"),
        (oi.Parser(batch=lambda records: tf.strings.bytes_split(records).to_tensor()), "rows of one shape"),
        (oi.Parser(batch=lambda records: tf.cumsum(to_number(records))), "depends on the others"),
    ],
)
def test_a_function_that_may_change_is_refused(ten_records, cache, parser, message):
    with pytest.raises(ValueError, match=message):
        oi.InputFn(ten_records, parser, "train", 2, cache=cache)()


def test_what_cannot_work_is_refused(tmp_path, cache, monkeypatch):
    files = write_records(tmp_path / "a", [image_record(encode(picture(0, 1000, 1000)))] * 100)
    fn = oi.InputFn(files, "classification", "train", 2, cache=cache)
    monkeypatch.setattr(decoded_cache, "memory_bytes", lambda: 2e8)
    usage = shutil.disk_usage(tmp_path)._replace(free=2e8)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    for changes, message in [
        ({}, r"about 0.3 GB for 100 records, and .*cache has 0.2 GB free"),
        ({"native": False}, "about 0.3 GB for 100 records.* machine's 0.2 GB"),
        ({"source": oi.Stream(files)}, "a Stream lacks"),
        ({"params": {"reduce_jpeg": True}}, "reduce_jpeg would be ignored"),
        ({"cache": "Decoded"}, "cache='Decoded' must be True, False, 'decoded' or"),
        ({"parser": tf.strings.length, "cache": oi.Decoded(9)}, "short_side needs a built-in image parser"),
    ]:
        with pytest.raises(ValueError, match=message):
            fn.replace(**changes)()
    assert len(batches(fn.replace(num_examples=2)(), 1)) == 1
    with pytest.raises(ValueError, match="must be a folder on this machine"):
        oi.Decoded(folder="gs://bucket/cache")


def test_a_full_disk_stops_the_run_and_no_record_is_blamed(tmp_path, cache, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    fn = oi.InputFn(
        write_pictures(tmp_path / "a", 4), "classification", "eval", 2, cache=cache, on_error="skip"
    )
    dataset = fn()
    monkeypatch.setattr(RowFile, "_write", fail)
    with pytest.raises(tf.errors.OpError, match="cannot be written: No space left") as caught:
        batches(dataset, 1)
    assert "parser fails" not in caught.value.message


ROWS, WIDTH = 400, 1000


def fill(folder, seed, killed_at=None):
    file, write = RowFile(folder, ROWS, ROWS), RowFile._write
    for turn, numbers in enumerate(np.random.default_rng(seed).permutation(ROWS).reshape(-1, 8)):
        if turn == killed_at:
            RowFile._write = lambda self, start, parts: (write(self, start, parts[:3]), os._exit(9))
        file.add(
            numbers, np.uint8(numbers[:, None] % 251), [[bytes([n % 256]) * (WIDTH - 1) for n in numbers]]
        )


@pytest.mark.filterwarnings("ignore:.*fork")
def test_eight_processes_hold_one_copy_and_a_kill_leaves_no_wrong_row(tmp_path):
    for group in ([(0, 3)], [(seed,) for seed in range(8)]):
        processes = [
            multiprocessing.get_context("fork").Process(target=fill, args=(tmp_path, *each)) for each in group
        ]
        for action in ("start", "join"):
            for process in processes:
                getattr(process, action)()
        assert {process.exitcode for process in processes} == ({0} if group[1:] else {9})
    file = RowFile(tmp_path, ROWS, ROWS)
    assert (file.missing, len(file.content())) == (0, ROWS * WIDTH + 8 * (ROWS + 2))
    for number, offset in enumerate(file.offsets(np.arange(ROWS))):
        assert file.content()[offset : offset + WIDTH].tolist() == [number % 251] + [number % 256] * (
            WIDTH - 1
        )


@pytest.mark.parametrize(
    ("is_flushed", "is_cut", "missing"), [(True, False, 0), (False, False, 2), (True, True, 2)]
)
def test_after_a_reboot_only_a_whole_flushed_file_counts(tmp_path, monkeypatch, is_flushed, is_cut, missing):
    monkeypatch.setattr(RowFile, "_flush_if_full", lambda _: None)
    before = RowFile(tmp_path, 2, 2)
    before.add(np.arange(2), np.ones((2, 9), np.uint8), [])
    os.close(before._in_use)
    (rows,) = tmp_path.glob("*/rows")
    assert rows.stat().st_mode & 0o777 == 0o600
    if is_flushed:
        rows.with_name("flushed").touch()
    if is_cut:
        os.truncate(rows, 40)
    monkeypatch.setattr(row_file.psutil, "boot_time", lambda: 1)
    assert RowFile(tmp_path, 2, 2).missing == missing
    assert len(list(tmp_path.iterdir())) == 1


def test_rows_after_a_failed_read_are_kept_under_their_own_numbers(ten_records):
    inner = pipeline_of(oi.InputFn(ten_records, None, "eval", 2)).reader
    read = inner.open_shares()

    def failing(share):
        """One chunk of four rows fails, and tf.data pulls on."""
        chunks = read(share).rebatch(4)
        return chunks.map(lambda x: x._replace(records=asserted(x.records, x.positions[0] != 0, ["failed"])))

    inner.open_shares = lambda: failing
    reader = ReaderUntilFull(inner, lambda: tf.constant(False))
    rows = reader.open(Host(0, 1, 1))(*tf.constant([0, 10], tf.int64)).ignore_errors()
    pairs = [pair for each in batches(rows) for pair in zip(each.numbers, each.records, strict=True)]
    assert [(number, int(record)) for number, record in pairs if record] == [(n, n) for n in range(4, 10)]


@pytest.mark.parametrize("hosts", [3, 4])
def test_it_gives_the_same_steps_as_it_fills_on_several_hosts(tmp_path, cache, hosts):
    fn = oi.InputFn(write_numbered(tmp_path / "a", [20, 9]), to_number, "train", 12, start_step=1)
    assert_same_bytes(steps(fn.replace(cache=cache), hosts, limit=20), steps(fn, hosts, limit=20))
