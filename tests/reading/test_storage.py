"""*No false damage*: a failure to read is never called that. It uses TensorFlow's real `gs://` client."""

import collections
import concurrent.futures
import gzip
import itertools
import os
import re
import time

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.errors import graph_error_cause
from official_inputs.order import shuffles
from tests.fake_bucket import CUT, REASONS, SHORT
from tests.support import batches, numbered, steps, with_grappler, write_numbered, write_records

pytestmark = pytest.mark.filterwarnings("ignore:.*is compressed", "ignore:With block_bytes")

RECORD_BYTES = 8192 - 7  # With its framing.
VANISHED = "vanished"
# What an error has to say for each fault.
CAUSES = {
    401: "HTTP response code 401",
    403: "HTTP response code 403",
    404: "HTTP response code 404|was not found",
    503: "HTTP response code 503",
    CUT: "libcurl code 18",
    SHORT: "contents are inconsistent",
    VANISHED: "HTTP response code 404|was not found",
}


def upload(bucket, remote, tmp_path, counts, *, compress=False, damaged=(), record_bytes=RECORD_BYTES):
    """Files of records that begin with their numbers, and don't shrink when compressed."""
    rng, numbers = np.random.default_rng(0), itertools.count()
    for file, count in enumerate(counts):
        own = list(itertools.islice(numbers, count))
        write_records(tmp_path / "file", (b"%06d" % n + rng.bytes(record_bytes - 22) for n in own))
        data = bytearray((tmp_path / "file").read_bytes())
        for number in set(own) & set(damaged):
            data[(number - own[0]) * record_bytes + 20] ^= 1
        bucket.put(f"{remote}/part-{file}", gzip.compress(data, 1) if compress else bytes(data))
    return f"{remote}/part-*"


def number_of(record):
    return tf.strings.to_number(tf.strings.substr(record, 0, 6), tf.int32)


def repeated_number(record):
    return {"inputs": tf.fill([number_of(record) % 7 + 1], number_of(record))}


def bursts(rng, kinds, calm=3):
    """A fault that strikes once with each of `kinds`, for a few requests in a row."""
    runs = ([None] * rng.integers(1, calm + 1) + [kind] * rng.integers(1, 4) for kind in kinds)
    turns = collections.deque(itertools.chain(*runs))

    def fault(request):
        return as_status(turns.popleft(), request) if turns else None

    return fault, turns


def as_status(kind, request):
    if kind == VANISHED:  # One file is gone, and the others are there.
        return 404 if request.path.endswith("part-1") else None
    return kind


def outcome(dataset, limit=None):
    """The batches as lists, and the error that ended them, if one did."""
    given = []
    try:
        for batch in itertools.islice(dataset.as_numpy_iterator(), limit):
            given.append(tf.nest.flatten(batch)[0].tolist())
    except tf.errors.OpError as error:
        return given, error.message
    return given, None


@pytest.mark.parametrize(
    ("case", "on_error", "lasting"),
    [
        ("cache", "raise", 404),
        ("cache", "skip", VANISHED),
        ("buckets", "raise", CUT),
        ("buckets", "skip", 403),
        ("gzip", "raise", 401),
        ("gzip", "skip", SHORT),
        ("short blocks", "skip", 503),
    ],
)
def test_each_run_is_the_healthy_one_or_raises_the_true_cause(
    bucket, remote, tmp_path, monkeypatch, capfd, case, on_error, lasting
):
    monkeypatch.setattr(shuffles, "POOL_BYTES", 2**20)
    counts, block_bytes = ([4, 6, 5], 2 * RECORD_BYTES) if case == "short blocks" else ([150, 140, 40], None)
    damaged = [3] if on_error == "skip" else []
    files = upload(bucket, remote, tmp_path, counts, compress=case == "gzip", damaged=damaged)
    fn = oi.InputFn(
        oi.TFRecords(files, block_bytes=block_bytes),
        oi.Parser(each=repeated_number) if case == "buckets" else None,
        "train",
        30,
        epochs=8 if case == "gzip" else 2,
        on_error=on_error,
        cache=case == "cache",
        batching=oi.Bucket([4, 8], window=8) if case == "buckets" else None,
    )
    context = tf.distribute.InputContext(2, 1, 2)
    dataset = fn(context)
    healthy, _ = outcome(fn.replace(cache=False)(context) if case == "cache" else dataset)
    assert len(healthy) == fn.num_steps

    def raises(fault, kinds):
        bucket.reset(fault)
        given, error = outcome(dataset)
        assert given == (healthy[: len(given)] if error else healthy)
        if error:
            assert re.search("|".join(map(CAUSES.get, kinds)), error)
            assert f"{remote}/part-" in error
        return bool(error)

    assert raises(lambda request: as_status(lasting, request), [lasting])
    kinds = [*CAUSES]
    (rng := np.random.default_rng(len(case + on_error))).shuffle(kinds)
    fault, left = bursts(rng, kinds)
    # Threads deal the requests, so bursts may join up and outlast the retries.
    while raises(fault, kinds) or (left and case != "cache"):  # A cache that is filled asks for nothing.
        pass
    assert set(re.findall(r"Skipped .*/part-(.*): it", capfd.readouterr().err)) <= {
        f"0, record {n}" for n in damaged
    }


