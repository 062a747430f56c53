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


def yolo(folder):
    _convert("yolo", folder, f"--input={originals.yolo()}/data.yaml", "--split=train")


def segmentation(folder):
    source = originals.streets()
    _convert("segmentation", folder, f"--images={source}/images", f"--masks={source}/masks")


def jsonl(folder):
    columns = ["--label=sold", "--categorical=city", "--scale=size"]
    _convert("jsonl", folder, f"--input={originals.json_lines()}/flats.jsonl", *columns)


def classified_text(folder):
    source = originals.json_lines()
    flags = ["--tokenize=text", "--label=label", f"--tokenizer={source}/vocab.txt"]
    _convert("jsonl", folder, f"--input={source}/reviews.jsonl", *flags)


def token_ids(folder):
    flags = ["--ids=ids", "--end_token=9", "--pack=8"]
    _convert("jsonl", folder, f"--input={originals.json_lines()}/ids.jsonl", *flags)


OF_EVERY_RELEASE = (images, records, coco, voc, csv, criteo, text, packed_text)
AFTER_3CEC985 = (yolo, segmentation, jsonl, classified_text, token_ids)
