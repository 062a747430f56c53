"""Click prediction: a CSV file of each row's probability."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.convert.tables.encodings import VOCABULARY_SUFFIX
from official_inputs.files.outputs import companions
from official_inputs.garden.experiments.wide_and_deep import WideAndDeepTask
from official_inputs.garden.reading import info_of
from official_inputs.predicting.click_rows import click_rows, refuse_other_vocabulary
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples, are_records
from official_inputs.predicting.outputs import csv_file
from official_inputs.predicting.predictor import Outputs, Predictor
from official_inputs.predicting.scores import Confusions

_BATCH_ROWS = 4096


class ClickPredictor(Predictor):
    task_type, experiments, options = WideAndDeepTask, ("wide_and_deep",), ("vocabulary",)
    source, result, noun = "ROWS.csv", "predictions.csv", "row"

    @classmethod
    def describe(cls, task: Any) -> Description:
        config = task.task_config
        vocabulary = info_of(config.train_data).files.get(VOCABULARY_SUFFIX)
        return Description(
            parser=task.parser_of(config.validation_data),
            params=task._options(config.validation_data),
            files={"vocabulary": vocabulary} if vocabulary else {},
        )

    def examples(self) -> Examples:
        request, model = self.request, self.task.task_config.model
        trained = self.description.files.get("vocabulary")
        if request.validation or are_records(request.inputs):
            if request.vocabulary:
                raise ValueError(
                    "--vocabulary goes with a CSV file, and records hold ids already. Remove it."
                )
            examples = super().examples()
            for vocabulary in companions(examples.paths, VOCABULARY_SUFFIX) if trained else ():
                refuse_other_vocabulary(vocabulary, trained, model.num_ids)
            return examples
        if request.split:
            raise ValueError("--split goes with a folder of records. Name the CSV files instead.")
        if not (vocabulary := request.vocabulary or trained or ""):
            raise ValueError(
                f"{request.model_dir} has no vocabulary to give a CSV file's values ids. Pass "
                f"--vocabulary=PREFIX{VOCABULARY_SUFFIX}, which `convert criteo` wrote for training."
            )
        refuse_other_vocabulary(vocabulary, trained, model.num_ids)
        rows = click_rows(request.inputs, vocabulary)
        first = list(itertools.islice(rows, 100))
        sample = [each.payload for each in first if not each.problem]
        return Examples(itertools.chain(first, rows), sample=sample)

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
        header = ["file", "row", "probability", *["label", "loss"] * self._has_labels]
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
