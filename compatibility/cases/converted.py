"""The records and companion files that a release converted. Today's converters write the same."""

import official_inputs as oi
from compatibility import converters
from compatibility.case import case
from compatibility.data import originals
from compatibility.observing import command, contents, run


def _seen(folder, convert, parser, *, rows_per_record=1, **params):
    source = oi.TFRecords(f"{folder}/train-*", rows_per_record=rows_per_record)
    convert(folder.with_name("anew"))
    return {
        "parsed": run(oi.InputFn(source, parser, "eval", 4, params=params)),
        "converted anew": contents(folder.with_name("anew")),
    }


def _further_split(folder, kind, *flags):
    """What the converter writes when it is given the stored companion of the training data."""
    command("convert", kind, f"--output={folder.with_name('further')}/test", *flags)
    return {"further split": contents(folder.with_name("further"))}


@case(files=converters.images)
def images(folder):
    flags = [
        f"--input={originals.image_folders()}",
        f"--classes={folder}/train_classes.txt",
        "--short_side=8",
    ]
    seen = _seen(folder, converters.images, "classification", output_size=16)
    return seen | _further_split(folder, "images", *flags)


@case(files=converters.records)
def records(folder):
    return _seen(folder, converters.records, "classification", output_size=8)


@case(files=converters.coco)
def coco(folder):
    return _seen(folder, converters.coco, "detection", output_size=32, include_mask=True)


@case(files=converters.voc)
def voc(folder):
    source, label_map = originals.annotated(), f"{folder}/train_label_map.pbtxt"
    flags = [f"--annotations={source}/voc", f"--images={source}/images", f"--label_map={label_map}"]
    seen = _seen(folder, converters.voc, "detection", output_size=32, label_map=label_map)
    return seen | _further_split(folder, "voc", *flags)


@case(files=converters.csv)
def csv(folder):
    flags = [f"--input={originals.tables()}/more_flats.csv", f"--vocabulary={folder}/train_vocabulary.json"]
    seen = _seen(folder, converters.csv, "features", schema=f"{folder}/train_schema.json", label="sold")
    return seen | _further_split(folder, "csv", *flags)


@case(files=converters.criteo)
def criteo(folder):
    flags = [f"--input={originals.tables()}/more_clicks.txt", f"--vocabulary={folder}/train_vocabulary.json"]
    seen = _seen(folder, converters.criteo, "click_logs", rows_per_record=2)
    return seen | _further_split(folder, "criteo", *flags)


@case(files=converters.text)
def text(folder):
    model = f"{folder}/train.model"
    flags = [f"--input={originals.sentences()}/de.txt", f"--sentencepiece_model={model}"]
    keys = {"src_lang": "inputs_pretokenized", "tgt_lang": "targets_pretokenized"}
    tokenizing = oi.InputFn(
        f"{folder}/train-*", "translation", "eval", 4, params={"sentencepiece_model_path": model, **keys}
    )
    seen = _seen(folder, converters.text, "translation", sentencepiece_model_path=model)
    return seen | _further_split(folder, "text", *flags) | {"tokenized": run(tokenizing)}


@case(files=converters.packed_text)
def packed_text(folder):
    return _seen(folder, converters.packed_text, "language_model", shift_inputs=True)