def test_failures_at_a_compressed_files_end_lose_no_record(bucket, remote, tmp_path):
    source = oi.TFRecords(upload(bucket, remote, tmp_path, [140], compress=True))
    dataset, turns = oi.InputFn(source, None, "eval", 140, on_error="skip")(), iter([403] * 3)
    bucket.reset(lambda request: next(turns, None) if request.start else None)
    assert [len(batch) for batch in batches(dataset)] == [140]


def test_a_fault_that_comes_and_goes_loses_no_record(bucket, remote, tmp_path):
    source = oi.TFRecords(upload(bucket, remote, tmp_path, [3, 3, 3], record_bytes=30))
    dataset = oi.InputFn(source, number_of, "eval", 9, on_error="skip")()
    for pattern in ([403, None], [403, 403, None]):
        turns = itertools.cycle(pattern)
        bucket.reset(lambda request, turns=turns: next(turns) if request.kind == "read" else None)
        given, error = outcome(dataset)
        assert given == [list(range(9))] or "code 403" in error


@pytest.mark.parametrize("status", [401, with_grappler(503)])
def test_a_lasting_failure_takes_few_requests_and_a_command_shows_its_cause(bucket, remote, tmp_path, status):
    dataset = oi.InputFn(upload(bucket, remote, tmp_path, [3]), None, "eval", 3, on_error="skip")()
    bucket.reset(lambda _: status)
    iterator = iter(dataset)
    with pytest.raises(tf.errors.OpError) as caught:
        next(iterator)
    assert len(bucket.requests) <= {401: 12, 503: 99}[status]
    assert re.search(f"{REASONS[status]}.*{remote}/part-0", graph_error_cause(caught.value.message))


def test_python_outlasts_short_failures_and_names_lasting_ones(bucket, remote, tmp_path):
    files, turns = (
        upload(bucket, remote, tmp_path, [200]),
        itertools.cycle([401, 403, None, SHORT, CUT, None, None]),
    )
    bucket.reset(lambda _: next(turns))
    source = oi.TFRecords(files)
    assert [record[:6] for record in source] == [b"%06d" % n for n in range(200)]
    bucket.reset(lambda _: 403)
    for padded in ({}, {"remainder": "pad"}):
        with pytest.raises(oi.DataError, match="part-0 can't be read: .*403.*Access denied"):
            oi.InputFn(
                source, "classification" if not padded else None, "eval", 3, on_error="skip", **padded
            )()


def test_a_stream_keeps_no_file_that_failed(bucket, remote, tmp_path):
    dataset = oi.InputFn(
        oi.Stream(upload(bucket, remote, tmp_path, [200, 9])), number_of, "eval", 209, cache=True
    )()
    bucket.reset(lambda request: 403 if request.start else None)
    iterator = iter(dataset)
    for _ in range(3):
        with pytest.raises(tf.errors.OpError):
            next(iterator)
    del iterator
    bucket.reset()
    assert outcome(dataset) == ([list(range(209))], None)


def test_a_local_file_that_is_away_for_a_moment_or_cannot_be_opened(tmp_path, capfd):
    path = write_numbered(tmp_path, [10]) + "/part-000"
    dataset = oi.InputFn(path, None, "eval", 10, on_error="skip")()
    os.rename(path, tmp_path / "away")
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        reading = pool.submit(outcome, dataset)
        while f"{path} can't be read. Trying again" not in capfd.readouterr().err and not reading.done():
            time.sleep(0.002)
        os.rename(tmp_path / "away", path)
    assert reading.result() == ([[numbered(n) for n in range(10)]], None)
    os.remove(path)
    os.symlink(path, path)  # Unlike a lack of rights, this stops root too.
    assert f"{path}; Too many levels of symbolic links" in outcome(dataset)[1]


