"""`convert criteo`: a label, 13 counts and 26 categories become what the `click_logs` parser reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from official_inputs.convert.tables.conversion import Recipe
from official_inputs.convert.tables.encodings import Encoding
from official_inputs.convert.tables.files import Chunk
from official_inputs.convert.tables.learning import Categories, Counts, Learner, Limits
from official_inputs.errors import DataError, counted

_COUNTS = [f"I{number}" for number in range(1, 14)]
_CATEGORIES = [f"C{number}" for number in range(1, 27)]
_NAMES = ["label", *_COUNTS, *_CATEGORIES]


class CriteoRecipe(Recipe):
    converter = "criteo"
    advice = "Correct or remove the row."

    def names(self, first_row: Sequence[str]) -> Sequence[str] | None:
        is_header = first_row[0][:1].isalpha() or "I1" in map(str.upper, first_row)
        if len(first_row) < len(_NAMES) - 1 or (any(first_row[len(_NAMES) :]) and not is_header):
            raise DataError(
                f"The first row has {counted(len(first_row), 'cell')}. Criteo's logs have a label, 13 counts "
                "and 26 categories, under no header or under label, I1 to I13 and C1 to C26. For other "
                "tables, use `convert csv`."
            )
        return None if is_header else _NAMES[-len(first_row) :]  # The test set has no labels.

    def learners(self, names: Sequence[str], limits: Limits) -> list[Learner]:
        if "label" not in map(str.lower, names):
            raise DataError(
                "The input has no labels, so it is not training data. Pass that data's --vocabulary."
            )
        return [
            Learner("label", "float", label=True),
            *(Counts(name, self.advice) for name in _COUNTS),
            *(Categories(name, limits) for name in _CATEGORIES),
        ]

    def features(
        self, encodings: Sequence[Encoding], values: Mapping[str, Any], chunk: Chunk
    ) -> dict[str, Any]:
        # A count has one id and its own value. A category has an id of its own and the value 1.
        sizes = field_sizes(encodings)
        rows = len(values["C1"])
        ids = np.stack([np.zeros(rows, np.int64)] * len(_COUNTS) + [values[name] for name in _CATEGORIES], 1)
        ids += np.cumsum(sizes) - sizes
        amounts = np.ones(ids.shape, np.float32)
        amounts[:, : len(_COUNTS)] = np.stack([values[name] for name in _COUNTS], 1)
        features = {
            "feat_ids": pa.FixedSizeListArray.from_arrays(ids.ravel(), len(sizes)),
            "feat_vals": pa.FixedSizeListArray.from_arrays(amounts.ravel(), len(sizes)),
        }
        if labels := chunk.get("label"):
            labels.refuse(~np.isin(labels.numbers, (0, 1)), f"is not 0 or 1. {self.advice}")
            features["label"] = values["label"]
        return features

    def summary(self, encodings: Sequence[Encoding], output: str) -> list[str]:
        sizes = field_sizes(encodings)
        return [f"For the click_logs parser: num_ids={sum(sizes)}, vocab_sizes={sizes[len(_COUNTS) :]}"]


def field_sizes(encodings: Sequence[Encoding]) -> list[int]:
    """The number of ids of each field."""
    fields = [each for each in encodings if not each.label]
    expected = [(name, "count") for name in _COUNTS] + [(name, "category") for name in _CATEGORIES]
    if [(each.name, each.kind) for each in fields] != expected:
        raise DataError("The --vocabulary file has lost Criteo's columns. Convert the training data again.")
    return [1 if each.kind == "count" else len(each.values) + 1 for each in fields]
