"""Lines of text, or a parallel pair of files, as token ids.

Usage: official-inputs convert text --input=FILE [--target=FILE] --output=PREFIX

It writes PREFIX-00000-of-0000N.tfrecord, and the SentencePiece model as PREFIX.model. Convert the training
data first, and give its model to every other split with --sentencepiece_model.
"""

import logging
import os

from absl import flags

from official_inputs.cli.convert.output_flags import define_output_flags
from official_inputs.cli.paths import define_path
from official_inputs.cli.usage import refuse_arguments, require_flags
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say, shards_pattern

_LOG = logging.getLogger(__name__)


def define_flags(values: flags.FlagValues) -> None:
    define_path(values, "input", "One example a line, in UTF-8, plain or gzipped.")
    define_path(values, "target", "The translation of each line of --input.")
    define_path(values, "sentencepiece_model", "The model to use. By default one is trained.")
    flags.DEFINE_integer(
        "vocab_size", 8000, "The most pieces of a model that is trained.", lower_bound=1, flag_values=values
    )
    flags.DEFINE_integer(
        "pack", None, "Packs examples into rows of this many tokens.", lower_bound=2, flag_values=values
    )
    define_output_flags(values)


def _paths(values: flags.FlagValues) -> list[str]:
    paths = []
    for name in ("input", "target"):
        if values[name].value is not None:
            paths.append(values[name].value)
            if not os.path.isfile(paths[-1]):  # It is read more than once, so a pipe won't do.
                raise ValueError(f"--{name}={values[name].value} is not a regular file. Check the path.")
    return paths


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "input", "output")
    if values.sentencepiece_model and values["vocab_size"].present:
        raise flags.Error("--vocab_size is for training a model, and --sentencepiece_model gives one")
    paths = _paths(values)
    from official_inputs.convert import lines, other_splits, shards, text
    from official_inputs.parsers.text.text_records import MODEL_SUFFIX
    from official_inputs.parsers.text.vocabulary import Vocabulary

    output = shards.Output(values.output, [MODEL_SUFFIX], overwrite=values.overwrite)
    vocabulary = Vocabulary.read(values.sentencepiece_model) if values.sentencepiece_model else None
    corpus = lines.Corpus(paths)
    if vocabulary is None:
        other_splits.warn_unless_training(values.output, "token ids", "sentencepiece_model")
        _LOG.info("Training a SentencePiece model.")
        vocabulary = text.train_vocabulary(corpus, values.vocab_size)
    written = text.write_text_records(
        corpus, vocabulary, output, pack=values.pack, num_shards=values.num_shards
    )

    noun, model = "pair" if values.target else "line", quoted(values.output + MODEL_SUFFIX)
    if corpus.blank:
        what = counted(corpus.blank, noun) + (" with a blank side" if values.target else " with no text")
        say(f"Left out: {what}. The first is line {corpus.first_blank:,}.")
    if written.too_long:
        fate = "Cut" if values.target else "Split"
        say(f"{fate}: {counted(written.too_long, noun)} of more than {values.pack} tokens.")
    say(f"Wrote {counted(corpus.count, noun)} to {shards_pattern(values.output)}")
    say(f"There are {counted(written.tokens, 'token')}, and the longest sequence has {written.longest:,}.")
    if values.pack:
        fill = written.tokens / (written.records * values.pack * len(paths))
        say(f"They are packed into {counted(written.records, 'row')} of {values.pack}, {fill:.1%} full.")
    say(f"The SentencePiece model, of {vocabulary.size:,} pieces, is {model}")
    if not values.sentencepiece_model:
        say(f"Convert the other splits with --sentencepiece_model={model}")
