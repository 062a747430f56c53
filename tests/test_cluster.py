import json
import os
import subprocess
import sys
import types

import pytest
import tensorflow as tf

import official_inputs as oi
from tests.processes import Process
from tests.support import write_numbered

CLUSTER = {"chief": ["a:1"], "worker": ["a:2", "b:1", "b:2"], "evaluator": ["c:1"]}


def tf_config(job, index, cluster=CLUSTER):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


def slurm(rank, size, *, pmi=False):
    variables = {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": size, "SLURM_LOCALID": 0}
    return variables | ({"PMI_RANK": rank, "PMI_SIZE": size} if pmi else {})


def mpirun(rank, size):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size}


def ranked(rank, size):
    return {"RANK": rank, "WORLD_SIZE": size}


def torchrun(rank, size):
    return ranked(rank, size) | {"LOCAL_RANK": rank % 8, "TORCHELASTIC_RUN_ID": "none"}


def place():
    context = oi.cluster.input_context()
    return context.input_pipeline_id, context.num_input_pipelines


@pytest.fixture
def launch(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "rank", "size", "primary", "locally"),
    [
        ({}, 0, 1, True, True),
        ({"HOROVOD_RANK": 4, "HOROVOD_SIZE": 8, "HOROVOD_LOCAL_RANK": 0}, 4, 8, False, True),
        (
            {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_LOCAL_RANK": 1},
            1,
            2,
            False,
            False,
        ),
        ({"PMI_RANK": 0, "PMI_SIZE": 3, "MPI_LOCALRANKID": 0}, 0, 3, True, True),
        (
            {"RANK": 2, "WORLD_SIZE": 4, "LOCAL_RANK": 0, "SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2},
            2,
            4,
            False,
            True,
        ),
        ({"RANK_ID": 3, "RANK_SIZE": 8, "DEVICE_ID": 3}, 3, 8, False, False),
        ({"SLURM_PROCID": 5, "SLURM_STEP_NUM_TASKS": 6, "SLURM_LOCALID": 2}, 5, 6, False, False),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 6, "SLURM_LOCALID": 0}, 0, 1, True, True),
        (slurm(0, 4) | {"SLURM_PTY_PORT": 4000}, 0, 1, True, True),
        (slurm(0, 4, pmi=True) | {"SLURM_PTY_PORT": 4000}, 0, 1, True, True),
        (
            slurm(0, 4, pmi=True) | {"SLURM_PTY_PORT": 4000} | ranked(0, 2) | {"LOCAL_RANK": 0},
            0,
            2,
            True,
            True,
        ),
        ({"WORLD_SIZE": 2, "NODE_RANK": 0, "LOCAL_RANK": 1}, 1, 2, False, False),
        ({"WORLD_SIZE": 8, "NODE_RANK": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 4}, 4, 8, False, True),
        (tf_config("chief", 0), 0, 4, True, True),
        (tf_config("worker", 0), 1, 4, False, False),
        (tf_config("worker", 1), 2, 4, False, True),
        (tf_config("worker", 0, {"worker": ["a:1", "b:1"]}), 0, 2, True, True),
        (tf_config("evaluator", 0), 0, 1, False, False),
        ({"TF_CONFIG": "{}", "RANK": ""}, 0, 1, True, True),
    ],
)
def test_launchers(launch, variables, rank, size, primary, locally):
    launch(variables)
    context = oi.cluster.input_context()
    assert (context.input_pipeline_id, context.num_input_pipelines, context.num_replicas_in_sync) == (
        rank,
        size,
        size,
    )
    assert (oi.cluster.is_primary(), oi.cluster.is_primary("local")) == (primary, locally)


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        (slurm(1, 2, pmi=True), torchrun(13, 16), (13, 16)),
        (slurm(1, 2, pmi=True), ranked(13, 16), (13, 16)),
        (slurm(1, 2, pmi=True), {"RANK_ID": 13, "RANK_SIZE": 16}, (13, 16)),
        (slurm(1, 2, pmi=True), mpirun(13, 16), (13, 16)),
        (slurm(4, 5, pmi=True), tf_config("worker", 2), (3, 4)),  # The fifth task is the evaluator.
        (mpirun(1, 2), ranked(13, 16), (13, 16)),
        (mpirun(3, 4), torchrun(1, 2), (1, 2)),  # Four jobs, such as a sweep's.
        (slurm(3, 4, pmi=True), torchrun(0, 1), (0, 1)),
        (mpirun(1, 2), {"HOROVOD_RANK": 0, "HOROVOD_SIZE": 2}, (0, 2)),
        # A cloud, an image or a job's script has set these for a whole machine.
        (ranked(0, 2), mpirun(13, 16), (13, 16)),
        (ranked(0, 2), mpirun(1, 2), (1, 2)),
        (tf_config("worker", 0), mpirun(13, 16), (13, 16)),
        (ranked(0, 1), slurm(1, 2, pmi=True), (1, 2)),
        ({"WORLD_SIZE": 2}, slurm(1, 2, pmi=True), (1, 2)),
    ],
)
def test_the_innermost_launcher_wins(launch, outer, inner, expected):
    launch(outer | inner)
    assert place() == expected


