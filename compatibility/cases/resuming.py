"""Runs that a release began. Today's code continues them in silence, and notices if the input has changed."""

import json
import pathlib
import shutil
import tempfile

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.keras_3 import keras_3_fit
from compatibility.observing import user_warnings
from compatibility.training import garden_train, keras_fit


def _continued(folder, train):
    """`train(folder, seed)` continues the run. A complaint of another seed shows that the file was read."""
    copy, refusals = shutil.copytree(folder, folder.with_name("copy")), []
    with user_warnings() as unchanged:
        steps = train(folder, 0)
    with user_warnings() as changed:
        try:
            train(copy, 1)
        except ValueError as refusal:  # The first two releases only warned.
            refusals.append(str(refusal))
    noticed = any("seed" in each for each in changed + refusals)
    return {"steps": steps, "warnings": unchanged, "notices a change": noticed}


def _begin_fit(folder):
    # The fingerprint file alone remembers this start step.
    keras_fit(numbered.small(), folder, stop_after=7, start_step=100)


@case(files=_begin_fit)
def keras_backup(folder):
    return _continued(folder, lambda backup, seed: keras_fit(numbered.small(), backup, seed=seed))


def _fit_in_buckets(folder, seed=0, stop_after=None):
    options = {"params": {"max_seq_length": 8}, "batching": oi.Bucket([4, 8], window=4), "seed": seed}
    return keras_fit(examples.pairs(), folder, "translation", stop_after=stop_after, **options)


@case(files=lambda folder: _fit_in_buckets(folder, stop_after=4))
def keras_backup_with_buckets(folder):
    return _continued(folder, _fit_in_buckets)


@case(may_grow=True)
def fingerprint_file():
    with tempfile.TemporaryDirectory() as folder:
        _begin_fit(folder)
        return json.loads(pathlib.Path(folder, "input_fingerprint.json").read_text())


@case(files=lambda folder: garden_train(numbered.small(), folder, 6))
def model_dir(folder):
    return _continued(folder, lambda model_dir, seed: garden_train(numbered.small(), model_dir, 9, seed=seed))


@case(
    files=lambda folder: keras_3_fit(numbered.small(), folder, stop_after=7, start_step=100), after="3cec985"
)
def keras_3_backup(folder):
    return _continued(folder, lambda backup, seed: keras_3_fit(numbered.small(), backup, seed=seed))


def _loader(seed):
    bucket = oi.Bucket([4, 8, 16], window=4)
    return oi.Loader(oi.InputFn(examples.pairs(), "translation", "train", 4, batching=bucket, seed=seed))


def _save_loader(folder):
    loader = _loader(0)
    for _ in range(5):
        next(loader)
    (folder / "state.json").write_text(json.dumps(loader.state_dict()))


def _continue_loader(folder, seed):
    loader = _loader(seed)
    loader.load_state_dict(json.loads((folder / "state.json").read_text()))
    return [next(loader)["inputs"].tolist() for _ in range(4)]


@case(files=_save_loader, after="3cec985")
def loader_state(folder):
    return _continued(folder, _continue_loader)
