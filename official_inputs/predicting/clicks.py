"""Click prediction: a CSV file of each row's probability."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
import pyarrow as pa
import tensorflow as tf

from official_inputs.errors import DataError
from official_inputs.files.outputs import companions
from official_inputs.files.suffixes import Suffix
from official_inputs.formats.batches import PLACE
from official_inputs.garden.experiments.wide_and_deep import WideAndDeepTask
from official_inputs.garden.reading import info_of
from official_inputs.info.vocabulary import Encoding, read_vocabulary
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples, of_rows
from official_inputs.predicting.outputs import csv_file
from official_inputs.predicting.predictor import Outputs, Predictor
from official_inputs.predicting.scores import Confusions
from official_inputs.prepare.cells import Column
from official_inputs.prepare.clicks import Clicks, field_sizes
from official_inputs.prepare.conversion import Conversion
from official_inputs.prepare.serializer import serialized
from official_inputs.problems import Refusal, Report, as_flag
from official_inputs.sources.opening import Input
from official_inputs.terminal import quoted

_BATCH_ROWS = 4096


class ClickPredictor(Predictor):
    task_type, experiments, options = WideAndDeepTask, ("wide_and_deep",), ("vocabulary",)
    source, result, noun = "ROWS.csv", "predictions.csv", "row"

    @classmethod
    def describe(cls, task: Any) -> Description:
        config = task.task_config
        vocabulary = info_of(config.train_data).files.get(Suffix.VOCABULARY)
        return Description(
            parser=task.parser_of(config.validation_data),
            params=task._options(config.validation_data),
            files={"vocabulary": vocabulary} if vocabulary else {},
        )

    def examples(self) -> Examples:
        request, model = self.request, self.task.task_config.model
        trained = self.description.files.get("vocabulary")
        if request.validation or self.are_records():
            if request.vocabulary:
                raise ValueError(
                    "--vocabulary goes with a CSV file, and records hold ids already. Remove it."
                )
            examples = super().examples()
            if trained:
                for vocabulary in companions(examples.paths, Suffix.VOCABULARY):
                    refuse_other_vocabulary(vocabulary, trained, model.num_ids)
            return examples
        if not (vocabulary := request.vocabulary or trained or ""):
            raise ValueError(
                f"{request.model_dir} has no vocabulary to give a CSV file's values ids. Pass "
                f"--vocabulary=PREFIX{Suffix.VOCABULARY}, which `convert criteo` wrote for training."
            )
        refuse_other_vocabulary(vocabulary, trained, model.num_ids)
        report, options = Report(as_flag), {"format": "criteo", **request.convert, "vocabulary": vocabulary}
        conversions = (Input(path, request.split, options).conversion(report) for path in request.inputs)
        return of_rows(_rows(conversions), None, report)

    def rows_per_record(self, examples: Examples) -> int:
        longest = max(map(len, examples.keys.values("feat_ids")), default=0)
        return max(longest // self.task.task_config.model.num_fields, 1)

    def batch_size(self, examples: Examples) -> int:
        return max(_BATCH_ROWS // self.rows_per_record(examples), 1)

    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        logits = tf.reshape(self.task.inference_step(inputs, self.model), [-1, self._rows])
        return {"logits": logits, "probabilities": tf.sigmoid(logits)}

    def parse_function(self, examples: Examples) -> Any:
        self._rows = self.rows_per_record(examples)
        return super().parse_function(examples)

    @contextlib.contextmanager
    def writing(self, examples: Examples, path: str) -> Iterator[None]:
        self._has_labels, self._are_records = "label" in examples.keys.kinds, examples.count is not None
        self._confusions, self._loss = Confusions(["no click", "click"].__getitem__, "Rows"), 0.0
        header = ["file", "row", "probability", *(["label", "loss"] if self._has_labels else [])]
        with csv_file(path, header) as self._add_row:
            yield

    def _places(self, example: Example) -> Iterator[tuple[str, int]]:
        """A CSV file's rows are numbered as a spreadsheet shows them, and those in records from 1."""
        path, number = example.place or ("", 0)
        return ((path, number * self._rows + self._are_records + n) for n in range(self._rows))

    def write(self, example: Example, outputs: Outputs) -> float:
        labels = example.values("label") if self._has_labels else []
        columns = zip(
            self._places(example), outputs["logits"].tolist(), outputs["probabilities"].tolist(), strict=True
        )
        for n, (place, logit, probability) in enumerate(columns):
            if len(labels) != self._rows:
                self._add_row([*place, probability])
                continue
            loss = float(np.logaddexp(0, logit)) - labels[n] * logit
            self._add_row([*place, probability, labels[n], loss])
            self._confusions.add(int(labels[n] >= 0.5), int(logit >= 0))
            self._loss += loss
        return 0

    def write_bad(self, example: Example) -> None:
        for place in self._places(example):
            self._add_row(place)

    def summary(self) -> list[str]:
        if not (total := self._confusions.total):
            return []
        return [
            "With a probability from 0.5 taken for a click:",
            *self._confusions.lines(),
            f"Accuracy: {self._confusions.right / total:.4f} ({self._confusions.right:,} of {total:,})",
            f"Loss: {self._loss / total:.4f}",
        ]


def refuse_other_vocabulary(vocabulary: str, trained: str | None, num_ids: int) -> None:
    """Raises unless `vocabulary` gives the ids of the one that was `trained` on, or without it, as many."""
    if trained and _fields(vocabulary) != _fields(trained):
        raise DataError(
            f"{vocabulary} gives values other ids than the model has learned. Predict on the CSV file, with "
            f"no --vocabulary, or convert it with --vocabulary={quoted(trained)}."
        )
    if not trained and (size := sum(field_sizes(_fields(vocabulary)))) != num_ids:
        raise DataError(
            f"{vocabulary} has {size:,} ids, and the model {num_ids:,}. Give the training data's. If it is "
            "that, convert the rows with it, and predict on those records."
        )


def _fields(vocabulary: str) -> list[Encoding]:
    return [each for each in read_vocabulary(vocabulary, "criteo") if not each.label]


def _rows(conversions: Iterable[Conversion]) -> Iterator[Example]:
    """An example for each row. One with a bad cell has a `problem`, and one with no 0 or 1 has no label."""
    numbers = itertools.count()
    for conversion in conversions:
        conversion.fit()
        step = cast(Clicks, conversion.steps[0])
        step.stored = [each for each in step.stored if not each.label]
        for batch in conversion.read(step.reads, "Reading", conversion.report):
            wheres, rows = (each.to_pylist() for each in batch[PLACE].flatten())
            for where, row, record in zip(map(os.fsdecode, wheres), rows, _records(step, batch), strict=True):
                example = Example(f"{where} {row:,}", next(numbers), place=(where.removesuffix(", row"), row))
                if isinstance(record, Refusal):
                    example.problem = record.problem.text(as_flag).removeprefix(f"{example.name}, ")
                else:
                    example.payload = record
                yield example


def _records(step: Clicks, batch: pa.RecordBatch) -> Iterator[bytes | Refusal]:
    """A record or a refusal for each row. Refusals are narrowed down by halves."""
    try:
        features = step.features_of(batch)
    except Refusal as refusal:
        if half := len(batch) // 2:
            yield from itertools.chain(_records(step, batch[:half]), _records(step, batch[half:]))
        else:
            yield refusal
        return
    if "label" in batch.schema.names:
        cells = Column.of(batch, "label").cells()
        labels = cells.numbers[cells.picks]
        features["label"] = pa.array(labels, mask=~np.isin(labels, (0, 1)))
    yield from serialized(pa.record_batch(features)).to_pylist()
