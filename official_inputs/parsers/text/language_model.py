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
from official_inputs.tokens.text_records import POSITION

# Tensor2Tensor's, ours, and TensorFlow Datasets'.
_KEYS = ("targets", "inputs", "text")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModelOptions(SequenceOptions):
    """The options of `language_model`.

    Attributes:
        text_key: The feature to read. By default the first there is of `targets`, `inputs` and `text`.
        shift_inputs: Moves `inputs` one place to the right, so that each place predicts the next token. Every
            example starts with the padding's id, in a packed row too. The masks stay as they are.
    """

    text_key: str | None = None
    shift_inputs: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bool("shift_inputs", self.shift_inputs)


def language_model(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """One token sequence a record, as both `inputs` and `targets`.

    The two are the same, as in Flax's examples, whose models shift the inputs themselves. For other models,
    set `shift_inputs`. The records, the other keys of a batch and the padding are as for `translation`.
    """
    options, keys = options_from(LanguageModelOptions, params, "language_model"), SampleKeys(sample)
    reader = SequenceReader(options, keys, {"inputs": find_key(keys, "text_key", options.text_key, _KEYS)})

    def read(records: tf.Tensor) -> Batch:
        batch = reader(records, masks=options.shift_inputs)
        if mode is not Mode.PREDICT:
            batch |= {name.replace("inputs", "targets"): value for name, value in batch.items()}
        if options.shift_inputs:
            is_later = batch.get("inputs" + POSITION, batch["inputs" + MASK])
            batch["inputs"] = shifted_right(batch["inputs"], is_later, reader.pad_id)
        return {name: value for name, value in batch.items() if reader.with_mask or not name.endswith(MASK)}

    return parser_for(read, reader, mode, reader.fills)
