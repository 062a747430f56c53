"""Runs a trained model on new data, and with labels, shows its mistakes.

Usage: official-inputs predict INPUT --model_dir=FOLDER --output=FILE [--sheet=FILE.png]
       official-inputs predict --validation --model_dir=FOLDER --output=FILE

INPUT is records, or data as `convert` takes it: photos, any format that holds images, a CSV file of
click logs, or a text file. Classification and clicks give CSV, detection gives COCO's
result JSON, segmentation a folder of masks, and translation lines of text.

---

It prepares each example as validation did. The model runs on one device, in float32. If the run kept a moving
average of the weights, that is used.

**Input and output.** Every task takes records, with or without labels: files, a pattern or a folder.

| Task | Other input | `--output` |
| --- | --- | --- |
| Classification | Photos, or a folder or CSV file of them | CSV: `file`, `class`, `probability` |
| Detection | The same, or a COCO, VOC or YOLO set | COCO's result JSON |
| Segmentation | The same, or a folder of images and masks | A folder of PNG masks |
| Clicks | What `convert criteo` takes | CSV: `file`, `row`, `probability` |
| Translation | A text file | A line for each line |

Images may also lie in Parquet, JSON Lines or tar files. `--convert` gives a format's options.

Results are written as they come, in the input's order, which for a folder is that of the names. The file
appears when it is whole. A record is named by its `image/filename` or `file_name`, or else by its file and
number.

**Nothing is lost.** `--output` and `--sheet` never replace an input, which includes the model's folder and
the data of its run. They replace another file only if `predict` wrote it and it hasn't changed since, or with
`--overwrite`. What a killed run left is cleared by the next.

**16-bit photos** are stretched by the `--bits` that the training images were converted with. If the model's
folder has none and it was trained on records, a photo that uses at most 14 of its bits stops the command
until `--bits` is given. `--bits=16` takes such photos as they are.

**A bad example** is printed with its cause, and the run goes on. It keeps its row or line, with no result. A
row of a list that names no file is only printed. The command fails if no example can be used, or none of
the first 1,000, if a file can't be read, or if a CSV or text file is broken as a whole.

**With labels** in the input, it prints scores, and the sheet shows the worst examples first. But for
segmentation and translation, the scores are each class's precision and recall and the most frequent
confusions.

| Task | With labels | The worst have |
| --- | --- | --- |
| Classification | The columns `true_class` and `loss`; accuracy | The highest loss |
| Detection | Boxes are matched to objects that they overlap by half | The most missed, false and confused |
| Segmentation | Each class's IoU, at the stored size | The lowest mean IoU |
| Clicks | The columns `label` and `loss`; accuracy | |
| Translation | SacreBLEU, for records with targets | |

- The loss is the plain cross-entropy, with no label smoothing or weight decay.
- A folder's subfolders are labels if any has the name of one of the model's classes.
- Labels go by name, so the input may lack classes or number them otherwise. An image of a class that the
  model lacks gets a result, and counts as wrong. So does such an object.
- There are no scores if the model has none of the input's classes, if the masks' class list numbers them
  otherwise, or if a mask doesn't fit. A line gives the cause in their place.
- A list's labels are in the column that training used, or in `--label_column`.
- Crowds and difficult objects count neither way. The objects of TFDS's records are not scored.

**CSV** is UTF-8. Text that a spreadsheet would run as a formula, since it begins with `=`, `+`, `-`, `@`, a
tab or a carriage return, gets an apostrophe in front. A plain negative number gets none.

**Several labels.** Each class has a probability of its own, and the column `classes` has all from 0.5 on,
parted by `|`.

**Detection.** An image with no box has no entry.

| An entry's key | Holds |
| --- | --- |
| `bbox` | `[x, y, width, height]` in the pixels of the record's image, or of the photo as a viewer shows it |
| `image_id` | The COCO file's or the record's own, or the photo's name if all names are distinct numbers |
| `category_id` | The COCO file's for that name. For other input, that of the training annotations |
| `score`, `file_name`, `category_name` | |
| `segmentation` | With Mask R-CNN, the mask in run lengths |

With no such `image_id`, images count from 1, as in validation. Training annotations that count their classes
from 0 get their own ids back, if the converter's label map lay beside the records.

**Segmentation** fills a folder, in place of the masks of an earlier run. They look black, so use `--sheet` to
see them.

| File | Holds |
| --- | --- |
| `NAME.png` | A grey mask of the image's size. A pixel is its class, or with `mask_values` the stored value |
| `masks.csv` | Each image's `file` and `mask`, and for records with masks its `mean_iou` |
| `classes.csv` | Each `value` and its `name` |

**Clicks.** The rows of a CSV file are numbered as a spreadsheet shows them, and those of a record file
from 1. A vocabulary that gives other ids than training's is refused.

**Translation.** A blank line stays blank. A line of over `max_seq_length` tokens is a bad example.

**The model folder.** Beside the checkpoints, `train` writes all that predicting needs, so the folder can be
moved and the data deleted.

| File | Holds |
| --- | --- |
| `params.yaml` | The whole config. `yaml.safe_load` reads it |
| [`model.json`](docs/formats.md#a-model-folder) | The experiment, the parser's options and the class names |
| `vocabulary.*` | The tokenizer, or the ids of a click log's values |

Class names come from the training data's folders, from the class list or label map beside its records, from
TFDS, or from the records' `class/text`. A class with no name goes by its number, as do all in a folder that
has no `model.json`.

An experiment of your own works if its task inherits from one of `oi.garden`'s. Pass the same `--import` as in
training: a model folder never runs code by itself. With no `model.json`, pass `--experiment` too.
"""