def test_horovod_is_asked_since_its_variables_go_stale(launch, monkeypatch):
    hvd = types.SimpleNamespace(is_initialized=lambda: False, rank=lambda: 0, size=lambda: 1, local_rank=int)
    monkeypatch.setitem(sys.modules, "horovod.tensorflow", hvd)
    launch(torchrun(1, 2))
    hvd.is_initialized = lambda: True
    assert place() == (1, 2)  # Horovod knows nothing of this job.
    monkeypatch.delenv("TORCHELASTIC_RUN_ID")
    launch({"HOROVOD_RANK": 3, "HOROVOD_SIZE": 4, "HOROVOD_LOCAL_RANK": 1, "HOROVOD_ELASTIC": 1})
    assert (place(), oi.cluster.is_primary()) == ((0, 1), True)
    hvd.rank, hvd.size = lambda: 2, lambda: 6
    assert (place(), oi.cluster.is_primary(), oi.cluster.is_primary("local")) == ((2, 6), False, True)
    hvd.is_initialized = lambda: False
    assert place() == (3, 4)


def test_parameter_servers_are_not_refused(launch, monkeypatch):
    launch(tf_config("chief", 0))
    with monkeypatch.context() as patch:  # A real one needs servers, which can't be stopped.
        strategy = object.__new__(tf.distribute.ParameterServerStrategy)
        patch.setattr(tf.distribute, "get_strategy", lambda: strategy)
        oi.cluster.refuse_unsharded(tf.distribute.InputContext())
    with pytest.raises(ValueError, match=r"one of 4 processes \(TF_CONFIG\)"):
        oi.cluster.refuse_unsharded(tf.distribute.InputContext())


@pytest.mark.parametrize(("has_terminal", "expected"), [(True, (0, 1)), (False, (0, 4))])
def test_an_srun_from_a_slurm_shell_has_its_own_tasks(launch, has_terminal, expected):
    outside, inside = os.openpty()
    start = (
        f"exec <{os.ttyname(inside)}; " if has_terminal else ""
    )  # A session takes the first that it opens.
    command = ["sh", "-c", f"{start}echo; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as task:
        task.stdout.readline()
        launch(slurm(0, 4) | {"SLURM_PTY_PORT": 4000, "SLURM_TASK_PID": task.pid})
        found = place()
        task.kill()
    os.close(outside)
    os.close(inside)
    assert found == expected


def test_a_share_from_the_environment_is_logged_once(launch, caplog):
    launch(slurm(6, 7))
    assert place() == place()
    assert caplog.text.count("Slurm, this is rank 6 of 7") == 1


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 1}, "RANK is set, but WORLD_SIZE is not"),
        ({"WORLD_SIZE": 8, "NODE_RANK": 1, "LOCAL_RANK": 0}, "Lightning's launcher.*train_dataloader"),
        ({"HOROVOD_SIZE": 4}, "HOROVOD_SIZE is set, but HOROVOD_RANK is not"),
        ({"SLURM_PROCID": 2}, "SLURM_STEP_NUM_TASKS is not"),
        ({"PMI_RANK": 4, "PMI_SIZE": 4}, "PMI_RANK=4 is not below PMI_SIZE=4"),
        ({"RANK": -1, "WORLD_SIZE": 2}, "RANK='-1' must be a whole number"),
        ({"RANK": 1, "WORLD_SIZE": 2, "LOCAL_RANK": 2}, "LOCAL_RANK=2 is not below WORLD_SIZE=2"),
        ({"PMI_RANK": 1, "PMI_SIZE": 2}, "no local rank.*MPI_LOCALRANKID"),
        ({"TF_CONFIG": "{'cluster': 1}"}, "must be JSON"),
        (tf_config("worker", 3), "worker 3, which its cluster doesn't list"),
    ],
)
def test_impossible_variables_are_named(launch, variables, message):
    launch(variables)
    with pytest.raises(ValueError, match=message):
        oi.cluster.is_primary("local")


def test_training_as_the_only_pipeline_of_several_processes_is_refused(launch, ten_records):
    launch({"RANK": 1, "WORLD_SIZE": 5})
    fn = oi.InputFn(ten_records, None, "train", 5)
    ways_out = (
        r"one of 5 processes \(torchrun\).*oi.cluster.input_context\(\).*tf.distribute.InputContext\(\)"
    )
    with pytest.raises(ValueError, match=ways_out):
        fn()
    with pytest.raises(ValueError, match=ways_out):  # As Keras calls it under Horovod.
        tf.distribute.get_strategy().distribute_datasets_from_function(fn)
    datasets = fn(oi.cluster.input_context()), fn(tf.distribute.InputContext()), fn.replace(mode="eval")()
    assert [len(next(iter(dataset))) for dataset in datasets] == [1, 5, 5]


PROCESS = """
import json, sys
import official_inputs as oi
fn = oi.InputFn(sys.argv[1], None, "train", 8, epochs=1)
numbers = [int(record) for batch in fn(oi.cluster.input_context()) for record in batch.numpy()]
print(json.dumps([oi.cluster.is_primary(), numbers]))
"""


def test_four_processes_see_each_record_once(tmp_path):
    data = write_numbered(tmp_path, [50, 53])
    environments = [{"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "4"} for rank in range(4)]
    processes = [Process("-c", PROCESS, data, env=env, grappler=False) for env in environments]
    primary, numbers = zip(*(json.loads(process.output()) for process in processes), strict=True)
    assert primary == (True, False, False, False)
    assert sorted(number for part in numbers for number in part) == list(range(103))
