"""What a pipeline is for."""

import enum


class Mode(str, enum.Enum):
    """The purpose of a pipeline. The values are Model Garden's mode keys."""

    TRAIN = "train"
    EVAL = "eval"
    PREDICT = "predict"
    PREDICT_WITH_GT = "predict_with_gt"

    def __str__(self) -> str:
        return self.value