@pytest.mark.parametrize(
    ("block_bytes", "mode", "is_remote", "new_records"),
    [
        (1, "train", False, [b"b" * 9] * 19 + [b"c" * 9]),
        with_grappler(100, "eval", False, [b"c" * 4] * 25),
        (None, "eval", True, [b"c" * 4] * 25),
    ],
)
def test_a_file_replaced_by_one_of_its_size_is_noticed_at_the_next_epoch(
    bucket, remote, tmp_path, block_bytes, mode, is_remote, new_records
):
    for name in "ab":
        write_records(tmp_path / name, [name.encode() * 9] * 20)
    source = oi.TFRecords(
        bucket.put_folder(tmp_path, remote) if is_remote else tmp_path, block_bytes=block_bytes
    )
    dataset = oi.InputFn(source, None, mode, 40, on_error="skip")()
    write_records(tmp_path / "b", new_records)
    bucket.put_folder(tmp_path, remote)
    given, error = outcome(dataset, 2)
    assert len(given) == (mode == "train")  # The first epoch of an endless run has only just been checked.
    assert "/b was replaced" in error


@pytest.mark.parametrize(
    ("counts", "record_bytes"), [([630], RECORD_BYTES), ([160] * 4, RECORD_BYTES), ([30_000], 101)]
)
def test_each_byte_is_fetched_once(bucket, remote, tmp_path, monkeypatch, counts, record_bytes):
    monkeypatch.setattr(shuffles, "POOL_BYTES", 2**20)
    source = oi.TFRecords(upload(bucket, remote, tmp_path, counts, record_bytes=record_bytes))
    stored = sum(counts) * record_bytes
    assert bucket.fetched_bytes < 1.05 * stored
    for mode in ("eval", "train"):
        fn = oi.InputFn(source, None, mode, sum(counts) // 10, epochs=1)
        bucket.reset()
        given = [int(record[:6]) for record in np.concatenate(batches(fn()))]
        assert stored <= bucket.fetched_bytes < 1.05 * stored
        firsts = dict(zip(sorted(bucket_paths(bucket, remote)), np.cumsum([0, *counts]), strict=False))
        assert given == [firsts[path] + n for step in range(10) for path, n in fn.records_at(step)]


def bucket_paths(bucket, remote):
    return [path for path in bucket.objects if path.startswith(remote + "/")]


def test_hosts_that_divide_the_lanes_share_the_fetching(bucket, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(shuffles, "POOL_BYTES", 2**20)
    monkeypatch.setattr(shuffles, "MAX_OPEN_LANES", 8)
    source = oi.TFRecords(upload(bucket, remote, tmp_path, [100] * 24))
    bucket.reset()
    assert len(steps(oi.InputFn(source, None, "train", 240, epochs=1), hosts=8)) == 10
    assert bucket.fetched_bytes < 1.5 * 2400 * RECORD_BYTES


def test_spares_and_a_damaged_record_cost_few_fetches(bucket, remote, tmp_path):
    source = oi.TFRecords(
        upload(bucket, remote, tmp_path, [120], compress=True, damaged=[5], record_bytes=8000)
    )
    bucket.reset()
    dataset = oi.InputFn(source, None, "eval", 120, on_error="skip")()
    assert sum(request.kind == "read" for request in bucket.requests) <= 2
    bucket.reset()
    assert len(batches(dataset)[0]) == 119
    assert sum(request.kind == "read" for request in bucket.requests) <= 5


def test_small_blocks_in_a_bucket_warn_only_where_they_cost(bucket, remote, tmp_path):
    source = oi.TFRecords(upload(bucket, remote, tmp_path, [100]), block_bytes=2 * RECORD_BYTES)
    with pytest.warns(UserWarning, match="fetches the data from the bucket about 25 times.*local_copy"):
        oi.InputFn(source, None, "train", 10)
    for fn in (oi.InputFn(source, None, "eval", 100), oi.InputFn(source, None, "train", 100, cache=True)):
        bucket.reset()
        batches(fn(), 1)
        assert bucket.fetched_bytes < 1.1 * 100 * RECORD_BYTES
