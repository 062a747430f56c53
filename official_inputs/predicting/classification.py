"""Classification: a CSV file of each image's likeliest classes."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import counted
from official_inputs.files.image_keys import CLASS_NAME_KEY
from official_inputs.garden.classification import ClassificationTask
from official_inputs.info.class_lists import some_classes
from official_inputs.inspection.contact_sheet import Tile
from official_inputs.parsers.vision.class_labels import LABEL_KEYS, one_hot_length
from official_inputs.predicting.class_names import stored_names
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.image_predictor import ImagePredictor
from official_inputs.predicting.outputs import csv_file
from official_inputs.predicting.predictor import Outputs
from official_inputs.predicting.request import Request
from official_inputs.predicting.scores import Confusions, UnknownClasses
from official_inputs.terminal import printable

_SEPARATOR = "|"  # As `convert images --labels=several` reads it.


class ClassificationPredictor(ImagePredictor):
    task_type, experiments = ClassificationTask, ("small_classifier",)
    options, result = (*ImagePredictor.options, "labels", "label_column", "top_k"), "predictions.csv"

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        super().__init__(task, description, request)
        self._names = list(map(self.description.name_of, range(task.task_config.model.num_classes)))
        self._labels = {name: label for label, name in enumerate(self._names)}
        self._labels |= {name: label for name, label in self.label_of.items() if label < len(self._names)}
        self._is_multilabel, self._top_k = bool(description.params.get("is_multilabel")), request.top_k or 1
        if self._top_k > len(self._names):
            raise ValueError(
                f"--top_k={self._top_k} is more than the model's {len(self._names)} classes. Lower it."
            )
        self._unknown = UnknownClasses(len(self._names), self._names.__getitem__)
        self._confusions = Confusions(self._unknown.name_of, "Images")
        self._scored, self._with_loss, self._right, self._loss = 0, 0, 0, 0.0

    @classmethod
    def describe(cls, task: Any) -> Description:
        data = task.task_config.validation_data
        params = task._options(data)
        parser = task.parser_of(data)
        return Description(parser=parser, params=params, id_offset=params.get("label_offset", 0))

    @classmethod
    def with_names(cls, task: Any, description: Description) -> Description:
        offset, count = description.id_offset, task.task_config.model.num_classes
        names = stored_names(task, description.params, range(-offset, count - offset), objects=False)
        return dataclasses.replace(
            description, classes={label + offset: name for label, name in names.items()}
        )

    def folder_classes(self) -> Collection[str]:
        return self._labels

    def labels_of_lists(self) -> str:
        return "several" if self._is_multilabel else "one"

    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        logits = tf.cast(self.task.inference_step(inputs, self.model), tf.float32)
        return {
            "logits": logits,
            "probabilities": (tf.sigmoid if self._is_multilabel else tf.nn.softmax)(logits),
        }

    def serve(self, inputs: Any) -> dict[str, tf.Tensor]:
        outputs = self.forward(inputs)
        return {"class": tf.gather(self._names, tf.argmax(outputs.pop("logits"), 1)), **outputs}

    @contextlib.contextmanager
    def writing(self, examples: Examples, path: str) -> Iterator[None]:
        params, keys = self.description.params, examples.keys
        self._key = next(
            (key for key in (params.get("label_field_key"), *LABEL_KEYS) if key in keys.kinds), ""
        )
        stated = params.get("stored_one_hot") and CLASS_NAME_KEY not in keys.kinds
        self._is_one_hot = stated or (
            params.get("stored_one_hot") is None and one_hot_length(keys.values(self._key))
        )
        self._has_labels = examples.has_labels or bool(self._key)
        header = ["file", "class", "probability"]
        header += [f"{name}_{rank}" for rank in range(2, self._top_k + 1) for name in header[1:]]
        if self._is_multilabel:
            header.append("classes")
        if self._has_labels:
            header += ["true_class", "loss"]
        with csv_file(path, header) as self._add_row:
            yield

    def _true_names(self, example: Example) -> list[str] | None:
        """None for an image with no label."""
        if not example.has(self._key):
            return None if example.labels is None else list(map(self._as_written, example.labels))
        stored = [value for value in example.values(self._key) if isinstance(value, int)]
        stored = np.flatnonzero(stored).tolist() if self._is_one_hot else stored
        labels = [value + self.description.id_offset for value in stored]
        names, texts = list(map(self.description.name_of, labels)), example.texts(CLASS_NAME_KEY)
        if self._key == LABEL_KEYS[0] and len(texts) == len(stored):
            for n, (label, text) in enumerate(zip(labels, texts, strict=True)):
                # Of classes that have one name, all but the first have their label after it.
                if self.goes_by_name(text, label) and names[n] != f"{text} ({stored[n]})":
                    names[n] = self._as_written(text)
        return names if names or self._is_multilabel else None

    def _as_written(self, name: str) -> str:
        return self._names[self._labels[name]] if name in self._labels else name

    def _predicted(self, logits: np.ndarray) -> list[int]:
        ranked = np.argsort(-logits, kind="stable")
        return ranked[: np.sum(logits >= 0) if self._is_multilabel else 1].tolist()

    def write(self, example: Example, outputs: Outputs) -> float:
        logits, row = outputs["logits"], list[Any]([example.name])
        for label in np.argsort(-logits, kind="stable")[: self._top_k]:
            row += [self._names[label], outputs["probabilities"][label]]
        if self._is_multilabel:
            row.append(_SEPARATOR.join(self._names[label] for label in self._predicted(logits)))
        if (names := self._true_names(example)) is None:
            self._add_row(row)
            return 0
        loss = self._score(names, logits)
        self._add_row([*row, _SEPARATOR.join(names), loss])
        return loss or 0

    def _score(self, names: list[str], logits: np.ndarray) -> float | None:
        """Counts the result, and returns its cross-entropy. A class that the model lacks has none."""
        if not self._is_multilabel:
            names = [_SEPARATOR.join(names)]
        true = [
            self._labels[name] if name in self._labels else self._unknown.label_of(name) for name in names
        ]
        predicted = self._predicted(logits)
        if self._is_multilabel:
            for label in {*true, *predicted}:
                self._confusions.add(label if label in true else None, label if label in predicted else None)
        else:
            self._confusions.add(true[0], predicted[0])
        self._scored += 1
        self._right += set(true) == set(predicted)
        if max(true, default=0) >= len(logits):
            return None
        logits = logits.astype(float)
        total = np.logaddexp(0, logits).sum() if self._is_multilabel else np.logaddexp.reduce(logits)
        loss = float(total - logits[list(set(true))].sum())
        self._with_loss += 1
        self._loss += loss
        return loss

    def write_bad(self, example: Example) -> None:
        self._add_row([example.name])

    def tile(self, example: Example, pixels: np.ndarray, outputs: Outputs) -> Tile:
        def shown(name: str) -> str:
            return f"class {name}" if name.isdecimal() else name

        found = {self._names[n]: outputs["probabilities"][n] for n in self._predicted(outputs["logits"])}
        lines = [", ".join(f"{shown(name)} ({share:.0%})" for name, share in found.items()) or "no class"]
        if (names := self._true_names(example)) is not None:
            true = ", ".join(map(shown, names)) or "none"
            lines.append("right" if set(names) == found.keys() else f"wrong: it is {true}")
        return Tile(pixels, "\n".join([*map(printable, lines), example.short_name]), [])

    def summary(self) -> list[str]:
        if not self._with_loss:
            return [self.no_scores(self._unknown.names)] if self._scored else []
        title = "All classes right" if self._is_multilabel else "Accuracy"
        lines = self._confusions.lines()
        loss = f"Loss: {self._loss / self._with_loss:.4f}"
        if lacking := self._scored - self._with_loss:
            unknown = some_classes(self._unknown.names)
            lines.append(f"The model lacks {unknown}, so it is wrong on {counted(lacking, 'image')}.")
            loss += f" (of the other {self._with_loss:,})"
        return [
            *lines,
            f"{title}: {self._right / self._scored:.4f} ({self._right:,} of {self._scored:,})",
            loss,
        ]
