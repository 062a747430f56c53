"""The `language_model` parser: one sequence a record, as both `inputs` and `targets`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.errors import check_bool
from official_inputs.modes import Mode
from official_inputs.ops.sequences import shifted_right
from official_inputs.parsers.options import options_from
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.batch_parser import Batch, parser_for
from official_inputs.parsers.text.sequence_reader import MASK, SequenceOptions, SequenceReader, find_key
from official_inputs.parsing.parser import Parser
from official_inputs.tokens.text_records import LABELS, LANGUAGE_MODEL_KEYS, LOSS_MASK, NO_LABEL, POSITION


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelOptions(SequenceOptions):
    """The options of `language_model`.

    Args:
        text_key: The feature to read. By default the first there is of `targets`, `inputs`, `text` and
            `input_ids`.
        shift_inputs: Moves `inputs` one place to the right, so that each place predicts the next token. Every
            example starts with the padding's id, in a packed row too. The masks stay as they are.
        with_labels: Adds `labels`, as `transformers` takes them: the targets, with -100 on padding and where
            `loss_mask` is 0. Unless the inputs are shifted, so is the first token of each packed example.
    """

    text_key: str | None = None
    shift_inputs: bool = False
    with_labels: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bool("shift_inputs", self.shift_inputs)
        check_bool("with_labels", self.with_labels)


def language_model(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """One token sequence a record, as both `inputs` and `targets`.

    The two are the same, as in Flax's examples, whose models shift the inputs themselves. For other models,
    set `shift_inputs`. The records, the other keys of a batch and the padding are as for `translation`.

    Conversations have a `loss_mask` too, which is 1 on the targets that count. Among them, a record that has
    none counts whole. With `oi.Pack`, any other feature that has a number for each token comes under its own
    name.
    """
    options, keys = options_from(LanguageModelOptions, params, "language_model"), SampleKeys(sample)
    reader = SequenceReader(
        options,
        keys,
        {"inputs": find_key(keys, "text_key", options.text_key, LANGUAGE_MODEL_KEYS)},
        with_others=True,
    )

    def read(records: tf.Tensor) -> Batch:
        batch = reader(records, masks=options.shift_inputs or options.with_labels)
        if mode is not Mode.PREDICT:
            batch |= {
                "targets" + name.removeprefix("inputs"): x
                for name, x in batch.items()
                if name.startswith("inputs")
            }
        if options.with_labels:
            counts = batch["inputs" + MASK] * batch.get(LOSS_MASK, 1) > 0
            if not options.shift_inputs and "inputs" + POSITION in batch:
                counts &= batch["inputs" + POSITION] > 0  # Or the example before would learn to predict it.
            batch[LABELS] = tf.where(counts, batch.get(LABELS, batch["inputs"]), NO_LABEL)
        if options.shift_inputs:
            is_later = batch.get("inputs" + POSITION, batch["inputs" + MASK])
            batch["inputs"] = shifted_right(batch["inputs"], is_later, reader.pad_id)
        unwanted = () if reader.with_mask else ("inputs" + MASK, "targets" + MASK)
        return {name: value for name, value in batch.items() if name not in unwanted}

    return parser_for(read, reader, mode, reader.fills | ({LABELS: NO_LABEL} if options.with_labels else {}))
