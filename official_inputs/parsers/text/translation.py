"""The `translation` parser: `inputs` and `targets`, as Model Garden's translation task takes them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from official_inputs.errors import check_bool
from official_inputs.modes import Mode
from official_inputs.parsers.options import options_from
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.batch_parser import parser_for
from official_inputs.parsers.text.tokens import TokenOptions, TokenReader, find_key
from official_inputs.parsing.parser import Parser


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslationOptions(TokenOptions):
    """See docs/guides/translate-and-model-text.md."""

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
    options, keys = options_from(TranslationOptions, params, "translation"), SampleKeys(sample)
    reader = TokenReader(options, keys, options.stored_keys(keys, mode))
    return parser_for(reader, reader, mode, reader.fills)
