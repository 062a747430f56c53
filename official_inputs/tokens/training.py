"""Trains a SentencePiece model."""

import io
import math
import re
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from official_inputs.packages import needed_by
from official_inputs.problems import Refusal, option
from official_inputs.tokens.tokenizer import SentencePiece

# SentencePiece needs some 30 bytes of memory for each, and more text hardly changes the pieces.
_TRAINING_CHARACTERS = 20_000_000
# It passes over a sentence of more than 4,192 bytes, and a character takes up to four.
_SENTENCE_CHARACTERS = 1000
# A longer text is sampled in stretches, or one line could hold far more than is needed.
_STRETCH_CHARACTERS = 1_000_000


def train_tokenizer(read: Callable[[str], Iterable[Sequence[pa.Array]]], size: int) -> SentencePiece | None:
    """One model for all sides, learned from texts that are spread evenly. None if there is no text.

    Args:
        read: Starts a pass with a title. It gives some examples at a time, as an array for each side.
        size: The most pieces.
    """
    with needed_by("Training a tokenizer"):
        import sentencepiece

    characters = sum(
        pc.sum(pc.utf8_length(side)).as_py() or 0 for sides in read("Counting") for side in sides
    )
    if not characters:
        return None
    examples = (
        texts for sides in read("Sampling") for texts in zip(*(s.to_pylist() for s in sides), strict=True)
    )
    step = math.ceil(characters / _TRAINING_CHARACTERS)
    sentences = (
        text[start : start + _SENTENCE_CHARACTERS]
        for number, texts in enumerate(examples)
        for text in texts
        for start in range(0, len(text), _SENTENCE_CHARACTERS)
        if (number + start // _STRETCH_CHARACTERS) % step == 0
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
            cause = f"is too small: this text's characters and the 256 bytes take {needed[1]} pieces"
            raise Refusal("", f"{option('vocab_size', size)} {cause}", "Use more than that.") from None
        cause = f"SentencePiece can't learn {option('vocab_size', size)} from this text: {error}"
        raise Refusal("", cause) from None
    return SentencePiece(model.getvalue())
