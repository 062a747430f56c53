"""`small_translation`: a first Transformer on one's own sentence pairs, sized for a CPU."""

import dataclasses
import logging
from typing import Any

import numpy as np
from official.core import exp_factory
from official.nlp.tasks.translation import EncDecoder, ModelConfig

from official_inputs.errors import as_int
from official_inputs.files.local_copies import local_copies
from official_inputs.files.suffixes import Suffix
from official_inputs.garden.experiments.small import SmallExperiment, adam_trainer, one_source
from official_inputs.garden.translation import TranslationDataConfig, TranslationTaskConfig
from official_inputs.parsers.sample import SampleKeys
from official_inputs.sources.indexed import IndexedSource
from official_inputs.tokens.text_records import stamp_of

_LOG = logging.getLogger(__name__)

_HELD_OUT, _MAX_HELD_OUT = 0.1, 1000  # Each is translated by beam search, which is slow.
_MIN_STEPS, _MAX_STEPS = 500, 20_000


@dataclasses.dataclass
class SmallTranslationExperiment(SmallExperiment):
    def prepare(self, model_dir: str) -> None:
        """Finds the tokenizer, the buckets and the steps, where the config leaves them open."""
        task, train, validation = self.task, self.task.train_data, self.task.validation_data
        self.require_data("small_translation")
        source = one_source(
            train if train.holdout else train.replace(group=None, stratify=None), "small_translation"
        )
        if not task.sentencepiece_model_path and not task.get("tokenizer"):
            task.override(_tokenizer_beside(train, source))
        count = int(np.clip(_HELD_OUT * len(source), 1, _MAX_HELD_OUT))
        self.validate_on_training_source(_HELD_OUT if train.group or validation.group else count)
        for data in (train, validation):
            if not data.bucket_lengths and not data.static_batch:
                data.bucket_lengths = _lengths_up_to(as_int("max_seq_length", data.max_seq_length, 2))
        # Left open, a translation would be limited to its batch's length, which depends on the reference.
        task.model.decode_max_length = task.model.decode_max_length or validation.max_seq_length
        if not self.trainer.train_steps:
            steps = len(source) // as_int("global_batch_size", train.global_batch_size, 1)
            self.trainer.train_steps = int(np.clip(steps, _MIN_STEPS, _MAX_STEPS))
        vocabulary = task.sentencepiece_model_path or task.tokenizer
        _LOG.info("The vocabulary is %s. %d steps.", vocabulary, self.trainer.train_steps)
        super().prepare(model_dir)


def _tokenizer_beside(data: TranslationDataConfig, source: IndexedSource) -> dict[str, str]:
    """The task's field for the tokenizer that lies beside the records, with its path."""
    stamp = stamp_of(SampleKeys([source[0]]).values)
    pads_with_zero = not stamp or not stamp.special_ids or stamp.special_ids[0] == 0
    if path := source.info.tokenizer:
        is_own = path.endswith(Suffix.SENTENCE_PIECE) and pads_with_zero
        path = local_copies([path], data.local_copy)[0] if data.local_copy else path
        return {"sentencepiece_model_path" if is_own else "tokenizer": path}
    raise ValueError(
        "There is no SentencePiece model beside the records, where `convert text` puts it, and no other "
        "tokenizer. Pass --params_override=task.tokenizer=FILE."
    )


def _lengths_up_to(longest: int) -> list[int]:
    """Bucket lengths from 8 to `longest`. They lie close together, since a new shape costs a CPU nothing."""
    lengths = [min(8, longest)]
    while lengths[-1] < longest:
        lengths.append(min(lengths[-1] + max(1, lengths[-1] // 8), longest))
    return lengths


@exp_factory.register_config_factory("small_translation")
def small_translation() -> SmallTranslationExperiment:
    # A run this short doesn't overfit, so it has no dropout.
    layers = {
        "num_layers": 1,
        "num_attention_heads": 4,
        "intermediate_size": 256,
        "dropout_rate": 0.0,
        "attention_dropout_rate": 0.0,
        "intermediate_dropout": 0.0,
    }
    data: dict[str, Any] = {
        "global_batch_size": 32,
        "batch_in_tokens": False,
        "max_seq_length": 64,
        "drop_remainder": False,
    }
    model = ModelConfig(
        encoder=EncDecoder(**layers),
        decoder=EncDecoder(**layers),
        embedding_width=96,
        dropout_rate=0.0,
        beam_size=2,
    )
    return SmallTranslationExperiment(
        task=TranslationTaskConfig(
            model=model,
            train_data=TranslationDataConfig(is_training=True, **data),
            validation_data=TranslationDataConfig(is_training=False, **data),
        ),
        trainer=adam_trainer(0, 0.005, steps_per_loop=20),
    )
