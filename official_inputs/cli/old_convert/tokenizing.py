"""What `convert text` shares with the `--tokenize` and `--ids` of the other converters."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from absl import flags

from official_inputs.cli.common_flags import define_path
from official_inputs.errors import warn

if TYPE_CHECKING:
    from official_inputs.convert.text.conversion import Conversion
    from official_inputs.convert.text.corpus import Corpus
    from official_inputs.convert.text.labels import Labels
    from official_inputs.convert.text.layouts import Layout
    from official_inputs.tokens.tokenizer import Tokenizer

FLAGS = ("tokenizer", "end_token", "vocab_size", "pack", "join")
_LOG = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    kinds = "A tokenizer.json, a WordPiece vocab.txt or a SentencePiece model. By default one is trained."
    define_path(values, "tokenizer", kinds)
    end = "The token to add after each text, where the tokenizer adds none, such as '<|endoftext|>'."
    flags.DEFINE_string("end_token", None, end, **here)
    flags.DEFINE_integer(
        "vocab_size", 8000, "The most pieces of a model that is trained.", lower_bound=1, **here
    )
    flags.DEFINE_integer(
        "pack", None, "Packs whole examples into rows of this many tokens.", lower_bound=2, **here
    )
    join = "For pretraining: joins all texts, and cuts them into full rows of this many tokens."
    flags.DEFINE_integer("join", None, join, lower_bound=2, **here)


def check_flags(values: flags.FlagValues, *, is_pair: bool, are_ids: bool = False) -> None:
    if values["vocab_size"].present and (values.tokenizer or are_ids):
        reason = "--tokenizer gives one" if values.tokenizer else "--ids needs none"
        raise flags.Error(f"--vocab_size is for training a model, and {reason}")
    if values.end_token is not None and not values.tokenizer:
        if not are_ids:
            raise flags.Error("--end_token goes with --tokenizer")
        if not (values.end_token.isdecimal() and int(values.end_token) < 2**31):
            raise flags.Error("With --ids and no --tokenizer, --end_token is an id, such as 50256")
    if values.pack and values.join:
        raise flags.Error("--pack keeps examples whole, and --join cuts them into full rows. Choose one")
    if values.join and is_pair:
        raise flags.Error("--join is for single texts. Pairs can share rows with --pack")
    for name in ("tokenizer", "end_token"):
        if values[name].value == "":
            raise flags.Error(f"--{name} is empty")


def convert(
    values: flags.FlagValues,
    read: "Callable[[Tokenizer | None], tuple[Corpus, Labels | None]]",
    noun: str,
    *,
    are_ids: bool = False,
) -> None:
    """Writes what `read` gives for the tokenizer of the flags. `noun` is what a single text is called."""
    from official_inputs.cli.old_convert import text_report
    from official_inputs.convert import other_splits, shards
    from official_inputs.convert.text.training import train_tokenizer
    from official_inputs.info.class_lists import CLASSES_SUFFIX, class_list_file
    from official_inputs.tokens.text_records import TOKENIZER_SUFFIXES
    from official_inputs.tokens.tokenizer_files import read_tokenizer

    output = shards.Output(values.output, [*TOKENIZER_SUFFIXES, CLASSES_SUFFIX], overwrite=values.overwrite)
    tokenizer = read_tokenizer(values.tokenizer, values.end_token) if values.tokenizer else None
    corpus, labels = read(tokenizer)
    if tokenizer is None and not are_ids:
        other_splits.warn_unless_training(values.output, "token ids", "tokenizer")
        _LOG.info("Training a SentencePiece model.")
        tokenizer = train_tokenizer(corpus, values.vocab_size)
    conversion = _conversion(values, corpus, tokenizer, are_ids=are_ids, classifies=labels is not None)
    companions: dict[str, str | bytes] = {tokenizer.suffix: tokenizer.content} if tokenizer else {}
    if labels and labels.classes:
        companions |= class_list_file(labels.classes)
    written = conversion.write(output, companions, values.num_shards)
    text_report.report(values, conversion, written, "pair" if corpus.sides > 1 else noun, tokenizer, labels)


def _conversion(
    values: flags.FlagValues,
    corpus: "Corpus",
    tokenizer: "Tokenizer | None",
    *,
    are_ids: bool,
    classifies: bool,
) -> "Conversion":
    from official_inputs.convert.text import layouts
    from official_inputs.convert.text.conversion import Conversion
    from official_inputs.tokens.templates import BARE_TEXT
    from official_inputs.tokens.text_records import stamp_for

    if tokenizer:
        pad_id, end_id = None if tokenizer.pads_with_unknown else tokenizer.pad_id, tokenizer.end_id
    else:
        pad_id = end_id = int(values.end_token) if values.end_token else None
    template = tokenizer.template if tokenizer and not are_ids else BARE_TEXT
    layout: Layout[Any]
    if classifies and tokenizer:
        layout = layouts.ForClassifier(tokenizer.classifier_templates[corpus.sides - 1])
    elif values.pack:
        layout = layouts.Packed(template, values.pack, end_id)
    elif values.join:
        layout = layouts.Joined(template, values.join)
        if template == BARE_TEXT and not are_ids:
            warn(
                "No token will stand between the texts that --join puts together. Name one with --end_token."
            )
    else:
        layout = layouts.Singly(template)
    return Conversion(
        corpus=corpus,
        tokenizer=None if are_ids else tokenizer,
        layout=layout,
        stamp=stamp_for(tokenizer, pad_id, end_id, packed=bool(layout.length)),
        added_end=end_id if values.end_token else None,
    )
