import json
import warnings

import pytest
import tensorflow as tf

import official_inputs as oi
from tests.processes import Process
from tests.support import write_numbered

CLUSTER = {"chief": ["a:1"], "worker": ["a:2", "b:1", "b:2"], "evaluator": ["c:1"]}


def tf_config(job, index, cluster=CLUSTER):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})}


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
    ("variables", "message"),
    [
        ({"RANK": 1}, "RANK is set, but WORLD_SIZE is not"),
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


@pytest.mark.parametrize(("rank", "context"), [(1, None), (2, tf.distribute.InputContext())])  # Keras's
def test_one_pipeline_inside_a_launcher_warns_once(launch, ten_records, rank, context):
    launch({"RANK": rank, "WORLD_SIZE": 5})
    fn = oi.InputFn(ten_records, None, "train", 5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fn(oi.cluster.input_context())
        assert not any("processes" in str(warning.message) for warning in caught)
        fn(context)
        fn(context)
    assert sum("one of 5 processes (torchrun)" in str(warning.message) for warning in caught) == 1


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
