"""Real jobs of two processes, and the examples."""

import itertools
import json
import os
import re
import socket
import subprocess
import sys

import h5py
import numpy as np
import pytest
from PIL import Image

import official_inputs as oi
from tests.backends.programs import RECORDS, STEPS, train_input
from tests.support import encode, image_record, write_numbered, write_records

PROGRAMS = ["-m", "tests.backends.programs"]


@pytest.fixture
def folder(tmp_path):
    write_numbered(tmp_path / "data", [RECORDS])
    return tmp_path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def python(*arguments, **env):
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | env, **options)


def outputs_of(*processes, status=0):
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    statuses = {process.returncode for process in processes}
    # The first to be killed may take the other down, before that has come to kill itself.
    assert statuses == {status} or (status and status in statuses), "\n".join(outputs)
    return outputs


def jax_job(program, folder, size=2, status=0, **env):
    address = f"127.0.0.1:{free_port()}"
    processes = [python(*PROGRAMS, program, folder, rank, size, address, **env) for rank in range(size)]
    outputs_of(*processes, status=status)


def torchrun(size, *arguments):
    place = [f"--nproc_per_node={size}", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    return outputs_of(python("-m", "torch.distributed.run", *place, *arguments))[0]


def results(folder):
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def check_run(folder, steps, states, to):
    """Each record came once an epoch, and one process continues the two's state with the same steps."""
    for epoch in (steps[: STEPS // 2], steps[STEPS // 2 :]):
        assert sorted(itertools.chain(*epoch)) == list(range(RECORDS))
    assert states[0] == states[1]
    loader = oi.Loader(train_input(folder), to=to)
    loader.load_state_dict(states[0])
    assert [sorted(next(loader).tolist()) for _ in steps[3:]] == list(map(sorted, steps[3:]))


def check_shares(folder, to):
    first, second = (each["local"] for each in results(folder))
    steps = [one + other for one, other in zip(first["steps"], second["steps"], strict=True)]
    check_run(folder, steps, [first["state"], second["state"]], to)


def test_two_jax_processes(folder):
    jax_job("jax_loader", folder)
    check_shares(folder, "jax")
    for parallel in ("data", "model"):
        first, second = (each[parallel] for each in results(folder))
        assert first["steps"] == second["steps"]
        check_run(folder, first["steps"], [first["state"], second["state"]], "jax")


def test_two_processes_under_torchrun(folder):
    torchrun(2, *PROGRAMS, "torch_loader", folder)
    check_shares(folder, "torch")


def test_keras_data_parallel_gets_each_step_whole_through_kills(folder):
    """Each run goes on from the last, whether its processes read all or their share, and on one process."""
    for reading, size, stop in [("own", 2, 6), ("own", 1, 10), ("all", 2, 14), ("own", 2, 99)]:
        settings = {"KERAS_BACKEND": "jax", "READING": reading, "STOP": str(stop)}
        jax_job("keras_data_parallel", folder, size, 0 if stop == 99 else -9, **settings)
    fn = train_input(folder)
    assert results(folder) == [[sum(row for _, row in fn.records_at(step)) for step in range(18)]] * 2


@pytest.mark.parametrize("size", [1, 2])
def test_keras_data_parallel_scores_each_record_once_with_a_short_last_step(folder, size):
    jax_job("keras_evaluation", folder, size, KERAS_BACKEND="jax")
    found, errors = json.loads((folder / "0.json").read_text()), np.arange(37) / 10
    assert found["padded"] == pytest.approx([errors.mean()] * 2)
    if size == 1:
        assert found["short"] == pytest.approx([np.mean(errors**2), errors.mean()])
        assert found["predictions"] == pytest.approx(errors)


@pytest.mark.parametrize("job", ["data_parallel", "torchrun"])
def test_a_notice_to_the_second_process_makes_both_save_one_step(folder, job, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch" if job == "torchrun" else "jax")
    if job == "torchrun":
        torchrun(2, *PROGRAMS, "keras_preempted", folder)
    else:
        jax_job("keras_preempted", folder)
    with h5py.File(folder / "backup/backup.weights.h5") as file:
        saved = file["official_inputs"].attrs["steps"]
    assert 3 <= saved < 30
    assert results(folder) == [saved, saved]


@pytest.mark.parametrize(
    "run",
    [
        lambda _, flags: outputs_of(python("experiments/jax_loop.py", *flags, JAX_NUM_CPU_DEVICES="2"))[0],
        lambda size, flags: torchrun(size, "experiments/torch_loop.py", *flags),
    ],
    ids=["jax", "torch"],
)
def test_the_examples_learn_and_resume(tmp_path, run):
    colours = np.eye(3, dtype=np.uint8) * 200
    images = (encode(Image.new("RGB", (8, 8), tuple(colours[n % 3]))) for n in range(30))
    data = write_records(tmp_path / "data", (image_record(image, n % 3) for n, image in enumerate(images)))
    flags = [f"--train_data={data}", f"--validation_data={data}", f"--model_dir={tmp_path}/run"]
    flags += ["--num_classes=3", "--image_size=8", "--batch_size=4"]
    assert "Epoch 1, step 8" in run(2, [*flags, "--epochs=1"])
    assert re.findall("Epoch.*", run(1, [*flags, "--epochs=2"])) == ["Epoch 2, step 16: accuracy 1.000"]
