"""`oi.Images`: the files at each step of training, and the pixels outside it.

The order of evaluation is left open, since bf81cc3's was not that of the list.
"""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import image_files
from compatibility.data.image_files import image_number
from compatibility.observing import digest, host, records_at, run


def _training(source, **options):
    def seeded(record, seed):
        return image_number(record), seed

    fn = oi.InputFn(source, seeded, "train", 8, seed=3, start_step=2, **options)
    return run(fn, host(1, 2)) | records_at(fn, 0, 10**6)


@case(after="3cec985")
def training():
    pets = oi.Images(image_files.pets())
    return {
        "folder": _training(pets),
        "list": _training(oi.Images(f"{image_files.visits()}/list.csv")),
        "num_examples": _training(pets, num_examples=17),
        "balanced": _training(pets.balanced("image/class/label")),
        "mix": _training(oi.Mix([(pets, 2), (pets.where(lambda record: image_number(record) % 3 == 0), 1)])),
    }


@case(after="3cec985")
def pixels():
    source = oi.Images(image_files.kinds())
    images, _ = next(iter(oi.InputFn(source, "classification", "eval", 10, params={"output_size": 16})()))
    names = source.column("image/filename")
    return {name.decode(): digest(image.tobytes()) for name, image in zip(names, images.numpy(), strict=True)}
