"""Trains a small image classifier in PyTorch, on several processes. A restart continues the run.

    torchrun --nproc_per_node=2 experiments/torch_loop.py --train_data='data/train-*' \\
        --validation_data='data/validation-*' --num_classes=10 --model_dir=runs/torch
"""

import itertools
import os
import pathlib

import torch
from absl import app, flags
from torch import distributed, nn

import official_inputs as oi

TRAIN_DATA = flags.DEFINE_string("train_data", None, "The training records.", required=True)
VALIDATION_DATA = flags.DEFINE_string("validation_data", None, "The validation records.", required=True)
NUM_CLASSES = flags.DEFINE_integer("num_classes", None, "The number of classes.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The folder for the checkpoint.", required=True)
IMAGE_SIZE = flags.DEFINE_integer("image_size", 64, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The global batch size.")
EPOCHS = flags.DEFINE_integer("epochs", 10, "The number of epochs.")


class Classifier(nn.Sequential):
    def __init__(self) -> None:
        super().__init__()
        for channels in itertools.pairwise([3, 32, 64, 128]):
            self.extend([nn.Conv2d(*channels, 3, 2, 1), nn.ReLU()])
        self.extend([nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(128 * 16, NUM_CLASSES.value)])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return super().forward(images.permute(0, 3, 1, 2))  # No copy: this is PyTorch's channels_last.


def main(_: list[str]) -> None:
    device = f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu"
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    params = {"output_size": IMAGE_SIZE.value, "num_classes": NUM_CLASSES.value}
    train = oi.InputFn(TRAIN_DATA.value, "classification", "train", BATCH_SIZE.value, params=params)
    test = train.replace(source=VALIDATION_DATA.value, mode="eval")
    batches, test_batches = (oi.Loader(fn, to="torch", device=device) for fn in (train, test))

    torch.manual_seed(0)
    model = Classifier().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    parts = {"model": model, "optimizer": optimizer, "input": batches}
    first_epoch, checkpoint = 0, pathlib.Path(MODEL_DIR.value, "checkpoint.pt")
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location="cpu")
        first_epoch = saved["epoch"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])

    in_step = nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch + 1, EPOCHS.value + 1):
        for images, labels in itertools.islice(batches, train.steps_per_epoch):
            optimizer.zero_grad()
            nn.functional.cross_entropy(in_step(images), labels).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum((model(images).argmax(1) == labels).sum() for images, labels in test_batches)
        distributed.all_reduce(right)
        if distributed.get_rank() == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            print(f"Epoch {epoch}, step {state['input']['step']}: accuracy {right / test.num_examples:.3f}")
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            torch.save(state | {"epoch": epoch}, new := checkpoint.with_stem("new"))
            new.replace(checkpoint)
    distributed.destroy_process_group()


if __name__ == "__main__":
    app.run(main)
