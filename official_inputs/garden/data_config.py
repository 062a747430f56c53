"""Model Garden's `DataConfig` with this package's options, and the input function that one describes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from official.core import config_definitions
from official.modeling import hyperparams

from official_inputs.input_fn import InputFn
from official_inputs.modes import Mode
from official_inputs.sources.tfrecords import TFRecords


@dataclasses.dataclass
class ParserParams(hyperparams.Config):
    """A parser's options. Any key may be set, since the parser checks them."""

    def _override(self, override_dict: Mapping[str, Any], is_strict: bool = True) -> None:
        super()._override(override_dict, is_strict=False)


@dataclasses.dataclass
class DataConfig(config_definitions.DataConfig):
    """Model Garden's fields, and those of `InputFn` and `TFRecords` that it lacks.

    Attributes:
        parser: A registered parser's name. Left empty, the task's own.
        params: The parser's options, beyond those that the task takes from the model's config.
        remainder: "partial", "pad" or "drop". It takes the place of `drop_remainder`.
        num_examples: Uses only this many of the first records.
        split: In a folder, the word that picks the files.
        index: The folder for the index.
        block_bytes: See `TFRecords`.
        threads: The size of a private thread pool.
    """

    parser: str = ""
    params: ParserParams = dataclasses.field(default_factory=ParserParams)
    remainder: str | None = None
    num_examples: int | None = None
    split: str | None = None
    index: str | None = None
    block_bytes: int | None = None
    threads: int | None = None


def mode_of(config: config_definitions.DataConfig) -> Mode:
    return Mode.TRAIN if config.is_training else Mode.EVAL


def input_fn(
    config: config_definitions.DataConfig, parser: Any, *, remainder: str, **arguments: Any
) -> InputFn:
    """The input function for `config`, which is Model Garden's or ours. Its own `remainder` comes first."""
    source = TFRecords(
        config.input_path,
        split=config.get("split"),
        index=config.get("index"),
        block_bytes=config.get("block_bytes"),
    )
    return InputFn(
        source,
        parser,
        mode_of(config),
        config.global_batch_size,
        seed=config.seed or 0,
        num_examples=config.get("num_examples"),
        remainder=config.get("remainder") or remainder,
        threads=config.get("threads"),
        **arguments,
    )
