"""What `convert text` shares with the `--tokenize` of `convert parquet` and `convert jsonl`."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

from absl import flags

from official_inputs.cli.paths import define_path
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

if TYPE_CHECKING:
    from official_inputs.convert.text import Corpus

FLAGS = ("sentencepiece_model", "vocab_size", "pack")
_LOG = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "sentencepiece_model", "The model to use. By default one is trained.")
    flags.DEFINE_integer(
        "vocab_size", 8000, "The most pieces of a model that is trained.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_integer(
        "pack", None, "Packs examples into rows of this many tokens.", lower_bound=2, flag_values=values
    )


def check_flags(values: flags.FlagValues) -> None:
    if values.sentencepiece_model and values["vocab_size"].present:
        raise flags.Error("--vocab_size is for training a model, and --sentencepiece_model gives one")


def convert(values: flags.FlagValues, read: "Callable[[], Corpus]", noun: str) -> None:
    """Writes the texts that `read` gives. `noun` is "pair", or else what a single one is called."""
    from official_inputs.convert import other_splits, shards, text
    from official_inputs.parsers.text.text_records import MODEL_SUFFIX
    from official_inputs.parsers.text.vocabulary import Vocabulary

    output = shards.Output(values.output, [MODEL_SUFFIX], overwrite=values.overwrite)
    vocabulary = Vocabulary.read(values.sentencepiece_model) if values.sentencepiece_model else None
    corpus = read()
    if vocabulary is None:
        other_splits.warn_unless_training(values.output, "token ids", "sentencepiece_model")
        _LOG.info("Training a SentencePiece model.")
        vocabulary = text.train_vocabulary(corpus, values.vocab_size)
    written = text.write_text_records(
        corpus, vocabulary, output, pack=values.pack, num_shards=values.num_shards
    )

    sides, model = 2 if noun == "pair" else 1, quoted(values.output + MODEL_SUFFIX)
    if corpus.blank:
        what = counted(corpus.blank, noun) + (" with a blank side" if sides > 1 else " with no text")
        say(f"Left out: {what}. The first is {corpus.first_blank}.")
    if written.too_long:
        fate = "Cut" if sides > 1 else "Split"
        say(f"{fate}: {counted(written.too_long, noun)} of more than {values.pack} tokens.")
    say(f"Wrote {counted(corpus.count, noun)} to {shards_pattern(values.output)}")
    say(f"There are {counted(written.tokens, 'token')}, and the longest sequence has {written.longest:,}.")
    if values.pack:
        fill = written.tokens / (written.records * values.pack * sides)
        say(f"They are packed into {counted(written.records, 'row')} of {values.pack}, {fill:.1%} full.")
    say(f"The SentencePiece model, of {vocabulary.size:,} pieces, is {model}")
    if not values.sentencepiece_model:
        say(f"Convert the other splits with --sentencepiece_model={model}")
