"""Hugging Face's and PyTorch's data sets, with Albumentations and torchvision."""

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


def test_torchvision_inside_a_data_set(tmp_path):
    from torchvision import datasets
    from torchvision.transforms import v2

    for number in range(6):
        (tmp_path / str(number)).mkdir()
        picture(number).save(tmp_path / f"{number}/a.jpg")
    transform = v2.Compose([v2.RandomResizedCrop(16), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    source = oi.Indexable(datasets.ImageFolder(tmp_path, transform))
    assert_exact_and_fresh(oi.InputFn(source, lambda image, label: (label, image), "train", 6))
    images, _ = next(oi.Loader(oi.InputFn(source, None, "train", 6), to="torch"))
    assert (images.shape, images.dtype) == ((6, 3, 16, 16), torch.float32)
