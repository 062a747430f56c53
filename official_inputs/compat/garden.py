"""Private names of Model Garden."""

import contextlib
import contextvars
import dataclasses
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from official.core import exp_factory, input_reader
from official.modeling import hyperparams

from official_inputs.compat.swapping import Function, Swaps


def registered_experiments() -> Mapping[str, Any]:
    """There is no public list. A name with a slash, such as wmt_transformer/large, is nested dicts here."""
    return exp_factory._REGISTERED_CONFIGS


_reading: contextvars.ContextVar[Function | None] = contextvars.ContextVar("reading", default=None)


def _diverted(initialise: Function) -> Function:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        # A subclass may use any private part of its base, so it is left alone.
        if (read := _reading.get()) is None or type(self) is not input_reader.InputReader:
            initialise(self, *args, **kwargs)
            return

        def own_read(*read_args: Any) -> Any:
            initialise(self, *args, **kwargs)
            return input_reader.InputReader.read(self, *read_args)

        self.read = functools.partial(read, own_read, args, kwargs)

    return __init__


_READER_SWAP = Swaps({(input_reader.InputReader, "__init__"): _diverted})


@contextlib.contextmanager
def readers_diverted(read: Function) -> Iterator[None]:
    """Each of Model Garden's `InputReader`s that this thread makes in the block leaves its `read` to ours.

    Ours first gets the reader's own `read`, and the args and kwargs that the reader was made with. The
    tasks name the class in their code, with no hook, and some import it under another name.
    """
    token = _reading.set(read)
    try:
        with _READER_SWAP:
            yield
    finally:
        _reading.reset(token)


@dataclasses.dataclass
class OpenConfig(hyperparams.Config):
    """A config that takes any key, even within a strict override of the config around it."""

    def _override(self, override_dict: Mapping[str, Any], is_strict: bool = True) -> None:
        super()._override(override_dict, is_strict=False)


class MaskRcnnHooks:
    """Comes before Model Garden's `MaskRCNNTask` in the bases. It has no public hook for its evaluator."""

    def _make_coco_metric(self) -> Any:
        raise NotImplementedError

    def _build_coco_metrics(self) -> None:
        self.coco_metric = self._make_coco_metric()


def set_vocabulary(task: Any, size: int, end_id: int, decode: Callable[[Any], str]) -> None:
    """Gives `TranslationTask` what its constructor would take from a SentencePiece model, and no other."""
    task._vocab_size, task._eos_id = size, end_id
    task._sp_tokenizer = types.SimpleNamespace(detokenize=lambda ids: tf.constant(decode(ids)))


def set_references(task: Any, references: list[str]) -> None:
    """What `TranslationTask` scores against. It would take them from a copy of the data that it writes."""
    task._references = references


def token_losses(task: Any, logits: Any, targets: Any) -> tuple[Any, Any]:
    """`TranslationTask`'s loss and weight for each token. Its public method gives only a batch's mean."""
    from official.nlp.tasks import translation

    smoothing = task.task_config.model.label_smoothing
    return translation._padded_cross_entropy_loss(logits, targets, smoothing, task._vocab_size)
