import pytest
import tensorflow as tf
from official.core import config_definitions

import official_inputs as oi
from official_inputs.garden import tasks
from official_inputs.input_fn import pipeline_of
from official_inputs.order.steps import Host
from official_inputs.service import servers
from official_inputs.service.splits import Splits, steps_in_a_split
from tests.cli.support import run_here
from tests.support import write_records

# No test here connects to it.
ADDRESS = "localhost:5050"
SERVICE = oi.Service(ADDRESS)
FIELDS = {"enable_tf_data_service": True, "tf_data_service_address": f"grpc://{ADDRESS}"}
ROUND_ROBIN = FIELDS | {"enable_round_robin_tf_data_service": True, "tf_data_service_job_name": "a"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"address": "localhost"}, "must be a dispatcher's HOST:PORT"),
        ({"address": "http://localhost:5050"}, "must be a dispatcher's HOST:PORT"),
        ({"address": "localhost:65536"}, "must be a dispatcher's HOST:PORT"),
        ({"job_name": ""}, "job_name='' must be a string"),
        ({"ordered": 1}, "ordered=1 must be"),
        ({"ordered": True, "job_name": "a"}, "no job to share"),
        ({"timeout": 0}, "timeout=0 must be a number above 0"),
    ],
)
def test_bad_options(arguments, message):
    with pytest.raises(ValueError, match=message):
        oi.Service(**{"address": ADDRESS} | arguments)


def test_what_cannot_work_is_refused_up_front(ten_records):
    fn = oi.InputFn(ten_records, None, "train", 4, service=SERVICE)
    for changes, message in [
        ({"service": ADDRESS}, "must be an oi.Service"),
        ({"source": oi.Stream(ten_records)}, "a Stream has none"),
    ]:
        with pytest.raises(ValueError, match=message):
            fn.replace(**changes)
    for unordered in {"ordered": False}, {"job_name": "a"}:
        with pytest.raises(ValueError, match="a step has no fixed records"):
            fn.replace(service=oi.Service(ADDRESS, **unordered)).records_at(0)
    assert fn.records_at(1) == fn.replace(service=None).records_at(1)


@pytest.mark.parametrize(
    ("count", "size", "options", "steps"),
    [
        (100, 10, {}, 8),  # The fewest.
        (4000, 10, {}, 125),  # An eighth of an epoch.
        (4000, 10, {"block_bytes": 1}, 125),
        (20_000, 10, {"block_bytes": 1}, 256),  # 1,024 records that are read singly.
        (4000, 10, {"window": 10}, 130),  # Whole windows.
        (100, 10, {"window": 10}, 40),
    ],
)
def test_a_splits_length(tmp_path, count, size, options, steps):
    path = write_records(tmp_path / "data", [b"x" * size] * count)
    source = oi.TFRecords(path, block_bytes=options.get("block_bytes"))
    bucket = oi.Bucket([8], window=options["window"]) if "window" in options else None
    assert steps_in_a_split(pipeline_of(oi.InputFn(source, None, "train", 4, batching=bucket))) == steps


@pytest.mark.parametrize(
    ("row_bytes", "window", "length", "least_lead"),
    [
        (100, None, 250, 256),  # As in any order.
        (2**20, None, 64, 128),  # 128 MiB.
        (2**30, None, 2, 0),  # One step.
        (2**20, 10, 60, 128),  # Whole windows.
    ],
)
def test_in_order_large_batches_come_in_shorter_splits(tmp_path, row_bytes, window, length, least_lead):
    path, bucket = (
        write_records(tmp_path / "data", [b"x" * 10] * 4000),
        window and oi.Bucket([8], window=window),
    )
    pipeline = pipeline_of(oi.InputFn(path, None, "train", 4, batching=bucket))
    splits = Splits.of(pipeline, Host(0, 1, 2), tf.TensorSpec([2, row_bytes], tf.uint8))
    assert (splits.length, splits.lead, splits.least_lead) == (length, max(2 * length, 16), least_lead)


def service_for(files, fields):
    config = config_definitions.DataConfig(input_path=files, global_batch_size=4, is_training=True)
    config.override(fields, is_strict=False)
    return pipeline_of(tasks.input_fn(config, None, remainder="partial")).settings.service


def test_model_gardens_fields(ten_records):
    assert service_for(ten_records, FIELDS) == oi.Service(ADDRESS)
    for changes in {}, {"tf_data_service_job_name": None}, {"is_training": False}:
        assert service_for(ten_records, ROUND_ROBIN | changes) == oi.Service(ADDRESS, ordered=True)
    assert not service_for(ten_records, FIELDS | {"tf_data_service_job_name": "a"}).ordered
    assert not service_for(ten_records, FIELDS | {"ordered_tf_data_service": False}).ordered
    assert service_for(ten_records, FIELDS | {"enable_tf_data_service": False}) is None
    for fields, message in [
        (FIELDS | {"tf_data_service_address": "nowhere"}, "tf_data_service_address='nowhere' must be"),
        (FIELDS | {"enable_shared_tf_data_service_between_parallel_trainers": True}, "skip examples"),
        (ROUND_ROBIN | {"enable_tf_data_service": False}, "it goes with enable_tf_data_service"),
        (ROUND_ROBIN | {"ordered_tf_data_service": False}, "it keeps the order"),
        (ROUND_ROBIN | {"sharding": False}, "no steps in common"),
    ]:
        with pytest.raises(ValueError, match=message):
            service_for(ten_records, fields)


def test_batching_on_the_trainer_is_refused(ten_records):
    config = config_definitions.DataConfig(
        input_path=ten_records, global_batch_size=4, is_training=True, **FIELDS
    )
    with pytest.raises(ValueError, match=r"enable_tf_data_service=True .* transform_and_batch_fn"):
        oi.garden.InputReader(config, transform_and_batch_fn=lambda examples, _: examples.batch(4)).read()


@pytest.mark.parametrize("server", ["dispatcher", "worker", "local"])
def test_help_says_that_servers_are_open(capsys, server):
    status, output, _ = run_here(capsys, "serve", server, "--help")
    assert status == 0
    assert "no authentication" in output


@pytest.mark.parametrize("command", [["dispatcher"], ["worker", f"--dispatcher={ADDRESS}"], ["local"]])
def test_no_server_starts_without_consent(capsys, monkeypatch, command):
    for start in "start_dispatcher", "start_worker":
        monkeypatch.setattr(servers, start, lambda *_, **__: pytest.fail("A server was started."))
    status, output, errors = run_here(capsys, "serve", *command)
    assert (status > 0, output) == (True, "")
    for words in "every network interface", "run code and read files as you", "add --open_to_network":
        assert words in errors


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--dispatcher is required"),
        (["--dispatcher=5050"], "--dispatcher='5050' must be"),
        ([f"--dispatcher={ADDRESS}", "--host=name:1"], "must be without a port"),
    ],
)
def test_a_workers_flags_are_checked(capsys, flags, message):
    status, _, errors = run_here(capsys, "serve", "worker", *flags)
    assert status
    assert message in errors
