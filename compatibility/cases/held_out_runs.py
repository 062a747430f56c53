"""Programs that began a run on one side of a plain `holdout`, whose rule has changed since bf81cc3.

They resume with the same records at each step and the same held side, given the arguments that are named
when they are refused.
"""

import json
import re

import official_inputs as oi
from compatibility.case import case
from compatibility.data import image_files, numbered
from compatibility.data.image_files import image_number
from compatibility.data.numbered import to_number
from compatibility.keras_3 import keras_3_fit
from compatibility.training import garden_train, keras_fit


def _as_refusals_say(resume):
    """Calls `resume` as a user would, who adds each argument that a refusal names."""
    arguments = {}
    while True:
        try:
            return resume(**arguments)
        except ValueError as refusal:
            found = re.findall(r"\b(exact|group)=(True|False)\b", str(refusal))
            named = {name: value == "True" for name, value in found}
            if named.keys() <= arguments.keys():
                raise
            arguments |= named


def _resumed(source, parser, resume):
    def split_and_resume(**arguments):
        rest, held = source.holdout(0.25, **arguments)
        return {"steps": resume(rest), "held": sorted(int(parser(record)) for record in held)}

    return _as_refusals_say(split_and_resume)


def _records():
    return oi.TFRecords(numbered.small())


@case(files=lambda folder: keras_fit(_records().holdout(0.25)[0], folder, stop_after=4))
def tf_keras_on_records(folder):
    return _resumed(_records(), to_number, lambda rest: keras_fit(rest, folder))


@case(files=lambda folder: garden_train(numbered.small(), folder, 6, holdout=0.25))
def garden_trainer_on_records(folder):
    return _as_refusals_say(
        lambda **fields: garden_train(numbered.small(), folder, 9, holdout=0.25, **fields)
    )


def _pets():
    return oi.Images(image_files.pets())


def _begin_keras_3(folder):
    keras_3_fit(_pets().holdout(0.25)[0], folder, image_number, stop_after=4)


@case(files=_begin_keras_3, after="3cec985")
def keras_3_on_a_folder(folder):
    return _resumed(_pets(), image_number, lambda rest: keras_3_fit(rest, folder, image_number))


def _visits():
    return oi.Images(f"{image_files.visits()}/list.csv")


def _loader(source):
    return oi.Loader(oi.InputFn(source, image_number, "train", 4))


def _begin_loader(folder):
    loader = _loader(_visits().holdout(0.25)[0])
    for _ in range(5):
        next(loader)
    (folder / "state.json").write_text(json.dumps(loader.state_dict()))


@case(files=_begin_loader, after="3cec985")
def loader_on_a_list_of_patients(folder):
    def resume(rest):
        loader = _loader(rest)
        loader.load_state_dict(json.loads((folder / "state.json").read_text()))
        return [next(loader).tolist() for _ in range(12)]

    return _resumed(_visits(), image_number, resume)
