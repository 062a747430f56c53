"""Any tokenizer, for Model Garden's Transformer, which takes id 0 for padding and stops at an end token."""

import itertools
from collections.abc import Iterable
from typing import Any

from official_inputs.tokens.tokenizer_files import read_sentence_piece, read_tokenizer


class ModelTokenizer:
    """It speaks in the model's ids.

    Attributes:
        offset: The model's ids are the tokenizer's plus this. It is 1 unless id 0 is only padding.
        parser_options: With these, the `translation` parser gives the model's ids.
    """

    def __init__(self, option: str, path: str) -> None:
        self.path = path
        self.tokenizer = (read_tokenizer if option == "tokenizer" else read_sentence_piece)(path)
        if self.tokenizer.end_id is None:
            raise ValueError(
                f"{path} adds no end token, so a translation would never end. Convert the text with "
                "--end_token, and use the tokenizer that is written beside the records."
            )
        self.offset = int(self.tokenizer.pad_id != 0 or self.tokenizer.end_id == 0)
        self.size, self.end_id = self.tokenizer.size + self.offset, self.tokenizer.end_id + self.offset
        self.parser_options: dict[str, Any] = {option: path} | ({"reserve_zero": True} if self.offset else {})

    @classmethod
    def of(cls, config: Any) -> "ModelTokenizer":
        """The one that a translation task's config names."""
        given = {
            name: path for name in ("sentencepiece_model_path", "tokenizer") if (path := config.get(name))
        }
        if len(given) != 1:
            raise ValueError(
                "Set task.sentencepiece_model_path to the SentencePiece model's file, or else task.tokenizer "
                f"to any tokenizer's{', but not both' * bool(given)}."
            )
        return cls(*given.popitem())

    def decode(self, ids: Iterable[int]) -> str:
        """The text before the end token, without padding."""
        before_end = itertools.takewhile(self.end_id.__ne__, map(int, ids))
        return self.tokenizer.decode(each - self.offset for each in before_end if each)
