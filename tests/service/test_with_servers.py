import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from benchmarks import servers
from official_inputs.compat.tensorflow import port_of
from official_inputs.input_fn import pipeline_of
from official_inputs.service import servers as in_process
from official_inputs.service.splits import steps_in_a_split
from tests.cli.support import run_here
from tests.support import batches, to_number, write_numbered, write_pictures

RECORDS = 20_480
NUMBERS = oi.Parser(batch=to_number)


def sequence(record):
    """The record's number, from 1 to 64 times."""
    number = to_number(record)
    return tf.fill([number * 37 % 64 + 1], number)


def context(host, hosts, replicas):
    return tf.distribute.InputContext(hosts, host, replicas)


def read_together(datasets, limit=None):
    with ThreadPoolExecutor(len(datasets)) as threads:
        return list(threads.map(lambda dataset: batches(dataset, limit), datasets))


def flat(given):
    return np.concatenate(given).tolist()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("data"), [9000, 480, 11_000])


@pytest.fixture(scope="module")
def data(files):
    return oi.TFRecords(files)


@pytest.fixture(scope="module")
def cluster(request):
    marked = [bool(item.get_closest_marker("grappler")) for item in request.session.items]
    # The marked test has one split, so a second worker would only optimize the graph once more.
    with servers.running(None, 1 if all(marked) else 2, grappler=any(marked)) as running:
        yield running


@pytest.fixture(scope="module")
def address():
    """Of a service with one worker, which keeps the order."""
    dispatcher = in_process.start_dispatcher(0, None)
    address = f"127.0.0.1:{port_of(dispatcher)}"
    worker = in_process.start_worker(address, "127.0.0.1", 0)
    yield address
    worker.stop()
    dispatcher.stop()


def test_two_trainers_share_an_epoch_and_another_input_stays_apart(data, cluster):
    def make(source, parser=NUMBERS):
        service = oi.Service(cluster.address, job_name="shared")
        return oi.InputFn(source, parser, "train", 256, epochs=1, service=service)()

    late, iterators = make(data), [make(data).as_numpy_iterator() for _ in range(2)]
    firsts = [next(each) for each in iterators]
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(list, iterators)
    assert sorted(flat(firsts + one + other)) == list(range(RECORDS))
    negated = make(data, oi.Parser(batch=lambda records: -to_number(records)))
    assert sorted(flat(batches(negated))) == list(range(1 - RECORDS, 1))
    for finished in late, make(data, oi.Parser(batch=lambda records: -to_number(records))):
        with pytest.raises(tf.errors.OpError, match="is finished.*new job_name"):
            batches(finished)


def test_by_default_a_resumed_run_misses_no_example(data, cluster):
    fn = oi.InputFn(data, NUMBERS, "train", 256, epochs=1, service=oi.Service(cluster.address))
    given = flat(batches(fn(), 15) + batches(fn.replace(start_step=15)()))
    assert sorted(given) == list(range(RECORDS))
    assert given == flat(batches(fn.replace(service=None)()))


def test_four_consumers_agree_on_the_length(data, cluster):
    service = oi.Service(cluster.address)
    bucket = oi.Bucket([8, 16, 32, 64], window=8)
    fn = oi.InputFn(data, sequence, "train", 32, batching=bucket, service=service)
    hosts = read_together([fn(context(host, 2, 4)) for host in range(2)], limit=160)
    steps = [[batch for host in hosts for batch in host[at : at + 2]] for at in range(0, 160, 2)]
    lengths = [{batch.shape[1] for batch in step} for step in steps]
    assert [len(each) for each in lengths] == [1] * 80
    assert set.union(*lengths) == {8, 16, 32, 64}
    assert len({number for step in steps for batch in step for number in batch[:, 0]}) == 80 * 32


def test_evaluation_stays_exact_and_in_order_each_time(data, cluster):
    service = oi.Service(cluster.address, job_name="not for evaluation")
    fn = oi.InputFn(data, NUMBERS, "eval", 64, num_examples=1001, service=service)
    second = fn(context(1, 2, 2))
    hosts = [batches(fn(context(0, 2, 2))), batches(second)]
    assert flat([batch for step in zip(*hosts, strict=True) for batch in step]) == list(range(1001))
    assert flat(batches(second)) == flat(hosts[1])


