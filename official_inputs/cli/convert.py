r"""Writes other formats as TFRecord files.

---

`official-inputs convert PATH --output=PREFIX` finds the format from the files, and takes that one's flags.
docs/guides/convert-data.md has examples. An input that is plainly another converter's is refused, with the
command that reads it.

**What a converter prints.** It settles all that the flags leave open before it writes, says what it took as
flags, and stores that in `PREFIX_info.json`. Where two readings fit, it stops and asks. What it leaves out is
listed on standard output, with the cause. It stops if that is over `--max_left_out` of the examples or
objects, and more than two.

**Splits.** A folder, a pattern or a column such as `split` that holds several splits is refused without
`--split`. So are two exports of one set, and a set that lacks a shard. A split whose `--output` is named as
one, as `data/val` is beside `data/train`, takes the training set's ids.

**Labels.** These rules hold for images and for text to `--tokenize`.

- Names count from 0, in the order of `--classes` or else sorted, by value if all are numbers. With
  `--classes`, a number may stand for the name at that place.
- Whole numbers from 0 stay as they are. Those that run from 1 with no gap, such as stars from 1 to 5, and any
  with negative ones count from 0. In a folder or a list of images, a number is a name.
- A Hugging Face `ClassLabel` keeps its numbers and names, and -1 is no label.
- Equally long lists of 0 and 1 mark the classes. Fractions are numbers to predict, except that in a list of
  images up to ten that each recur are classes.
- Names that differ only in case, and a name such as `NaN`, are refused unless `--classes` has them.
- An example with no label is left out. If none has one, all are kept, for prediction.

**Limits.** Past one, the input is refused at once.

| What | At most |
| --- | --- |
| A line, or an item of a JSON array | 67,108,864 characters |
| Nesting in JSON, YAML or Parquet | 64 levels |
| A YAML file, with its aliases written out | 1,000,000 values |
| Columns or features | 20,000 |
| JSON keys, if a line has fewer than one in a hundred of them | 1,000 |
| Shards | 99,999 |
| A sample in a tar file, or a packed file in it | 1 GiB, unpacked |
| Classes, and the pieces of a tokenizer that is trained | 1,000,000 |
| A tokenizer's ids | 4,194,304 |

**The files that are written.** They are `PREFIX-00000-of-0000N.tfrecord`, and files such as a class list that
begin with `PREFIX` too. They are hidden until all are written. Then an earlier run's are removed, and the new
ones renamed.

- If the run fails, or gets Ctrl-C or SIGTERM, its hidden files are removed, and the earlier set stays.
- If it is killed, the earlier set stays. The next run on a local prefix removes the hidden files.
- An input of several parts keeps the finished ones either way, and the same command does only the rest. See
  [Prepare on many machines](docs/guides/prepare-on-many-machines.md).
- If it is stopped during the last renames, shards are missing, so readers refuse the set. Old and new shards
  never mix. Run it again.
- Of two runs with one prefix, the second fails. A bucket has no locks, so there the one that ends second
  fails, unless both rename at the same moment.

**Cores.** Images are converted on all cores, in worker processes from 500 images on. To leave some cores
free, set `LOKY_MAX_CPU_COUNT` to the number of workers.

**Finding the images.** Tables and annotation files often name images as another machine saw them. A name is
first tried from `--images`, with `\` for `/`. Letter case, forms of accents, URL escapes, `.jpg` for `.jpeg`
and a missing extension make no difference. If there is no such file, it stands for the one below `--images`
whose path has the longest ending in common with it. So `C:\d\cam2\a.jpeg` finds `2024/cam2/A.JPG`.

Folders move as wholes, so an entry is left out rather than given an image that may be another: if two files
fit, if another entry fits its file as well, if the other entries of its folder lie elsewhere, or if its file
is among masks or in another split. `cat/1.jpg` never gets `dog/1.jpg`. `--images` narrows the search.

**Images of 10, 12 or 14 bits.** Of a 16-bit image the parsers keep the upper 8 bits, so one whose sensor
fills only the lower 12 is nearly black. A set with over a tenth of those is refused. `--bits=12` shifts each
16-bit image up to the whole range and stores it as a 16-bit PNG, which loses nothing. One that uses more bits
is left out.

**Photos that EXIF data turns.** Some tools show a photo turned as its EXIF data says, and others as it is
stored. `convert coco`, `voc`, `yolo` and `segmentation` store the photo that the boxes or the mask were drawn
on, by the first of these that applies:

1. The size in the annotations, or the mask's, if the photo lies on its side and is not square.
2. `--apply_exif` for the turned photo, or `--noapply_exif` for the stored one.
3. For YOLO the turned one, as Ultralytics takes it.
4. What the set's other photos show by their sizes, if they all agree. Otherwise it stops and asks.

**CSV files.** These rules hold for tables, lists of images and label maps.

- Commas, semicolons, tabs and `|` are recognised. A file may end in `.gz` or `.bz2`.
- A byte-order mark, any line ends, empty rows and spaces around a cell make no difference, except that text
  to `--tokenize` keeps its spaces.
- Files are UTF-8, unless `--encoding` names another. A workbook or a zip archive is named as what it is.
- A row that repeats the header, as in files that were joined, stops `convert csv` and `criteo`. A list of
  images passes over it, unless the columns' order changes there.
- A quotation mark that opens a cell has to close it. Otherwise the conversion stops and names the line, since
  the cell would swallow rows. If the marks are plain text, as in many TSV files, pass `--noquotes`.
- A quoted cell may have several lines. If in most such cells each line could be a row, a stray mark may have
  closed another, and the conversion stops. `--quotes` confirms that the file is right.
"""

