"""What a text converter says when it is done."""

import re
from collections.abc import Iterator

from absl import flags

from official_inputs.convert.other_splits import is_other_split, warn_of_other_classes
from official_inputs.convert.text.columns import ColumnCorpus
from official_inputs.convert.text.conversion import Conversion, Written
from official_inputs.convert.text.labels import Labels
from official_inputs.errors import counted
from official_inputs.info.class_lists import CLASSES_SUFFIX
from official_inputs.terminal import quoted, say, shards_pattern
from official_inputs.tokens.text_records import MODEL_SUFFIX
from official_inputs.tokens.tokenizer import Tokenizer

_NAMES_SHOWN = 8


def report(
    values: flags.FlagValues,
    conversion: Conversion,
    written: Written,
    noun: str,
    tokenizer: Tokenizer | None,
    labels: Labels | None,
) -> None:
    say(*_losses(conversion, written, noun), *_totals(values.output, conversion, written, noun))
    if isinstance(corpus := conversion.corpus, ColumnCorpus):
        say(f"Of the columns, only {_listed(corpus.names)} went into the records.")
    shared = []
    if tokenizer:
        path = quoted(values.output + tokenizer.suffix)
        say(
            *tokenizer.remarks, f"The tokenizer, of {tokenizer.size:,} tokens, is {path}", _special(tokenizer)
        )
        shared.append(f"--tokenizer={path}")
        # A SentencePiece model is stored as it came, so it lacks what the flags added.
        if values.end_token and tokenizer.suffix == MODEL_SUFFIX:
            shared.append(f"--end_token={quoted(values.end_token)}")
    if labels:
        say(*_labels(labels))
    if labels and labels.classes:
        shared.append(f"--classes={quoted(values.output + CLASSES_SUFFIX)}")
        if not values.classes:
            are_own = any(name != str(label) for label, name in enumerate(labels.classes))
            warn_of_other_classes(values.output, labels.classes, are_own=are_own)
    if shared and not is_other_split(values.output):
        say(f"Convert the other splits with {' '.join(shared)}")


def _losses(conversion: Conversion, written: Written, noun: str) -> Iterator[str]:
    corpus, layout = conversion.corpus, conversion.layout
    nothing = "no text" if conversion.tokenizer else "no ids"
    reasons = {
        f"with {'a blank side' if corpus.sides > 1 else nothing}": corpus.blank,
        "of which the tokenizer keeps nothing": written.empty,
        **({"with no label": corpus.unlabelled} if isinstance(corpus, ColumnCorpus) else {}),
    }
    for reason, left_out in reasons.items():
        if left_out.count:
            yield f"Left out: {counted(left_out.count, noun)} {reason}. The first is {left_out.first}."
    if layout.too_long:
        fate = "Cut" if corpus.sides > 1 else "Split"
        yield f"{fate}: {counted(layout.too_long, noun)} of more than {layout.length} tokens."
    if layout.left_over:
        yield f"Left out: the last {counted(layout.left_over, 'token')}, too few for a row."


def _totals(prefix: str, conversion: Conversion, written: Written, noun: str) -> Iterator[str]:
    corpus, length = conversion.corpus, conversion.layout.length
    yield f"Wrote {counted(corpus.count - written.empty.count, noun)} to {shards_pattern(prefix)}"
    yield f"There are {counted(written.tokens, 'token')}, and the longest sequence has {written.longest:,}."
    if length:
        fill = written.tokens / (written.records * length * corpus.sides)
        yield f"They are packed into {counted(written.records, 'row')} of {length}, {fill:.1%} full."


def _special(tokenizer: Tokenizer) -> str:
    def named(token_id: int) -> str:
        return f"{tokenizer.token_of(token_id)} (id {token_id})"

    pad_id, end_id = tokenizer.pad_id, tokenizer.end_id
    if end_id is None:
        likely = [
            each for each in tokenizer.special_tokens() if re.search(r"end|eos|</s>", each, re.IGNORECASE)
        ]
        hint = f", such as --end_token={quoted(likely[0])}" if likely else " with --end_token"
        end = f"It adds no end token. To add one, name it{hint}."
    else:
        end = f"Each text ends with {named(end_id)}."
    if pad_id is None or tokenizer.pads_with_unknown:
        return f"{end} It has no padding token, so go by the masks that the parsers give."
    if pad_id == end_id:
        return f"{end} That is also the padding, so go by the masks that the parsers give."
    return f"{end} Padding is {named(pad_id)}."


def _labels(labels: Labels) -> Iterator[str]:
    use = f"Use the parser text_classification, and num_classes={len(labels.classes or [1])}."
    if not labels.are_there:
        yield "The records have no labels. They are for the parser text_classification, in PREDICT."
    elif not labels.classes:
        yield f"The labels have fractions, so they are for regression. {use}"
    else:
        yield f"The classes are {_listed(labels.classes)}. {use}"
        if labels.unused:
            yield f"No row has the class {_listed(labels.unused, 'or')}."


def _listed(names: list[str], word: str = "and") -> str:
    more = [f"{len(names) - _NAMES_SHOWN:,} more"] if names[_NAMES_SHOWN:] else []
    *first, last = names[:_NAMES_SHOWN] + more
    return f"{', '.join(first)} {word} {last}" if first else last
