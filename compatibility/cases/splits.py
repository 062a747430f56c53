"""The records on each side of a split, and the steps of training on that side."""

import os

import official_inputs as oi
from compatibility.case import case
from compatibility.data import image_files, numbered
from compatibility.observing import exact_split, facts, records_at
from compatibility.releases import runs_code_after


def _side(source):
    fn = oi.InputFn(source, None, "train", len(source))
    members = sorted(f"{os.path.basename(path)}:{number}" for path, number in fn.records_at(0))
    return {"members": " ".join(members), **facts(fn), **records_at(fn, 0, 1000)}


def _splits(source, label):
    ways = {
        "plain": exact_split(),
        "group": {"group": "patient"},
        "stratify": {"stratify": label} | ({"group": False} if runs_code_after("bf81cc3") else {}),
        "both": {"group": "patient", "stratify": label},
    }
    seen = {}
    for name, way in ways.items():
        rest, held = source.holdout(0.3, seed=1, **way)
        folds = [side for fold in source.folds(3, **way) for side in fold]
        seen[name] = list(map(_side, [rest, held, *rest.holdout(0.5, **way), *folds]))
    return seen


@case(after="3cec985")
def records():
    return _splits(oi.TFRecords(numbered.patients()), "label")


@case(after="3cec985")
def images():
    return _splits(oi.Images(f"{image_files.visits()}/list.csv"), "image/class/label")


@case(after="3cec985")
def balanced():
    source = oi.TFRecords(numbered.patients())
    fns = (oi.InputFn(source.balanced("label", power=power), None, "train", 16) for power in (0, 0.5))
    return [facts(fn) | records_at(fn, 0, 5, 10**6) for fn in fns]