import dataclasses
import itertools
import os
import re
from typing import Any

from absl import flags

from official_inputs import limits
from official_inputs.cli.common_flags import (
    define_cluster,
    define_path,
    refuse_arguments,
    require_flags,
    require_matches,
)
from official_inputs.formats.options import Names, types_of
from official_inputs.formats.registry import NAMES, format_named, recognised
from official_inputs.problems import Refusal, Report, as_flag, spelled
from official_inputs.terminal import say

SUBCOMMANDS = NAMES
_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    Names: flags.DEFINE_list,
}


@dataclasses.dataclass
class Subcommand:
    """`convert FORMAT`, which is like a command's module."""

    name: str

    def __post_init__(self) -> None:
        self._format = format_named(self.name)
        self.__doc__ = self._format.__doc__

    def define_flags(self, values: flags.FlagValues) -> None:
        define_options(values, self._format.Options)
        define_path(values, "output", "The start of the written files' names, such as data/train.")
        like = (
            "The training set's prefix, whose ids and options this split takes. By default the ids beside it."
        )
        define_path(values, "like", like)
        shards = "The number of record files. By default one for each 128 MiB."
        flags.DEFINE_integer("num_shards", None, shards, 1, limits.SHARDS.most, flag_values=values)
        flags.DEFINE_bool("overwrite", False, "Replace the files of an earlier run.", flag_values=values)
        size = "About how many MiB of the input make a part. A stopped run keeps the finished ones."
        flags.DEFINE_float("part_size", limits.PART_MEBIBYTES, size, 0, flag_values=values)
        define_cluster(values)

    def run(self, values: flags.FlagValues, arguments: list[str]) -> None:
        from official_inputs.files.spreading import on_cluster
        from official_inputs.prepare.cache import with_absolute_paths
        from official_inputs.prepare.conversion import Conversion
        from official_inputs.prepare.other_splits import like_training_set

        if len(arguments) == 1 and not values.input:
            values["input"].parse(arguments.pop())
        refuse_arguments(arguments)
        require_flags(values, "output")
        report = Report(as_flag)
        options = like_training_set(
            options_in(values, self._format.Options), values.output, values.like, report
        )
        with on_cluster(values.cluster):
            # A worker has another working folder.
            conversion = Conversion(
                self.name, with_absolute_paths(options) if values.cluster else options, report
            )
            conversion.write(
                values.output,
                num_shards=values.num_shards,
                overwrite=values.overwrite,
                part_size=values.part_size,
            )
        say(*(spelled(line, as_flag) for line in conversion.summary(values.output)))


def subcommand_for(argv: list[str]) -> str | None:
    """`convert PATH` is `convert FORMAT PATH`. Returns None if `argv` names no path."""
    named = [each.removeprefix("--input=") for each in argv if each.startswith("--input=")]
    named += [after for before, after in itertools.pairwise(argv) if before == "--input"]
    # What follows a flag with no = is its value, and a bare word that is no file is a misspelt format.
    named += [
        each
        for before, each in itertools.pairwise(["", *argv])
        if not each.startswith("-")
        and not re.fullmatch(r"--(?!overwrite|verbose)\w+", before)
        and (os.path.exists(each) or re.search("[./*]", each))
    ]
    if not named or (argv[0] not in named and not argv[0].startswith("-")):
        return None
    if "{" not in (path := os.path.expanduser(named[0])):
        require_matches(path)
    if name := recognised(path):
        return name
    raise Refusal(path, "its format can't be told", f"Put one before it: {', '.join(NAMES)}.")


def define_options(values: flags.FlagValues, options: type) -> None:
    for field in dataclasses.fields(options):
        rules = field.metadata
        define = (
            flags.DEFINE_multi_string
            if rules.get("repeated")
            else _DEFINERS[types_of(options)[field.name][0]]
        )
        choices = f" One of {', '.join(rules['choices'])}." if "choices" in rules else ""
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        define(field.name, default, rules["meaning"] + choices, flag_values=values)


def options_in(values: flags.FlagValues, options: type) -> Any:
    names = (field.name for field in dataclasses.fields(options))
    return options(**{name: values[name].value for name in names if values[name].present})
