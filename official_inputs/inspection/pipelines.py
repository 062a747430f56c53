"""One input pipeline as a command line describes it."""

import dataclasses
import functools
from typing import Any, Protocol

import tensorflow as tf

import official_inputs as oi
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.modes import Mode
from official_inputs.sources.tfrecords import TFRecords


class Pipeline(Protocol):
    """It reads nothing until it is asked for its input function, which damaged files may deny it."""

    @property
    def input_fn(self) -> InputFn: ...

    @property
    def rebatched(self) -> bool:
        """Whether a task parses and batches by itself, so that `input_fn` only gives it the records."""

    def dataset(self, start_step: int) -> tf.data.Dataset:
        """What the model gets, on one replica."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class FilePipeline:
    files: list[str]
    split: str | None
    parser_name: str | None
    params: dict[str, Any]
    mode: Mode
    global_batch_size: int
    seed: int
    rows_per_record: int
    bucket_lengths: list[int]

    rebatched = False

    @functools.cached_property
    def input_fn(self) -> InputFn:
        if self.parser_name:  # A wrong option is named before the files are indexed.
            oi.make_parser(self.parser_name, self.params, self.mode)
        rows: dict[str, Any] = {"rows_per_record": self.rows_per_record} if self.rows_per_record > 1 else {}
        buckets: dict[str, Any] = {"batching": oi.Bucket(self.bucket_lengths)} if self.bucket_lengths else {}
        return InputFn(
            TFRecords(self.files, split=self.split, **rows),
            self.parser_name,
            self.mode,
            self.global_batch_size,
            params=self.params,
            seed=self.seed,
            **buckets,
        )

    def dataset(self, start_step: int) -> tf.data.Dataset:
        return dataset_from(self.input_fn, start_step, None)
