"""Criteo's columns become the two lists that the `click_logs` parser reads."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from official_inputs.files.suffixes import Suffix
from official_inputs.formats.criteo import CATEGORIES, COUNTS
from official_inputs.formats.options import VocabularyOptions
from official_inputs.formats.plan import Plan
from official_inputs.info.vocabulary import Encoding
from official_inputs.prepare.cells import Column
from official_inputs.prepare.columns import Columns
from official_inputs.prepare.learning import Categories, Counts, Learner, OwnKind
from official_inputs.problems import Refusal, option


class Clicks(Columns):
    option_groups = (VocabularyOptions,)
    suffixes = (Suffix.VOCABULARY,)

    @classmethod
    def is_needed(cls, plan: Plan) -> bool:
        return plan.format == "criteo"

    def learners(self) -> list[Learner]:
        if "label" not in map(str.lower, self.plan.columns):
            way_out = f"Pass that data's {option('vocabulary')}."
            raise Refusal(self.options.path, "it has no labels, so it is not training data", way_out)
        kinds = {"label": OwnKind, **dict.fromkeys(COUNTS, Counts), **dict.fromkeys(CATEGORIES, Categories)}
        return [kind(name, self.options, are_cells=True) for name, kind in kinds.items()]

    def learned(self, learner: Learner) -> Encoding:
        is_label = learner.encoding.name == "label"
        return Encoding(name="label", kind="float", label=True) if is_label else learner.finish()

    def features_of(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        # A count has one id and its own value. A category has an id of its own and the value 1.
        sizes, values = field_sizes(self.encodings), super().features_of(batch)
        ids = np.stack(
            [np.zeros(len(batch), np.int64)] * len(COUNTS) + [values[name] for name in CATEGORIES], 1
        )
        ids += np.cumsum(sizes) - sizes
        amounts = np.ones(ids.shape, np.float32)
        amounts[:, : len(COUNTS)] = np.stack([values[name] for name in COUNTS], 1)
        features = {
            "feat_ids": pa.FixedSizeListArray.from_arrays(ids.ravel(), len(sizes)),
            "feat_vals": pa.FixedSizeListArray.from_arrays(amounts.ravel(), len(sizes)),
        }
        if "label" not in values:
            return features
        labels = Column.of(batch, "label").cells()
        labels.refuse(~np.isin(labels.numbers, (0, 1)), "is not 0 or 1", "Correct or remove the row.")
        return features | {"label": values["label"]}

    def companions(self) -> Mapping[str, str | bytes]:
        return {Suffix.VOCABULARY: super().companions()[Suffix.VOCABULARY]}

    def summary(self, prefix: str) -> list[str]:
        sizes = field_sizes(self.encodings)
        use = f"For the click_logs parser: num_ids={sum(sizes)}, vocab_sizes={sizes[len(COUNTS) :]}"
        return [*self.losses(), use, *self.how_to_go_on(prefix)]


def field_sizes(encodings: Sequence[Encoding]) -> list[int]:
    """The number of ids of each field."""
    fields = [each for each in encodings if not each.label]
    expected = [(name, "count") for name in COUNTS] + [(name, "category") for name in CATEGORIES]
    if [(each.name, each.kind) for each in fields] != expected:
        raise Refusal("The vocabulary", "it has lost Criteo's columns", "Convert the training data again.")
    return [1 if each.kind == "count" else len(each.values) + 1 for each in fields]
