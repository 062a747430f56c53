"""A model for Lightning that notes what it is given, and a job on two processes of Lightning's own launcher.

`python -m tests.backends.lightning_job FOLDER` trains once to the end, and once more until it is killed.
Started again, it continues the second run.
"""

import json
import os
import pathlib
import signal
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import official_inputs as oi
from tests.support import to_number

RECORDS, BATCH, EPOCHS, KILLED_AT = 42, 8, 3, 9


class Model(lightning.LightningModule):
    """Its weight depends on each batch, and on their order."""

    def __init__(self, killed_at=None):
        super().__init__()
        self.weight, self.killed_at = torch.nn.Parameter(torch.zeros(())), killed_at
        self.steps, self.validations = [], []

    def training_step(self, numbers):
        if self.global_step == self.killed_at:
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        self.steps.append([self.current_epoch, numbers.tolist()])
        return (self.weight - numbers).square().mean()

    def on_validation_start(self):
        self.validations.append([])

    def validation_step(self, numbers):
        self.validations[-1] += numbers.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.5)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", **quiet, **options)


def loaders(data, **options):
    train = oi.InputFn(data, to_number, "train", BATCH, **options)
    return oi.Loader(train, to="torch"), oi.Loader(train.replace(mode="eval"), to="torch")


def fit(folder, name, model, checkpoint=None):
    saving = ModelCheckpoint(folder / name, "{step}", every_n_train_steps=4)
    job = trainer(devices=2, strategy="ddp", max_epochs=EPOCHS, callbacks=[saving])
    job.fit(model, *loaders(folder / "data", epochs=1), ckpt_path=checkpoint)
    found = {"weight": model.weight.item(), "steps": model.steps, "validations": model.validations}
    (folder / f"{name}-{job.global_rank}.json").write_text(json.dumps(found | {"launched_as": LAUNCHED_AS}))


if __name__ == "__main__":
    # Only the launcher's variables can tell so far, and the first process has none yet.
    LAUNCHED_AS = oi.cluster.input_context().input_pipeline_id
    folder = pathlib.Path(sys.argv[1])
    if checkpoint := next(folder.glob("broken/*.ckpt"), None):
        fit(folder, "broken", Model(), checkpoint)
    else:
        fit(folder, "unbroken", Model())
        fit(folder, "broken", Model(KILLED_AT))