@pytest.mark.parametrize("case", ["bucket", "mix", "cache", "stream"])
def test_splits_join_up_to_the_local_batches(files, data, address, case):
    few = data.select(range(301))
    fn, limit = {
        "bucket": lambda: (
            oi.InputFn(few, sequence, "train", 4, epochs=1, batching=oi.Bucket([16, 64], window=3)),
            None,
        ),
        "mix": lambda: (oi.InputFn(oi.Mix([(few, 1), (few, 2)]), None, "train", 8), 30),
        "cache": lambda: (
            oi.InputFn(few, None, "train", 8, epochs=2, cache=True, remainder="pad", on_error="skip"),
            None,
        ),
        "stream": lambda: (oi.InputFn(oi.Stream(files), None, "eval", 4096), None),
    }[case]()
    host = context(1, 2, 2)
    if case != "stream":
        fn = fn.replace(start_step=5)
        assert steps_in_a_split(pipeline_of(fn)) < 15
    service = oi.Service(address, ordered=False)  # With one worker, it keeps the order all the same.
    served, local = (batches(each(host), limit) for each in (fn.replace(service=service), fn))
    np.testing.assert_equal(served, local)


@pytest.mark.grappler
def test_workers_that_lack_the_kernel_give_its_batches_and_cache_decoded_images(tmp_path, cluster):
    files, options = write_pictures(tmp_path / "a", 4), {"native": True, "cache": "decoded", "epochs": 2}
    local = oi.InputFn(files, "classification", "eval", 4, params={"output_size": 80}, **options)
    np.testing.assert_equal(batches(local.replace(service=oi.Service(cluster.address))()), batches(local()))


def test_only_training_out_of_order_rounds_its_pixels(tmp_path, address):
    params = {"output_size": 16, "mean": [0, 0, 0], "stddev": [1, 1, 1]}
    fn = oi.InputFn(write_pictures(tmp_path / "a", 6), "classification", "train", 4, params=params, epochs=1)
    local, served = batches(fn()), fn.replace(service=oi.Service(address, ordered=False))()
    np.testing.assert_equal(batches(fn.replace(service=oi.Service(address))()), local)
    assert served.element_spec == fn().element_spec
    assert len(served) == 2
    for (images, labels), (exact, expected) in zip(batches(served), local, strict=True):
        np.testing.assert_equal(labels, expected)
        np.testing.assert_equal(images, images.round())
        assert 0.4 < abs(images - exact).max() <= 0.5


def test_a_bad_record_is_named_from_the_worker(data, address):
    def parse(record):
        return tf.debugging.check_numerics(1 / tf.cast(to_number(record) - 9001, tf.float32), "a pole")

    with pytest.raises(tf.errors.OpError, match="part-001, record 1: the parser fails"):
        batches(oi.InputFn(data, parse, "eval", 100, start_step=90, service=oi.Service(address))())


def test_a_parser_that_calls_python_is_refused(data, address):
    fn = oi.InputFn(
        data, lambda r: tf.py_function(len, [r], tf.int32), "train", 4, service=oi.Service(address)
    )
    with pytest.raises(ValueError, match="calls Python"):
        fn()


def test_what_is_missing_is_named_within_the_timeout(data):
    def error_at(port):
        fn = oi.InputFn(data, None, "train", 4, service=oi.Service(f"127.0.0.1:{port}", timeout=1))
        start = time.monotonic()
        with pytest.raises(ValueError, match=f"127.0.0.1:{port}") as caught:
            fn()
        assert time.monotonic() - start < 3
        return str(caught.value)

    assert "No tf.data dispatcher answered" in error_at(servers.closed_port())
    dispatcher = in_process.start_dispatcher(0, None)
    port = port_of(dispatcher)
    assert "has no workers after 1 s" in error_at(port)
    worker = in_process.start_worker(f"127.0.0.1:{port}", "127.0.0.1", 0)
    assert "is no tf.data dispatcher" in error_at(port_of(worker))
    worker.stop()
    assert "no workers that answer" in error_at(port)


def test_a_port_in_use_or_a_damaged_journal_is_one_message(address, tmp_path, capsys):
    port = address.partition(":")[2]
    status, _, errors = run_here(capsys, "serve", "local", "--open_to_network", f"--port={port}")
    assert status == 1
    assert "can't be used: Address already in use" in errors
    (tmp_path / "file").touch()
    flags = "--open_to_network", "--port=0", f"--journal={tmp_path}/file"
    status, _, errors = run_here(capsys, "serve", "dispatcher", *flags)
    assert status == 1
    assert "Give --journal a new folder" in errors
