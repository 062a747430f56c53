"""Has each converter write `train-*`, and the files beside it, into a folder."""

import pathlib

from compatibility.data import originals
from compatibility.observing import command


def _convert(kind: str, folder: pathlib.Path, *flags: str) -> None:
    command("convert", kind, f"--output={folder}/train", *flags)


def images(folder):
    _convert("images", folder, f"--input={originals.image_folders()}", "--num_shards=2")


def records(folder):
    whole = pathlib.Path("data/converted_images")
    _convert("images", whole, f"--input={originals.image_folders()}", "--overwrite")
    _convert("records", folder, f"--input={whole}/train-*", "--short_side=8")


def coco(folder):
    source = originals.annotated()
    _convert("coco", folder, f"--annotations={source}/coco.json", f"--images={source}/images")


def voc(folder):
    source = originals.annotated()
    _convert("voc", folder, f"--annotations={source}/voc", f"--images={source}/images")


def csv(folder):
    columns = ["--label=sold", "--categorical=city", "--scale=size"]
    _convert("csv", folder, f"--input={originals.tables()}/flats.csv", *columns)


def criteo(folder):
    _convert(
        "criteo", folder, f"--input={originals.tables()}/clicks.txt", "--min_count=1", "--rows_per_record=2"
    )


def text(folder):
    source = originals.sentences()
    _convert("text", folder, f"--input={source}/en.txt", f"--target={source}/de.txt", "--vocab_size=300")


def packed_text(folder):
    _convert("text", folder, f"--input={originals.sentences()}/en.txt", "--pack=24", "--vocab_size=300")


ALL = (images, records, coco, voc, csv, criteo, text, packed_text)
