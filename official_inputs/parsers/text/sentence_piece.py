"""SentencePiece models, the only tokenizers that also run in a graph."""

import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from official_inputs.errors import DataError
from official_inputs.packages import needed_by
from official_inputs.parsers.text.templates import BARE_PAIR, BARE_TEXT, Ids, bert_templates
from official_inputs.parsers.text.text_records import MODEL_SUFFIX
from official_inputs.parsers.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf


class SentencePiece(Tokenizer):
    """It adds its end token to a text, and no start token."""

    suffix = MODEL_SUFFIX

    def __init__(self, model: bytes) -> None:
        with needed_by("A SentencePiece model"):
            import sentencepiece

        self.content, self.checksum = model, zlib.crc32(model)
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.LoadFromSerializedProto(model)
        self.size, self._zero_is_text = len(processor), not (processor.IsUnknown(0) or processor.IsControl(0))
        # Most models have no padding token, and their users pad with the unknown one.
        self._pad_id = processor.pad_id() if processor.pad_id() >= 0 else None if self._zero_is_text else 0
        self.pads_with_unknown = self._pad_id == processor.unk_id()
        self.template, self.classifier_templates = BARE_TEXT, (BARE_TEXT, BARE_PAIR)
        cls, sep = self.id_of("[CLS]"), self.id_of("[SEP]")
        if cls is not None and sep is not None:  # As ALBERT's and DeBERTa's have.
            self.classifier_templates = bert_templates(cls, sep)
        if processor.eos_id() >= 0:
            self._add_end(processor.eos_id())

    def pad_with_zero(self, path: str) -> None:
        """For Model Garden's `sentencepiece_model_path`, with which id 0 is padding."""
        advice = "Give it as the option tokenizer instead."
        if not self.end_id:
            raise DataError(f"{path} has no end token, or it is id 0, which is padding here. {advice}")
        if self._zero_is_text:
            raise DataError(f"In {path}, id 0 is a piece of text, but here it is padding. {advice}")
        self._pad_id, self.pads_with_unknown = 0, self._processor.IsUnknown(0)

    def bare_ids(self, texts: list[str]) -> Ids:
        rows = self._processor.Encode(texts)
        return Ids.of(rows, rows)

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.Decode(list(map(int, ids)))

    def id_of(self, token: str) -> int | None:
        found = self._processor.PieceToId(token)
        return found if self.token_of(found) == token else None

    def token_of(self, token_id: int) -> str:
        return self._processor.IdToPiece(token_id)

    def special_tokens(self) -> list[str]:
        return [self.token_of(each) for each in range(self.size) if self._processor.IsControl(each)]

    def in_graph(self, texts: "tf.Tensor") -> "tf.RaggedTensor":
        """Each text's ids, and the model's own end token."""
        # Pipelines of token ids have to run where only TensorFlow is installed.
        with needed_by("Tokenizing in the graph"):
            import tensorflow_text

        # Made here, the model is a part of the graph, and is saved and sent along with it.
        has_end = self._processor.eos_id() >= 0
        return tensorflow_text.SentencepieceTokenizer(self.content, add_eos=has_end).tokenize(texts)
