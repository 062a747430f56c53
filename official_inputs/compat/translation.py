"""Private names of Model Garden's `TranslationTask`, whose constructor takes only a SentencePiece model."""

import types
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def set_vocabulary(task: Any, size: int, end_id: int, decode: Callable[[Any], str]) -> None:
    """Gives the task all that its constructor would take from that model."""
    task._vocab_size, task._eos_id = size, end_id
    task._sp_tokenizer = types.SimpleNamespace(detokenize=lambda ids: tf.constant(decode(ids)))
