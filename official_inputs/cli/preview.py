"""Shows what the model gets at a step: a contact sheet of images, or a table.

Usage: official-inputs preview FILES...|FOLDER --parser=NAME [--step=N] [--output=FILE.png]
       official-inputs preview --experiment=NAME [--mode=eval]
       official-inputs preview --model_dir=RUN --step=N

Images are shown as they are after augmentation, with their labels, boxes and masks. Data that
is no records, such as a folder of images or a COCO file, needs no --parser.

---

The pipeline is named [as for `check`](docs/reference/commands.md#check). It prints the step's tensors, and a
table of its examples, each with its file and record. With the run's batch size and seed, these are the
examples and the augmentation of that step in training, on any number of hosts. [The
promises](docs/promises.md) give the exceptions. If the step holds images, it also writes a contact sheet.
That replaces an earlier sheet of `preview`, any other file only with `--overwrite`, and never an input.

With `--model_dir` alone, it takes the config of that run of `train`, and [all its
changes](docs/guides/change-a-run.md#find-the-cause-of-a-loss-spike). It then also prints the records as
`without` takes them. For the folder of a `BackupAndResume`, name the files and the parser too.

| Parser | Shown |
| --- | --- |
| `classification` | The image with normalisation undone, and its class. Mixed labels have their shares |
| `detection`, `maskrcnn` | Boxes, classes and masks |
| `retinanet` | In training, the boxes that the anchors' targets decode to. Otherwise the ground truth |
| `segmentation` | Each class but 0 in a tint, with its name and share. What is ignored or padded is hatched |
| `features`, `click_logs` | The values |
| `translation`, `language_model`, `text_classification` | The ids and the text, with « » around what counts |
| Your own | The values, and any input with 1 or 3 channels as an image |

- Your own parser's image is stretched to fit, if its values leave 0 to 255. Of a video, `[frames, height,
  width, channels]`, the first four frames are drawn.
- With no `--parser`, boxes get `detection`, masks `segmentation`, a table `features`, and click logs
  `click_logs`. Other images get `classification`: with `is_multilabel` for `--labels=several`, and in the
  mode `predict` if they have no labels.
- Class names come from the parser's `label_map`, the records themselves, or for masks the converter's class
  list. `--class_names` overrules these, with a label map (`.pbtxt` or `.csv`) or a text file that has label
  n's name on line n + 1. Letters that no installed font has are drawn as code points.
- Files and records are not shown with `on_error="skip"`, or for a task that batches by itself,
  since examples may have moved.
"""

import functools
import shutil

from absl import flags

from official_inputs.cli import pipeline_flags
from official_inputs.cli.common_flags import define_overwrite, define_path, require_paths
from official_inputs.terminal import quoted


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("step", 0, "The step to show, counted from 0.", lower_bound=0, flag_values=values)
    flags.DEFINE_integer("count", 16, "How many of its examples to show.", lower_bound=1, flag_values=values)
    define_path(values, "output", "The file for the contact sheet.", "preview.png")
    define_overwrite(values)
    names = "A label map, or a text file with a name on each line, for records that don't name their classes."
    define_path(values, "class_names", names)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if not values.output.lower().endswith(".png"):
        raise flags.Error(f"--output={values.output} must end in .png")
    require_paths(values, "class_names")
    with pipeline_flags.opened(values, arguments, finds_parser=True) as pipeline:
        from official_inputs.inspection.previewing import preview

        output = functools.cache(lambda: pipeline_flags.destination(values, arguments, "preview"))
        if values["output"].present:  # Otherwise there may be no sheet to write.
            output()
        width = shutil.get_terminal_size((120, 24)).columns
        text, sheet = preview(
            pipeline,
            values.step,
            values.count,
            values.class_names,
            width,
            prints_without=bool(values.model_dir),
        )
    if sheet:
        output().write(sheet)
        text += f"\n\nWrote {quoted(values.output)}"
    elif values["output"].present:
        text += f"\n\nThe step holds no images, so {quoted(values.output)} was not written."
    print(text)
