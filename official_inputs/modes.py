"""What a pipeline is for."""

import enum


class Mode(str, enum.Enum):
    """The purpose of a pipeline. The values are Model Garden's mode keys, and may be given in their place.

    Attributes:
        TRAIN: "train". Shuffled, augmented and endless by default.
        EVAL: "eval". Every example once, in file order, with its labels.
        PREDICT: "predict". As `EVAL`, but built-in parsers need no labels, and padding adds no weights.
        PREDICT_WITH_GT: "predict_with_gt". As `EVAL`, and the `detection` parser adds `groundtruths`.
    """

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "predict"
    PREDICT_WITH_GT = "predict_with_gt"

    def __str__(self) -> str:
        return self.value
