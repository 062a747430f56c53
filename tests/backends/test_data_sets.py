"""Hugging Face's and PyTorch's data sets, with Albumentations."""

import os

import numpy as np
import torch

import official_inputs as oi
from tests.parsing.test_python import in_order
from tests.support import assert_same_bytes, picture, steps

os.environ |= {"NO_ALBUMENTATIONS_UPDATE": "1", "HF_HUB_OFFLINE": "1"}  # Both would ask their servers.


def assert_exact_and_fresh(fn):
    found = in_order(steps(fn, limit=4))
    assert_same_bytes(in_order(steps(fn.replace(start_step=1), 3, limit=3)), found[1:])
    assert found[0][0].tolist() == found[1][0].tolist() == list(range(6))
    assert not np.array_equal(found[0][1], found[1][1])


def test_hugging_face_with_albumentations():
    import albumentations
    import datasets

    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=list("abcdef")))
    data = datasets.Dataset.from_dict({"image": list(map(picture, range(6))), "label": range(6)}, features)
    transform = albumentations.Compose([albumentations.RandomCrop(16, 16), albumentations.GaussNoise(p=1)])

    def augment(example):
        return example["label"], transform(image=np.asarray(example["image"]))["image"]

    source = oi.Indexable(data)
    assert (source.column("label").tolist(), source.info.class_names[1]) == (list(range(6)), "b")
    assert_exact_and_fresh(oi.InputFn(source, oi.Parser(python=augment), "train", 6))
    inside = data.with_transform(
        lambda rows: {
            "x": [augment({"label": 0, "image": each})[1] for each in rows["image"]],
            "n": rows["label"],
        }
    )
    assert_exact_and_fresh(oi.InputFn(oi.Indexable(inside), lambda row: (row["n"], row["x"]), "train", 6))


def test_a_data_set_that_draws_from_pytorch():
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return index, torch.rand(3, 4, 4)

    fn = oi.InputFn(oi.Indexable(torch.utils.data.Subset(Noisy(), range(6))), None, "train", 6)
    assert_exact_and_fresh(fn)
    _, images = next(oi.Loader(fn, to="torch"))
    assert (images.shape, images.dtype) == ((6, 3, 4, 4), torch.float32)
