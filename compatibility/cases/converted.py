"""The records and companion files that a release converted. Today's converters can add to them."""

import tensorflow as tf

import official_inputs as oi
from compatibility import converters
from compatibility.case import case
from compatibility.data import originals
from compatibility.observing import batches, command, contents, digest, facts, run
from compatibility.releases import runs_code_after


def _written(folder):
    """A digest of each file. The order of a record's keys is free, and the info is new since bf81cc3."""
    digests = {name: each for name, each in contents(folder).items() if not name.endswith("_info.json")}
    for path in folder.glob("*.tfrecord"):
        examples = map(tf.train.Example.FromString, tf.data.TFRecordDataset(str(path)).as_numpy_iterator())
        digests[path.name] = [digest(each.SerializeToString(deterministic=True)) for each in examples]
    return digests


def _seen(folder, convert, parser, *, rows_per_record=1, **params):
    source = oi.TFRecords(f"{folder}/train-*", rows_per_record=rows_per_record)
    convert(folder.with_name("anew"))
    return {
        "parsed": run(oi.InputFn(source, parser, "eval", 4, params=params)),
        "converted anew": _written(folder.with_name("anew")),
    }


def _further_split(folder, kind, *flags):
    """What the converter writes when it is given the stored companion of the training data."""
    command("convert", kind, f"--output={folder.with_name('further')}/test", *flags)
    return {"further split": _written(folder.with_name("further"))}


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


@case(files=converters.csv, may_grow=True)
def csv(folder):
    """Today's converter also writes the class list."""
    flags = [f"--input={originals.tables()}/more_flats.csv", f"--vocabulary={folder}/train_vocabulary.json"]
    seen = _seen(folder, converters.csv, "features", schema=f"{folder}/train_schema.json", label="sold")
    return seen | _further_split(folder, "csv", *flags)


@case(files=converters.criteo)
def criteo(folder):
    flags = [f"--input={originals.tables()}/more_clicks.txt", f"--vocabulary={folder}/train_vocabulary.json"]
    seen = _seen(folder, converters.criteo, "click_logs", rows_per_record=2)
    return seen | _further_split(folder, "criteo", *flags)


def _batches_of(files, parser, **params):
    """Without the fingerprint, since records that are written today have a stamp of version 2."""
    return batches(oi.InputFn(files, parser, "eval", 4, params=params)())


def _text_seen(folder, convert, parser, **params):
    convert(anew := folder.with_name("anew"))
    return {
        "stored": facts(oi.InputFn(f"{folder}/train-*", parser, "eval", 4, params=params)),
        "stored and new": _batches_of([f"{folder}/train-*", f"{anew}/train-*"], parser, **params),
    }


@case(files=converters.text)
def text(folder):
    model, sentences = f"{folder}/train.model", originals.sentences()
    flag = "--tokenizer" if runs_code_after("3cec985") else "--sentencepiece_model"
    further = [f"--input={sentences}/de.txt", f"--target={sentences}/en.txt", f"--output={folder}/test"]
    command("convert", "text", *further, f"{flag}={model}")
    params = {"sentencepiece_model_path": model}
    keys = {"src_lang": "inputs_pretokenized", "tgt_lang": "targets_pretokenized"}
    both = oi.TFRecords(f"{folder}/*.tfrecord", **{"split": "all"} if runs_code_after("bf81cc3") else {})
    return {
        "parsed": _text_seen(folder, converters.text, "translation", **params),
        "with a further split": _batches_of(both, "translation"),
        "tokenized": run(oi.InputFn(f"{folder}/train-*", "translation", "eval", 4, params=params | keys)),
    }


@case(files=converters.packed_text)
def packed_text(folder):
    """Today other examples share a row. So of rows that are packed anew, each example is compared."""
    seen = _text_seen(folder, converters.packed_text, "language_model", shift_inputs=True)
    both = [f"{folder}/train-*", f"{folder.with_name('anew')}/train-*"]
    rows = oi.InputFn(both, "language_model", "eval", 1, params={"shift_inputs": True})().as_numpy_iterator()
    examples = [
        [
            row[key][row["inputs_segmentation"] == n].tolist()
            for key in ("inputs", "targets", "inputs_position")
        ]
        for row in rows
        for n in range(1, row["inputs_segmentation"].max() + 1)
    ]
    return {"stored": seen["stored"], "stored and new": sorted(examples)}


@case(files=converters.classified_text, after="3cec985")
def classified_text(folder):
    flags = [f"--input={originals.json_lines()}/reviews.jsonl", "--tokenize=text", "--label=label"]
    stored = [f"--tokenizer={folder}/train_tokenizer.json", f"--classes={folder}/train_classes.txt"]
    seen = _seen(folder, converters.classified_text, "text_classification", max_seq_length=4)
    return seen | _further_split(folder, "jsonl", *flags, *stored)


@case(files=converters.token_ids, after="3cec985")
def token_ids(folder):
    """Today ids are stored as raw bytes. So of new records, what the parser gives is compared."""
    seen = _seen(folder, converters.token_ids, "language_model", with_mask=True)
    both = [f"{folder}/train-*", f"{folder.with_name('anew')}/train-*"]
    return {"parsed": seen["parsed"], "stored and new": _batches_of(both, "language_model", with_mask=True)}


@case(files=converters.jsonl, after="3cec985")
def jsonl(folder):
    more = f"{originals.json_lines()}/more_flats.jsonl"
    flags = [f"--input={more}", f"--vocabulary={folder}/train_vocabulary.json"]
    seen = _seen(folder, converters.jsonl, "features", schema=f"{folder}/train_schema.json", label="sold")
    return seen | _further_split(folder, "jsonl", *flags)


@case(files=converters.yolo, after="3cec985")
def yolo(folder):
    label_map = f"{folder}/train_label_map.pbtxt"
    return _seen(folder, converters.yolo, "detection", output_size=32, label_map=label_map)


@case(files=converters.segmentation, after="3cec985")
def segmentation(folder):
    return _seen(folder, converters.segmentation, "segmentation", output_size=24)