import os
from typing import Any

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.common_flags import (
    define_convert,
    define_list_flags,
    define_overwrite,
    define_path,
    define_paths,
    define_split,
    mapping_in,
    require_flags,
    require_matches,
    require_paths,
)
from official_inputs.formats.images import LABELS
from official_inputs.predicting.request import FIELDS, Request

MODEL_FLAGS = ("checkpoint", "class_names", "bits")


def define_model_flags(values: flags.FlagValues) -> None:
    """Those that `export --format=model` has too."""
    other = "A checkpoint, or a folder such as that of the best one, in place of the run's latest."
    define_path(values, "checkpoint", other)
    names = "A class list or label map that gives the model's classes other names."
    define_path(values, "class_names", names)
    bits = "The --bits that the training images were converted with, if the folder lacks it. 16 for none."
    flags.DEFINE_integer("bits", None, bits, lower_bound=1, upper_bound=16, flag_values=values)


def request_of(values: flags.FlagValues, **others: Any) -> Request:
    require_paths(values, "model_dir", "class_names")
    given = {name: values[name].value for name in FIELDS if name in values}
    given["convert"] = mapping_in(values, "convert")
    return Request(**given, imports=values["import"].value, **others)


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    positive = here | {"lower_bound": 1}
    define_path(values, "model_dir", "The folder that `train` wrote.")
    define_path(values, "output", "The file for the results, or for segmentation the folder.")
    define_overwrite(values)
    flags.DEFINE_bool("validation", False, "In place of INPUT, takes the run's own validation data.", **here)
    define_path(values, "sheet", "A PNG file to draw predictions in. With labels, the worst come first.")
    flags.DEFINE_integer("count", None, "How many images the sheet has. By default 16.", **positive)
    ranks = "For classification: how many classes each image gets. It adds class_2, probability_2 and so on."
    flags.DEFINE_integer("top_k", None, ranks, **positive)
    least = (
        "For detection: the least score. By default all boxes are written, but drawn and matched from 0.3."
    )
    flags.DEFINE_float("min_score", None, least, lower_bound=0, upper_bound=1, **here)
    define_split(values)
    define_convert(values)
    define_list_flags(values, "a CSV or COCO file")
    labels = "For classification: how many labels a CSV file gives each image. By default as in training."
    flags.DEFINE_enum("labels", None, LABELS, labels, **here)
    define_path(values, "vocabulary", "For click logs, if the model's folder has none: the training data's.")
    flags.DEFINE_integer("batch_size", None, "How many examples the model gets at once.", **positive)
    define_model_flags(values)
    flags.DEFINE_string("experiment", None, "The run's experiment, if its folder doesn't name it.", **here)
    define_paths(values, "import", "A module or .py file that the run was trained with. It may be repeated.")


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    require_flags(values, "model_dir", "output")
    arguments = list(map(os.path.expanduser, arguments))  # A pattern in quotes keeps its ~.
    if bool(arguments) == values.validation:
        raise flags.Error(
            "Name the input, or give --validation" + (", and not both" if values.validation else "")
        )
    if values.validation and values.split:
        raise flags.Error("--split goes with a folder, and --validation takes the run's own data")
    if values.sheet and not values.sheet.lower().endswith(".png"):
        raise flags.Error(f"--sheet={values.sheet} must end in .png")
    if values.count and not values.sheet:
        raise flags.Error("--count goes with --sheet")
    require_paths(values, "images", "vocabulary")
    request = request_of(values, inputs=arguments)
    require_matches(*arguments)
    experiment_flags.import_modules(values)
    from official_inputs.predicting.running import predict

    predict(request)
