"""The `--tokenize` and `--ids` of `convert csv`, `jsonl`, `parquet` and `records`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from absl import flags

from official_inputs.cli.common_flags import define_path, require_paths
from official_inputs.cli.old_convert import tokenizing

if TYPE_CHECKING:
    from official_inputs.convert.text.corpus import Corpus
    from official_inputs.convert.text.labels import Labels
    from official_inputs.convert.text.tables import Table
    from official_inputs.tokens.tokenizer import Tokenizer


def define_flags(values: flags.FlagValues) -> None:
    """Call it after the command's own flags, which may hold --label and --columns."""
    here: dict[str, Any] = {"flag_values": values}
    tokenize = "A column of text, or two for pairs, to write as token ids. With --label, for a classifier."
    flags.DEFINE_list("tokenize", [], tokenize, **here)
    flags.DEFINE_list(
        "ids", [], "In place of --tokenize: a column that holds token ids already, or two.", **here
    )
    tokenizing.define_flags(values)
    define_path(values, "classes", "With --tokenize and --label: the training data's PREFIX_classes.txt.")
    if "label" not in values:
        flags.DEFINE_list("label", [], "With --tokenize: the column of classes, or of fractions.", **here)
    if "columns" not in values:
        flags.DEFINE_list("columns", [], "With --tokenize or --ids: further columns to keep.", **here)


def are_wanted(values: flags.FlagValues) -> bool:
    return bool(values.tokenize or values.ids)


def check_flags(
    values: flags.FlagValues, not_for_text: Iterable[str], only_for_text: Iterable[str] = ()
) -> None:
    if not are_wanted(values):
        for name in (*tokenizing.FLAGS, "classes", *only_for_text):
            if values[name].present:
                raise flags.Error(f"--{name} goes with --tokenize")
        return
    if values.tokenize and values.ids:
        raise flags.Error("--tokenize names text, and --ids names ids. Choose one")
    flag, sides = ("--ids", values.ids) if values.ids else ("--tokenize", values.tokenize)
    if sides[2:]:
        raise flags.Error(f"{flag} takes one column, or the two of a pair")
    for name in (*not_for_text, *(("label", "classes") if values.ids else ())):
        if values[name].present:
            raise flags.Error(f"--{name} has no use with {flag}")
    if values.label[1:]:
        raise flags.Error("With --tokenize, --label takes one column")
    for name in ("label", "classes", "columns"):
        if values[name].present and (values.pack or values.join):
            raise flags.Error(f"--{name} needs a record for each example, so leave out --pack and --join")
    if _classifies(values) and {"label", "label_text"} & set(values.columns):
        raise flags.Error("--columns can't have label or label_text, which --label writes")
    tokenizing.check_flags(values, is_pair=bool(sides[1:]), are_ids=bool(values.ids))
    require_paths(values, "classes")


def _classifies(values: flags.FlagValues) -> bool:
    return bool(values["label"].present or values.classes)


def convert(values: flags.FlagValues, open_table: "Callable[[list[str]], Table]") -> None:
    """`open_table` is given the columns that may be read."""

    def read(tokenizer: "Tokenizer | None") -> "tuple[Corpus, Labels | None]":
        from official_inputs.convert.text.columns import MASKS, ColumnCorpus, Wanted
        from official_inputs.convert.text.labels import Labels
        from official_inputs.info.class_lists import read_class_list

        sides, size = values.tokenize or values.ids, tokenizer.size if tokenizer else None
        masks = [MASKS[name] for name in values.ids if name in MASKS]
        table, labels = open_table([*sides, *masks, *values.label, *values.columns]), None
        if _classifies(values):
            given = read_class_list(values.classes) if values.classes else None
            decimal_comma = "decimal_comma" in values and values.decimal_comma
            labels = Labels(table, "".join(values.label), given, decimal_comma)
        wanted = Wanted(sides=sides, are_ids=bool(values.ids), kept=values.columns, size=size)
        return ColumnCorpus(table, wanted, labels), labels

    tokenizing.convert(values, read, "text" if values.tokenize else "sequence", are_ids=bool(values.ids))
