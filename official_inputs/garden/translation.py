"""Model Garden's translation task on the `translation` parser."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, cast

import tensorflow as tf
import tf_keras
from official.core import base_task, task_factory
from official.nlp.data.wmt_dataloader import WMTDataConfig
from official.nlp.tasks import translation

from official_inputs.compat import garden as compat
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.tasks import OwnInputs, exact_input_fn, known_to, rows_of_all_workers, with_params
from official_inputs.input_fn import InputFn
from official_inputs.modes import Mode
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.text.translation import TranslationOptions
from official_inputs.sources.indexed import IndexedSource
from official_inputs.tokens.text_records import TEXT, is_packed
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
                f"to any tokenizer's{', but not both' if given else ''}."
            )
        return cls(*given.popitem())

    def decode(self, ids: Iterable[int]) -> str:
        """The text before the end token, without padding."""
        before_end = itertools.takewhile(self.end_id.__ne__, map(int, ids))
        return self.tokenizer.decode(each - self.offset for each in before_end if each)


@dataclasses.dataclass
class TranslationDataConfig(WMTDataConfig, DataConfig):
    """Model Garden's fields for translation, and ours.

    Attributes:
        batch_in_tokens: In training, `global_batch_size` counts tokens, as in Model Garden, and not pairs.
    """

    batch_in_tokens: bool = True


@dataclasses.dataclass
class TranslationTaskConfig(translation.TranslationConfig):
    """The config of `TranslationTask`. It adds to Model Garden's.

    Its data configs get the fields of `DataConfig`, and `batch_in_tokens`. While that is true, as by default,
    training's `global_batch_size` counts tokens, as in Model Garden. A step then has
    `global_batch_size / max_seq_length` pairs, however short they are.

    Attributes:
        tokenizer: The file of any tokenizer that adds an end token, in place of `sentencepiece_model_path`.
            The model takes id 0 for padding, so unless it is, the task sets the parser's `reserve_zero`.
    """

    tokenizer: str = ""
    train_data: TranslationDataConfig = dataclasses.field(
        default_factory=lambda: TranslationDataConfig(is_training=True)
    )
    validation_data: TranslationDataConfig = dataclasses.field(
        default_factory=lambda: TranslationDataConfig(is_training=False)
    )


@task_factory.register_task_cls(TranslationTaskConfig)
class TranslationTask(OwnInputs, translation.TranslationTask):
    """Model Garden's translation task, with a loss and BLEU that count every validation pair once.

    It takes `TranslationTaskConfig` or Model Garden's config, and reads with the `translation` parser.

    - Validation takes `src_lang`, `tgt_lang` and `params` from training unless it has its own. So
      `task.train_data.params.reverse_translation=true` trains the other direction.
    - BLEU compares with the whole stored text, and covers the pairs of all workers.
    - Packed and joined records are refused, because Model Garden's model doesn't keep a row's examples apart.

    Args:
        params: The config.
        logging_dir: As for any task of Model Garden's.
        name: Likewise.
    """

    parser_name = "translation"

    def __init__(self, params: Any, logging_dir: str | None = None, name: str | None = None) -> None:
        self.tokenizer = ModelTokenizer.of(params)
        # Model Garden's constructor reads a SentencePiece model, and copies the validation data to pad it.
        base_task.Task.__init__(self, params, logging_dir, name)
        compat.set_vocabulary(self, self.tokenizer.size, self.tokenizer.end_id, self.tokenizer.decode)
        self._replicas = tf.distribute.get_strategy().num_replicas_in_sync

    def make_input_fn(self, data: WMTDataConfig) -> InputFn:
        if data.is_training and data.get("batch_in_tokens", True):
            data = data.replace(global_batch_size=self._pairs_in(data))
        fn = exact_input_fn(data, self.parser_of(data), self._options(data))
        if is_packed(SampleKeys(fn.source._sample()).kinds):
            raise ValueError(
                "The records are packed, but Model Garden's Transformer would let a row's examples attend "
                "to each other. Convert the text without --pack or --join."
            )
        return fn

    def _pairs_in(self, data: WMTDataConfig) -> int:
        """The pairs of a step, from a batch size in tokens: as many as Model Garden's static batches hold."""
        least = self._replicas * data.max_seq_length
        if data.global_batch_size < least:
            raise ValueError(
                f"global_batch_size={data.global_batch_size} counts tokens here, and one pair for each "
                f"replica may take {least}. Raise it, or set batch_in_tokens=false to count pairs."
            )
        return data.global_batch_size // least * self._replicas

    def _options(self, data: WMTDataConfig) -> dict[str, Any]:
        training = self.task_config.train_data
        options = {
            **self.tokenizer.parser_options,
            "max_seq_length": data.max_seq_length,
            "static_batch": data.static_batch,
            "src_lang": data.src_lang or training.get("src_lang"),
            "tgt_lang": data.tgt_lang or training.get("tgt_lang"),
        }
        return with_params(options, data, training)

    def validation_step(
        self, inputs: dict[str, tf.Tensor], model: tf_keras.Model, metrics: Any = None
    ) -> Any:
        sources, targets = inputs["inputs"], inputs["targets"]
        losses, weights = compat.token_losses(
            self, model({"inputs": sources, "targets": targets}, training=False), targets
        )
        rows = {
            "unique_ids": inputs["unique_id"],
            "inputs": sources,
            "outputs": model({"inputs": sources}, training=False)["outputs"],
            "losses": tf.reduce_sum(losses, axis=1),
            "tokens": tf.reduce_sum(weights, axis=1),
        }
        return rows_of_all_workers(rows, fill=self.tokenizer.end_id)

    def aggregate_logs(self, state: Any = None, step_outputs: Any = None) -> dict[int, Any]:
        """Collects the results by record number, so that padding, which repeats a row, doesn't count."""
        state = {} if state is None else state
        columns = (step_outputs[name] for name in ("unique_ids", "inputs", "outputs", "losses", "tokens"))
        for replica in zip(*columns, strict=True):
            for number, *row in zip(*(column.numpy() for column in replica), strict=True):
                state[int(number)] = row
        return state

    def reduce_aggregated_logs(self, aggregated_logs: Any, global_step: Any = None) -> dict[str, float]:
        numbers = sorted(aggregated_logs)
        sources, outputs, losses, tokens = zip(*(aggregated_logs[n] for n in numbers), strict=True)
        references = self._read_references()
        compat.set_references(self, [references[number] for number in numbers])
        scores = super().reduce_aggregated_logs(dict(enumerate(zip(sources, outputs, strict=True))))
        return {"validation_loss": float(sum(losses) / sum(tokens)), **scores}

    def _read_references(self) -> list[str]:
        """Each validation record's whole target for BLEU: its stored text, or else its decoded ids."""
        data = self.task_config.validation_data
        source = cast(IndexedSource, self.input_fn(data).source)  # A Mix is for training only.
        options = TranslationOptions(**known_to(TranslationOptions, self._options(data)))
        key = options.stored_keys(SampleKeys([source[0]]), Mode.EVAL)["targets"]

        def reference(record: bytes) -> str:
            features = tf.train.Example.FromString(record).features.feature
            texts = features[key + TEXT].bytes_list.value or features[key].bytes_list.value
            ids = features[key].int64_list.value
            return texts[0].decode(errors="replace") if texts else self.tokenizer.tokenizer.decode(ids)

        return list(map(reference, source))
