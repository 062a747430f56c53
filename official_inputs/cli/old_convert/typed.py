"""What `convert parquet` and `convert jsonl` share."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from absl import flags

from official_inputs.cli.common_flags import define_path
from official_inputs.cli.old_convert import tabular, text_columns
from official_inputs.cli.old_convert.output_flags import define_output_flags
from official_inputs.cli.old_convert.pixel_flags import define_bits_flag, define_shrinking_flags
from official_inputs.terminal import quoted, say

if TYPE_CHECKING:
    from official_inputs.convert.tables.encodings import Encoding
    from official_inputs.convert.typed.files import Selection, TypedFiles
    from official_inputs.convert.typed.readers import Reader

    # Given the columns that are needed, and those that are wanted as text.
    Opener = Callable[[Selection, Collection[str]], Reader]

_FOR_LEARNING = (*tabular.COLUMN_FLAGS, "image")
_FOR_IMAGES = ("short_side", "quality", "bits")


def define_flags(values: flags.FlagValues, source: str) -> None:
    here: dict[str, Any] = {"flag_values": values}
    define_path(values, "input", source)
    define_output_flags(values)
    flags.DEFINE_list(
        "columns",
        [],
        "The columns to keep. By default all, or with --tokenize none. A nested one is OUTER/INNER.",
        **here,
    )
    flags.DEFINE_list("drop", [], "The columns to leave out.", **here)
    tabular.define_column_flags(values)
    tabular.define_table_flags(values, min_count=1)
    image = "The column of image files' bytes or paths. By default it is found. Pass '' for none."
    flags.DEFINE_string("image", None, image, **here)
    define_shrinking_flags(values)
    define_bits_flag(values)
    text_columns.define_flags(values)


def check_flags(values: flags.FlagValues, arguments: list[str], *, mixes_types: bool = False) -> None:
    """Where the format `mixes_types` in a column, --text makes one readable for --tokenize too."""
    tabular.check_table_flags(values, arguments, *_FOR_LEARNING)
    unused = [name for name in tabular.NOT_FOR_TEXT if not (name == "text" and mixes_types)]
    text_columns.check_flags(values, (*unused, "drop", "image", *_FOR_IMAGES))


def convert(values: flags.FlagValues, converter: str, open_reader: "Opener") -> None:
    from official_inputs.convert.wrong_command import refuse_other_input

    refuse_other_input(converter, values.input)
    if text_columns.are_wanted(values):
        text_columns.convert(values, lambda names: _text_table(values, names, open_reader))
    else:
        _convert_table(values, converter, open_reader)


def _text_table(values: flags.FlagValues, names: list[str], open_reader: "Opener") -> "TypedFiles":
    from official_inputs.convert.typed.files import Selection, TypedFiles

    reader, flag = open_reader(Selection(names), values.text), "--ids" if values.ids else "--tokenize"
    # A reader may pass over the other columns, so only here can a misspelt one get a suggestion.
    for named, columns in (
        (flag, values.ids or values.tokenize),
        ("--label", values.label),
        ("--columns", values.columns),
    ):
        if columns:
            TypedFiles(reader, Selection(columns, flag=named))
    return TypedFiles(reader, Selection(names, flag=None))


def _convert_table(values: flags.FlagValues, converter: str, open_reader: "Opener") -> None:
    from official_inputs.convert.shards import Output
    from official_inputs.convert.shrinking import Shrinking
    from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX, read_vocabulary
    from official_inputs.convert.typed import conversion, images
    from official_inputs.convert.typed.files import Selection, TypedFiles
    from official_inputs.convert.typed.recipe import TypedRecipe

    output = Output(values.output, [VOCABULARY_SUFFIX, *TypedRecipe.suffixes], overwrite=values.overwrite)
    selection = Selection(values.columns, values.drop)
    if values.vocabulary:
        encodings = read_vocabulary(values.vocabulary, converter)
        if not (values.columns or values.drop):  # What the training data dropped may not even be readable.
            selection = Selection([each.name for each in encodings], flag=None)
        as_text = [each.name for each in encodings if each.kind == "text"]
        files = TypedFiles(open_reader(selection, as_text), selection)
        conversion.check_against(files, encodings)
    else:
        files = TypedFiles(open_reader(selection, values.text), selection)
        encodings = _learned(values, converter, files)
    if any(each.kind == "image" for each in encodings):
        if values.rows_per_record > 1:
            raise flags.Error("--rows_per_record is for tables without images")
        recipe = images.ImageRecipe(converter=converter)
        shrinking = Shrinking(values.short_side, values.quality)
        pictured = images.ImageConversion(recipe, files, encodings, shrinking, values.bits)
        tabular.write(values, pictured, output)
    else:
        for name in _FOR_IMAGES:
            if values[name].present:
                raise flags.Error(
                    f"--{name} is for images, and none were found. Name their column with --image"
                )
        plain = conversion.TypedConversion(
            TypedRecipe(converter=converter), files, encodings, values.rows_per_record
        )
        tabular.write(values, plain, output)
    _advise(values, encodings)


def _learned(values: flags.FlagValues, converter: str, files: "TypedFiles") -> "list[Encoding]":
    from official_inputs.convert.other_splits import warn_unless_training
    from official_inputs.convert.tables.learning import Limits
    from official_inputs.convert.typed import conversion, image_column
    from official_inputs.convert.typed.recipe import TypedRecipe

    named = {name: values[name].value for name in tabular.COLUMN_FLAGS}
    flagged = {name for names in named.values() for name in names}
    image = image_column.found_image(files, flagged) if values.image is None else values.image or None
    if image:
        image_column.leaves_of_image(files, image)
        named["label"] = named["label"] or image_column.found_label(files, flagged)
    limits = Limits(values.min_count, values.max_vocabulary)
    encodings = conversion.learned(files, TypedRecipe(converter=converter, **named), limits, image)
    if any(each.kind in ("category", "class", "scaled") or each.marks_blanks for each in encodings):
        warn_unless_training(values.output, "types, ids and scaling", "vocabulary")
    else:
        conversion.warn_of_other_schema(values.output, encodings)
    return encodings


def _advise(values: flags.FlagValues, encodings: "list[Encoding]") -> None:
    from official_inputs.convert.typed.recipe import classes_of
    from official_inputs.info.class_lists import CLASSES_SUFFIX

    if classes := classes_of(encodings):
        say(f"The class list is {quoted(values.output + CLASSES_SUFFIX)}. Use num_classes={len(classes)}.")
    texts = [each.name for each in encodings if each.kind == "text" and not each.shape]
    pair = [name for name in texts if name.startswith("translation/")]
    if found := pair if len(pair) == 2 else [name for name in texts if name == "text"]:
        parser = "translation" if found[1:] else "language_model"
        say(f"Text was stored as it is. For the {parser} parser, pass --tokenize={quoted(','.join(found))}")
