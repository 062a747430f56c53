"""One input pipeline as a command line describes it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal, Protocol, cast

import tensorflow as tf

from official_inputs.batching.buckets import Bucket
from official_inputs.errors import as_seed
from official_inputs.files.image_keys import LABEL_KEY
from official_inputs.files.images.recognising import images_at
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.inspection.inputs import Named
from official_inputs.modes import Mode
from official_inputs.ops.fitting import kernel_problem
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsing.parser import Parser, as_parser
from official_inputs.sources.images import Images
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.opening import refuse_for_records, source_at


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

    def named_files(self) -> Named:
        """What it reads."""

    def dataset(self, start_step: int) -> tf.data.Dataset:
        """The batches that the model gets from `start_step` on, with one host and one replica."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilePipeline:
    files: list[str]
    split: str | None
    of_images: dict[str, Any] = dataclasses.field(default_factory=dict)
    parser_name: str | None
    params: dict[str, Any]
    mode: Mode
    global_batch_size: int
    seed: int
    rows_per_record: int
    bucket_lengths: list[int] | Literal["auto"]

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
        return InputFn(
            self._source(),
            recipe.name,
            self.mode,
            self.global_batch_size,
            params=self.params,
            seed=self.seed,
            batching=recipe.bucket,
            native=not kernel_problem(),
        )

    def _source(self) -> IndexedSource:
        return source_at(
            self.files,
            split=self.split,
            of_images=self.of_images,
            is_multilabel=self._is_multilabel,
            rows_per_record=self.rows_per_record,
        )

    def suited_to_labels(self) -> "FilePipeline":
        """For `Images` and the classification parser: a copy that takes several labels, or none."""
        source = cast(Images, self._source())
        if LABEL_KEY not in SampleKeys(source._sample()).kinds and not self.params.get("label_field_key"):
            return dataclasses.replace(self, mode=Mode.PREDICT)
        if self._is_multilabel or self.of_images.get("labels") == "several":
            several = {"is_multilabel": True, "num_classes": len(source.class_names)}
            return dataclasses.replace(self, params=several | self.params)
        return self

    def named_files(self) -> Named:
        if not images_at(self.files, self.split):
            refuse_for_records(self.files, self.of_images)
        return Named(self.files, self.split, self.of_images, self._is_multilabel)

    @property
    def _is_multilabel(self) -> bool:
        return bool(self.params.get("is_multilabel"))

    def dataset(self, start_step: int) -> tf.data.Dataset:
        return dataset_from(self.input_fn, start_step, None)
