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


def keras_evaluation(folder, *place):
    """Scores 37 records in steps of 8, with two devices in each process."""
    jax = join_jax(*place)
    import keras
    import pytest

    from tests.frameworks.either_keras import identity, pair, run

    test = oi.InputFn(folder / "data", pair, "eval", BATCH, num_examples=37)
    padded, context = test.replace(remainder="pad"), oi.cluster.input_context()
    share = padded(context)  # Before the distribution is set.
    if jax.process_count() > 1:
        with pytest.raises(ValueError, match="each of them would train on the same batches"):
            test.replace(mode="train")()
    keras.distribution.set_distribution(keras.distribution.DataParallel())

    def scores(dataset, **metrics):
        return identity(keras, **metrics).evaluate(dataset, verbose=0, return_dict=True)

    found = {"padded": [scores(each, weighted_metrics=["mae"])["mae"] for each in (share, padded())]}
    with pytest.raises(ValueError, match="global_batch_size=7 can't be split"):
        scores(padded.replace(global_batch_size=7)())
    if jax.process_count() > 1:
        with pytest.raises(ValueError, match="The last step has 5 rows.*remainder='pad'"):
            scores(test(context))
    else:
        model = identity(keras, keras.optimizers.SGD(0.0), metrics=["mae"])
        history = run(keras, model, test.replace(mode="train"), validation_data=test()).history
        found["short"] = [history["val_loss"][-1], history["val_mae"][-1]]
        found["predictions"] = model.predict(test(), verbose=0).ravel().tolist()
        with pytest.raises(ValueError, match="divi"):  # Others' data is left to Keras.
            model.evaluate(np.ones([3, 1]), np.ones([3, 1]))
    (folder / f"{jax.process_index()}.json").write_text(json.dumps(found))


def keras_preempted(folder, *place):
    """Only the second process gets a notice. Each writes the steps that it had when the signal came."""
    if place:
        rank = join_jax(*place).process_index()
    else:
        from torch import distributed

        distributed.init_process_group("gloo")
        rank = distributed.get_rank()
    import keras

    from tests.backends.test_keras import After, number_and_zero, recorder, sums_of

    if place:
        keras.distribution.set_distribution(keras.distribution.DataParallel())
    keras.utils.set_random_seed(0)
    fn, model = train_input(folder).replace(parser=number_and_zero), recorder()

    def leave(*_):
        (folder / f"{rank}.json").write_text(json.dumps(len(sums_of(model))))
        sys.exit()

    signal.signal(signal.SIGTERM, leave)
    notice = After(3, lambda _: rank == 1 and os.kill(os.getpid(), signal.SIGTERM))
    backup = oi.BackupAndResume(fn, folder / "backup", save_freq=False, save_before_preemption=True)
    model.fit(
        fn(oi.cluster.input_context()),
        steps_per_epoch=30,
        callbacks=[backup, notice],
        shuffle=False,
        verbose=0,
    )


if __name__ == "__main__":
    globals()[sys.argv[1]](pathlib.Path(sys.argv[2]), *sys.argv[3:])
