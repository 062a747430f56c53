"""One input pipeline as a command line describes it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal, Protocol

import tensorflow as tf

from official_inputs.batching.buckets import Bucket
from official_inputs.errors import as_seed
from official_inputs.files.image_keys import IMAGE_KEY, LABEL_KEY
from official_inputs.files.suffixes import Suffix
from official_inputs.frameworks import resuming
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.modes import Mode
from official_inputs.order.shuffles import ceil_div
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsing.parser import Parser, as_parser
from official_inputs.problems import WrongOptions
from official_inputs.sources.opening import Input
from official_inputs.tokens.text_records import STAMP_KEY, WORD_IDS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a pipeline parses and batches its records.

    Attributes:
        parser: It may still have to be fitted to a sample. For no parser, it has no function.
        name: The parser's, if it was given by name.
    """

    parser: Parser
    name: str | None
    params: Mapping[str, Any]
    global_batch_size: int
    seed: int
    rows_per_record: int
    bucket: Bucket | None
    rebatched: bool = False


class PipelineSpec(Protocol):
    """A pipeline for a command to inspect, given by files or by an experiment.

    Making one reads no file, so damaged files raise only when a member is used.
    """

    @property
    def mode(self) -> Mode: ...

    @property
    def recipe(self) -> Recipe: ...

    @property
    def input_fn(self) -> InputFn: ...

    @property
    def rebatched(self) -> bool:
        """Whether a task parses and batches by itself, so that `input_fn` only gives it the records."""

    def inputs(self) -> list[Input]:
        """What it reads."""

    def dataset(self, start_step: int) -> tf.data.Dataset:
        """The batches that the model gets from `start_step` on, with one host and one replica."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilePipeline:
    files: list[str]
    split: str | None
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    parser_name: str | None
    params: dict[str, Any]
    mode: Mode
    global_batch_size: int
    seed: int
    rows_per_record: int
    bucket_lengths: list[int] | Literal["auto"]
    run_folder: str | None = None  # That of a run whose changes it takes.

    rebatched = False

    @functools.cached_property
    def recipe(self) -> Recipe:
        return Recipe(
            parser=as_parser(self.parser_name, self.params, self.mode),
            name=self.parser_name,
            params=self.params,
            global_batch_size=self.global_batch_size,
            seed=as_seed(self.seed),
            rows_per_record=self.rows_per_record,
            bucket=Bucket(self.bucket_lengths) if self.bucket_lengths else None,
        )

    @functools.cached_property
    def input_fn(self) -> InputFn:
        recipe = self.recipe  # A wrong option is named before the files are indexed.
        source, params = self.input.open(rows_per_record=self.rows_per_record), self.params
        if recipe.name == "language_model" and "sentencepiece_model_path" not in params:
            params = {"tokenizer": source.info.tokenizer} | params  # So that its ids show as text.
        fn = InputFn(
            source,
            recipe.name,
            self.mode,
            self.global_batch_size,
            params=params,
            seed=self.seed,
            batching=recipe.bucket,
        )
        if self.run_folder:
            resuming.replay(fn, self.run_folder)
        return fn

    @functools.cached_property
    def input(self) -> Input:
        classifies, is_multilabel = self.parser_name == "classification", self.params.get("is_multilabel")
        return Input(self.files, self.split, self.options, classifies, bool(is_multilabel))

    def inputs(self) -> list[Input]:
        if self.input.is_records:
            self.input.check_records()
        return [self.input]

    def with_usual_parser(self) -> "FilePipeline":
        """For data that describes itself: a copy with the parser that suits it, if it has none."""
        if self.input.is_records:
            if self.params and not self.parser_name:
                raise WrongOptions("--params goes with --parser")
            return self
        source = self.input.open(rows_per_record=self.rows_per_record)
        info, keys = source.info, SampleKeys(source._sample()).kinds
        rows = source._rows_per_record()
        size = ceil_div(self.global_batch_size, rows) * rows
        same = dataclasses.replace(self, rows_per_record=rows, global_batch_size=size)
        if self.parser_name:
            return same
        name, params, mode = None, dict[str, Any](), self.mode
        if Suffix.LABEL_MAP in info.files:
            name = "detection"
        elif Suffix.MASK_VALUES in info.files:
            name = "segmentation"
        elif IMAGE_KEY in keys:
            name = "classification"
            if LABEL_KEY not in keys and not self.params.get("label_field_key"):
                mode = Mode.PREDICT
            elif self.input.is_multilabel or self.options.get("labels") == "several":
                params = {
                    "is_multilabel": True,
                    "num_classes": len(info.class_names),
                    "stored_one_hot": False,
                }
        elif STAMP_KEY in keys:
            is_pair = any(key.startswith("targets") for key in keys)
            name = (
                "text_classification" if WORD_IDS in keys else "translation" if is_pair else "language_model"
            )
            params = {"tokenizer": info.tokenizer}
        elif Suffix.SCHEMA in info.files:
            name, params = "features", {"schema": info.files[Suffix.SCHEMA]}
        elif Suffix.VOCABULARY in info.files:
            name = "click_logs"
        return dataclasses.replace(same, parser_name=name, params=params | self.params, mode=mode)

    def dataset(self, start_step: int) -> tf.data.Dataset:
        return dataset_from(self.input_fn, start_step, None)
