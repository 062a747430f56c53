"""What each process of a job runs: `python -m tests.backends.programs NAME FOLDER [RANK SIZE ADDRESS]`."""

import itertools
import json
import os
import pathlib
import signal
import sys

import numpy as np

import official_inputs as oi

RECORDS, BATCH, STEPS = 40, 8, 10


def train_input(folder):
    from tests.support import to_number

    return oi.InputFn(folder / "data", to_number, "train", BATCH)


def steps_and_state(loader, as_list):
    """Two epochs, and the state in the middle of the first."""
    steps = [as_list(batch) for batch in itertools.islice(loader, 3)]
    state = loader.state_dict()
    return {
        "steps": steps + [as_list(batch) for batch in itertools.islice(loader, STEPS - 3)],
        "state": state,
    }


def join_jax(rank, size, address):
    import jax

    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, int(size), int(rank), coordinator_bind_address=address)
    return jax


def jax_loader(folder, *place):
    jax = join_jax(*place)
    from jax.experimental import multihost_utils

    def whole(batch):
        assert batch.shape == (BATCH,)
        return multihost_utils.process_allgather(batch, tiled=True).tolist()

    mesh, fn = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ["across", "within"]), train_input(folder)
    found = {"local": steps_and_state(oi.Loader(fn), np.ndarray.tolist)}
    for name, axes in {"data": ("across", "within"), "model": "within"}.items():
        sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(axes))
        found[name] = steps_and_state(oi.Loader(fn, to="jax", sharding=sharding), whole)
    (folder / f"{jax.process_index()}.json").write_text(json.dumps(found))


def torch_loader(folder):
    from torch import distributed

    distributed.init_process_group("gloo")
    del os.environ["RANK"]  # So that only torch.distributed can tell.
    found = steps_and_state(oi.Loader(train_input(folder), to="torch"), lambda batch: batch.tolist())
    (folder / f"{distributed.get_rank()}.json").write_text(json.dumps({"local": found}))
    distributed.destroy_process_group()


def keras_data_parallel(folder, *place):
    """Goes on from any backup. With READING=own, each process reads only its share."""
    jax = join_jax(*place)
    import keras

    from tests.backends.test_keras import EPOCHS, STEPS, After, number_and_zero, recorder, sums_of

    keras.utils.set_random_seed(0)  # Each process has to make the same weights.
    keras.distribution.set_distribution(keras.distribution.DataParallel())
    fn, model = train_input(folder).replace(parser=number_and_zero), recorder()
    stop = After(int(os.environ["STOP"]), lambda _: os.kill(os.getpid(), signal.SIGKILL))
    model.fit(
        fn(oi.cluster.input_context()) if os.environ["READING"] == "own" else fn(),
        steps_per_epoch=STEPS,
        epochs=EPOCHS,
        callbacks=[oi.BackupAndResume(fn, folder / "backup", save_freq=4), stop],
        shuffle=False,
        verbose=0,
    )
    (folder / f"{jax.process_index()}.json").write_text(json.dumps(sums_of(model)))


if __name__ == "__main__":
    globals()[sys.argv[1]](pathlib.Path(sys.argv[2]), *sys.argv[3:])
