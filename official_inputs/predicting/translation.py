"""Translation: a line for each line or record."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from official_inputs.files.finding import find_files
from official_inputs.files.text import lines_of
from official_inputs.garden.translation import TranslationTask
from official_inputs.predicting.description import Description
from official_inputs.predicting.examples import Example, Examples
from official_inputs.predicting.outputs import text_file
from official_inputs.predicting.predictor import Outputs, Predictor
from official_inputs.predicting.request import Request
from official_inputs.prepare.writing import record_of
from official_inputs.tokens.text_records import TEXT, is_packed

_BATCH_SIZE = 32


class TranslationPredictor(Predictor):
    task_type, experiments = TranslationTask, ("small_translation",)
    source, result, noun = "LINES.txt", "translations.txt", "line"

    def __init__(self, task: Any, description: Description, request: Request) -> None:
        task.task_config.model.padded_decode = False  # It is for TPUs, and needs a fixed batch size.
        super().__init__(task, description, request)
        self._tokenizer, params = task.tokenizer.tokenizer, description.params
        sides = [params.get("src_lang") or "inputs", params.get("tgt_lang") or "targets"]
        self._source_key, self._target_key = sides[:: -1 if params.get("reverse_translation") else 1]
        self._scored: list[tuple[str, str]] = []

    @classmethod
    def describe(cls, task: Any) -> Description:
        config, data = task.task_config, task.task_config.validation_data
        files = {
            name: config.get(name) for name in ("sentencepiece_model_path", "tokenizer") if config.get(name)
        }
        return Description(parser=task.parser_of(data), params=task._options(data), files=files)

    def examples(self) -> Examples:
        if self.request.validation or self.are_records():
            examples = super().examples()
            if is_packed(examples.keys.kinds):
                raise ValueError(
                    "The records are packed, so each holds several sentences. Give the text file."
                )
            return dataclasses.replace(examples, items=map(self._checked, examples.items))
        paths = [
            path
            for each in self.request.inputs
            for path in find_files(each, self.request.split, any_format=True)
        ]
        count = sum(1 for path in paths for _ in lines_of(path))  # Which finds a fault before the slow part.
        return Examples(map(self._checked, self._each_line(paths)), count, [self._record("")])

    def _record(self, line: str) -> bytes:
        # A blank line's row needs a token, though its result is not used.
        (ids,) = self._tokenizer.encode([line if line.strip() else "?"])
        return record_of({self._source_key: list(ids), self._source_key + TEXT: line})

    def _each_line(self, paths: list[str]) -> Iterator[Example]:
        numbers = itertools.count()
        for path in paths:
            for at, line in enumerate(lines_of(path), 1):
                yield Example(f"{path}, line {at:,}", next(numbers), self._record(line), place=(path, at))

    def _checked(self, example: Example) -> Example:
        """The parser would cut a long line, and its translation would lack the rest."""
        limit, source = self.description.params.get("max_seq_length"), self._text(example, self._source_key)
        if limit and source and (length := len(self._tokenizer.encode([source])[0])) > limit:
            example.problem = (
                f"it has {length:,} tokens, and the model takes {limit}. Split it into shorter lines."
            )
        return example

    def batch_size(self, examples: Examples) -> int:
        return _BATCH_SIZE

    def forward(self, inputs: Any) -> dict[str, tf.Tensor]:
        return {"ids": self.model({"inputs": inputs["inputs"]}, training=False)["outputs"]}

    @contextlib.contextmanager
    def writing(self, examples: Examples, path: str) -> Iterator[None]:
        with text_file(path) as file:
            self._append = file.write
            yield

    def _text(self, example: Example, key: str) -> str | None:
        if not (values := example.values(key + TEXT) or example.values(key)):
            return None
        is_text = isinstance(values[0], bytes)
        return values[0].decode(errors="replace") if is_text else self._tokenizer.decode(values)

    def write(self, example: Example, outputs: Outputs) -> float:
        source = self._text(example, self._source_key) or ""
        text = self.task.tokenizer.decode(outputs["ids"].tolist()) if source.strip() else ""
        self._add(example, text)
        return 0

    def write_bad(self, example: Example) -> None:
        self._add(example, "")

    def _add(self, example: Example, text: str) -> None:
        self._append(" ".join(text.splitlines()) + "\n")
        if (target := self._text(example, self._target_key)) is not None:
            self._scored.append((text, target))

    def summary(self) -> list[str]:
        if not self._scored:
            return []
        import sacrebleu

        translations, references = map(list, zip(*self._scored, strict=True))
        return [f"SacreBLEU: {sacrebleu.corpus_bleu(translations, [references]).score:.4f}"]
