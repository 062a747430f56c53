"""`Loader` under Lightning's `Trainer`."""

import functools
import itertools
import json
import signal

import lightning
import pytest
from lightning.pytorch.callbacks import ModelCheckpoint

import official_inputs as oi
from tests.backends.lightning_job import BATCH, EPOCHS, RECORDS, Model, loaders, trainer
from tests.backends.test_jobs import outputs_of, python
from tests.docs.pages import ROOT, blocks_of
from tests.support import batches, to_number, write_numbered, write_pictures

# Lightning warns of the folders that hold checkpoints.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")
EVERY_RECORD = list(range(RECORDS))


@pytest.fixture
def data(tmp_path):
    return write_numbered(tmp_path / "data", [RECORDS])


class SaveEverywhere(lightning.Callback):
    """Saves from each hook that `ModelCheckpoint` saves from."""

    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, job, *_):
        if not job.sanity_checking:
            self.saved.append((self.folder / f"{len(self.saved)}.ckpt", job.global_step))
            job.save_checkpoint(self.saved[-1][0])

    on_train_batch_end = on_validation_end = on_train_epoch_end = save


def fitted(pair, checkpoint=None, callbacks=(), **options):
    job = trainer(callbacks=list(callbacks), enable_checkpointing=False, **options)
    job.fit(model := Model(), *pair, ckpt_path=checkpoint)
    return model


def records_by_epoch(steps):
    return [
        [number for _, numbers in of_epoch for number in numbers]
        for _, of_epoch in itertools.groupby(steps, lambda step: step[0])
    ]


@pytest.mark.parametrize("source", [str, oi.Stream])
def test_with_its_defaults_each_epoch_and_each_validation_has_every_example(data, source):
    model = fitted(loaders(source(data), epochs=1), max_epochs=EPOCHS)
    epochs = records_by_epoch(model.steps)
    assert list(map(sorted, epochs)) == [EVERY_RECORD] * EPOCHS
    assert epochs[0] != epochs[1] != epochs[2]
    assert (
        model.validations == [EVERY_RECORD[: 2 * BATCH]] + [EVERY_RECORD] * EPOCHS
    )  # Its sanity check first.


@pytest.mark.parametrize(
    ("epochs", "options"),
    [
        (1, {"max_epochs": 2}),
        (1, {"max_steps": 9, "val_check_interval": 4}),
        (1, {"max_epochs": 2, "limit_train_batches": 2}),
        (None, {"max_steps": 5, "val_check_interval": 2}),
        (None, {"max_epochs": 2, "limit_train_batches": 2}),
    ],
    ids=["epochs", "steps", "short epochs", "endless", "endless in epochs"],
)
def test_every_checkpoint_resumes_at_the_batch_that_was_due(data, tmp_path, epochs, options):
    saving, (train, test) = SaveEverywhere(tmp_path), loaders(data, epochs=epochs)
    whole = [numbers for _, numbers in fitted((train, test), callbacks=[saving], **options).steps]
    if epochs is None:
        assert whole == [
            each.tolist() for each in batches(oi.InputFn(data, to_number, "train", BATCH)(), len(whole))
        ]
    for path, step in saving.saved:
        model = fitted((loaders(data, epochs=epochs)[0], test), path, num_sanity_val_steps=0, **options)
        assert [numbers for _, numbers in model.steps] == whole[step:], path.name
        assert all(each == EVERY_RECORD for each in model.validations)


@pytest.mark.parametrize("size", [3, 20])
def test_every_checkpoint_resumes_at_another_batch_size(data, tmp_path, size):
    saving, (train, test) = SaveEverywhere(tmp_path), loaders(data, epochs=1)
    whole = fitted((train, test), callbacks=[saving], max_epochs=2).steps
    for path, step in saving.saved:
        other = oi.Loader(oi.InputFn(data, to_number, "train", size, epochs=1), to="torch")
        model = fitted((other, test), path, num_sanity_val_steps=0, max_epochs=2)
        found = [number for _, numbers in model.steps for number in numbers]
        assert found == [number for _, numbers in whole[step:] for number in numbers], path.name


def test_an_epoch_that_a_change_makes_longer_is_not_cut_short(data):
    train = oi.InputFn(data, to_number, "train", BATCH, epochs=1).changed_at(8, global_batch_size=3)
    model = fitted((oi.Loader(train, to="torch"), loaders(data)[1]), max_epochs=3, num_sanity_val_steps=0)
    assert list(map(sorted, records_by_epoch(model.steps))) == model.validations == [EVERY_RECORD] * 3


def test_a_loader_that_is_made_anew_for_each_epoch_gives_that_epoch(data):
    class Reloading(Model):
        def train_dataloader(self):
            return loaders(data, epochs=1)[0]

    options = {"max_epochs": 2, "limit_val_batches": 0, "enable_checkpointing": False}
    trainer(reload_dataloaders_every_n_epochs=1, **options).fit(reloading := Reloading())
    trainer(**options).fit(keeping := Reloading())
    assert reloading.steps == keeping.steps


@pytest.mark.parametrize("when", [{}, {"every_n_train_steps": 4}], ids=["after an epoch", "within one"])
def test_a_changed_input_is_refused_unless_it_is_allowed(data, tmp_path, when):
    saving = ModelCheckpoint(tmp_path / "run", **when)
    trainer(max_epochs=1, callbacks=[saving]).fit(Model(), *loaders(data, epochs=1))
    train, test = loaders(data, epochs=1, seed=1)
    with pytest.raises(ValueError, match="seed was 0, and is 1"):
        fitted((train, test), saving.best_model_path, max_epochs=2)
    train.load_state_dict = functools.partial(train.load_state_dict, allow_changed_input=True)
    model = fitted((train, test), saving.best_model_path, max_epochs=2)
    assert sorted(records_by_epoch(model.steps)[-1]) == EVERY_RECORD


def test_two_processes_killed_in_mid_epoch_end_with_an_unbroken_runs_weights(data, tmp_path):
    for status in (-signal.SIGKILL, 0):
        outputs_of(python("-m", "tests.backends.lightning_job", tmp_path), status=status)
    unbroken, broken = (
        [json.loads((tmp_path / f"{name}-{rank}.json").read_text()) for rank in range(2)]
        for name in ("unbroken", "broken")
    )
    for rank in range(2):
        assert broken[rank]["launched_as"] == rank
        assert broken[rank]["steps"] == unbroken[rank]["steps"][8:]  # An epoch has six.
        assert broken[rank]["weight"] == unbroken[0]["weight"] > 0

    def joined(shares):
        return [sorted(first + second) for first, second in zip(*shares, strict=True)]

    assert joined(records_by_epoch(each["steps"]) for each in unbroken) == [EVERY_RECORD] * EPOCHS
    assert joined(each["validations"][1:] for each in unbroken) == [EVERY_RECORD] * EPOCHS
    assert joined(each["validations"] for each in broken) == [EVERY_RECORD] * 2


def test_the_guides_program_trains_on_two_processes(tmp_path, monkeypatch):
    (program,) = blocks_of(ROOT / "docs/guides/train-with-lightning.md")
    monkeypatch.chdir(tmp_path)
    write_pictures("data/train-0", 640, classes=3)
    write_pictures("data/validation-0", 5, classes=3)
    (tmp_path / "program.py").write_text(program.code)
    outputs_of(python(tmp_path / "program.py"))
    assert [path.name for path in tmp_path.glob("run/epoch*")] == ["epoch=9-step=100.ckpt"]
