"""A SentencePiece model, checked to be one that zero-padded sequences can use."""

import os
import zlib

import tensorflow as tf

from official_inputs.errors import DataError, warn
from official_inputs.packages import needed_by

_MAKE_ONE = "Train one with pad_id=0, eos_id=1 and unk_id=2, as `official-inputs convert text` does."


class Vocabulary:
    """A SentencePiece model.

    Attributes:
        model: The bytes of its file.
        checksum: Tells it from other models.
    """

    def __init__(self, model: bytes) -> None:
        with needed_by("A SentencePiece model"):
            import sentencepiece

        self.model, self.checksum = model, zlib.crc32(model)
        self.processor = sentencepiece.SentencePieceProcessor()
        self.processor.LoadFromSerializedProto(model)
        self.size, self.eos_id = len(self.processor), self.processor.eos_id()

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Vocabulary":
        path = os.path.expanduser(path)
        if not tf.io.gfile.exists(path) or tf.io.gfile.isdir(path):
            raise DataError(f"The SentencePiece model {path} is not a file. Check the path.")
        with tf.io.gfile.GFile(path, "rb") as file:
            try:
                vocabulary = cls(file.read())
            except (RuntimeError, ValueError):
                raise DataError(
                    f"{path} is not a SentencePiece model. Give the .model file, not a .vocab or a .json."
                ) from None
        if vocabulary.eos_id < 1:
            raise DataError(f"{path} has no end token, or it is id 0, which is padding. {_MAKE_ONE}")
        if vocabulary.processor.IsUnknown(0):  # SentencePiece's default, so many models are like this.
            warn(f"In {path}, unknown characters get id 0, and so look like padding. {_MAKE_ONE}")
        elif not vocabulary.processor.IsControl(0):
            raise DataError(f"In {path}, id 0 is a piece of text, but here it is padding. {_MAKE_ONE}")
        return vocabulary

    def tokenize(self, texts: tf.Tensor) -> tf.RaggedTensor:
        """In the graph: each text's ids, and the end token."""
        # Pipelines of token ids have to run where only TensorFlow is installed.
        with needed_by("Tokenizing in the graph"):
            import tensorflow_text

        # Made here, the model is a part of the graph, and is saved and sent along with it.
        return tensorflow_text.SentencepieceTokenizer(self.model, add_eos=True).tokenize(texts)
