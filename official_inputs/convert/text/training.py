"""Trains a SentencePiece model on a corpus."""

import io
import itertools
import math
import re

import pyarrow.compute as pc

from official_inputs.convert.text.corpus import Corpus
from official_inputs.packages import needed_by
from official_inputs.tokens.tokenizer import SentencePiece

# SentencePiece needs some 30 bytes of memory for each, and more text hardly changes the pieces.
_TRAINING_CHARACTERS = 20_000_000
# It passes over a sentence of more than 4,192 bytes, and a character takes up to four.
_SENTENCE_CHARACTERS = 1000


def train_tokenizer(corpus: Corpus, size: int) -> SentencePiece:
    """Trains one model for all sides, of at most `size` pieces.

    It learns from texts that are spread evenly over the corpus.
    """
    with needed_by("Training a tokenizer"):
        import sentencepiece

    sides = (side for chunk in corpus.chunks("Counting") for side in chunk.sides)
    characters = sum(pc.sum(pc.utf8_length(side)).as_py() for side in sides)
    examples = (
        texts
        for chunk in corpus.chunks("Sampling")
        for texts in zip(*(side.to_pylist() for side in chunk.sides), strict=True)
    )
    sentences = (
        text[start : start + _SENTENCE_CHARACTERS]
        for texts in itertools.islice(examples, 0, None, math.ceil(characters / _TRAINING_CHARACTERS))
        for text in texts
        for start in range(0, len(text), _SENTENCE_CHARACTERS)
    )
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.Train(
            sentence_iterator=sentences,
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,  # So no character is ever unknown.
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise ValueError(
                f"--vocab_size={size} is too small: this text's characters and the 256 bytes take "
                f"{needed[1]} pieces. Use more than that."
            ) from None
        raise ValueError(f"SentencePiece can't learn --vocab_size={size} from this text: {error}") from None
    return SentencePiece(model.getvalue())
