"""The `translation` parser: `inputs` and `targets`, as Model Garden's translation task takes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from official_inputs.errors import check_bool
from official_inputs.modes import Mode
from official_inputs.parsers.options import options_from
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.batch_parser import parser_for
from official_inputs.parsers.text.sequence_reader import SequenceOptions, SequenceReader, find_key
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslationOptions(SequenceOptions):
    """The options of `translation`.

    Args:
        src_lang: The feature with the source, by default `"inputs"`. In TFDS's sets it is a language, such as
            `"en"`.
        tgt_lang: The feature with the target, by default `"targets"`.
        reverse_translation: Swaps the two.
    """

    src_lang: str | None = None
    tgt_lang: str | None = None
    reverse_translation: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_bool("reverse_translation", self.reverse_translation)

    def stored_keys(self, keys: SampleKeys, mode: Mode) -> dict[str, str]:
        """The records' keys for `inputs` and, outside `PREDICT`, for `targets`."""
        sides = [("src_lang", self.src_lang, ("inputs",)), ("tgt_lang", self.tgt_lang, ("targets",))]
        if self.reverse_translation:
            sides.reverse()
        names = ["inputs"] if mode is Mode.PREDICT else ["inputs", "targets"]
        return {name: find_key(keys, *side) for name, side in zip(names, sides, strict=False)}


def translation(params: Mapping[str, Any], mode: Mode, sample: Sequence[bytes] = ()) -> Parser:
    """Pairs of token sequences, as Model Garden's translation task takes them.

    It reads any `tf.train.Example`s that hold token ids or text, such as those of `convert text`,
    Tensor2Tensor and `oi.Tfds`. It gives one dict of int32 tensors. Sequences are `[batch, length]`, padded
    to the longest row, or to the step's bucket.

    | Key | Holds |
    | --- | --- |
    | `inputs` | The source's ids |
    | `targets` | The target's ids. Not in `PREDICT`, where the records need none |
    | `inputs_mask`, `targets_mask` | 1 on tokens and 0 on padding, whatever the ids. See `with_mask` |
    | `inputs_position`, `targets_position` | If packed or joined: a token's place within its example |
    | `inputs_segmentation`, `targets_segmentation` | Likewise: its example's number, and 0 on padding |
    | `unique_id` | Outside training: the record's number. A row that `remainder="pad"` adds repeats one |
    | `sample_weight` | With `remainder="pad"`: float32, and like the masks 0 on added rows |

    **The padding and the end token** are by default those that the records name, and otherwise the
    `tokenizer`'s. If nothing names either, they are 0 and 1, as in Tensor2Tensor's records. Converted ids
    that have no padding token are padded with 0, and get masks.

    Where the padding is not 0, the parser itself fills a batch up to its `Bucket`'s length. So a function of
    `Parser.then` gets the padded batch, and doesn't change which bucket a record is in.

    It refuses records of different tokenizers in one source, packed ones among unpacked, and a `tokenizer`
    other than the one that made them.

    Stored text is tokenized in the graph, with a SentencePiece model and tensorflow-text's ops. On token ids
    the graph has only TensorFlow's own ops, and is faster.

    Model Garden's `WMTDataLoader` has the same names. It differs in that its `max_seq_length` is 64 by
    default, and that it drops longer pairs in training.
    """
    options, keys = options_from(TranslationOptions, params, "translation"), SampleKeys(sample)
    reader = SequenceReader(options, keys, options.stored_keys(keys, mode))
    return parser_for(reader, reader, mode, reader.fills)
