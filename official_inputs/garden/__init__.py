"""Model Garden and Orbit on this input pipeline. Importing it registers the tasks and experiments."""

from official_inputs.garden import experiments  # noqa: F401
from official_inputs.garden.classification import ClassificationTask, ClassificationTaskConfig
from official_inputs.garden.data_config import DataConfig
from official_inputs.garden.detection import (
    MaskRCNNTask,
    MaskRCNNTaskConfig,
    RetinaNetTask,
    RetinaNetTaskConfig,
)
from official_inputs.garden.takeover.input_reader import InputReader
from official_inputs.garden.trainer import Trainer
from official_inputs.garden.translation import TranslationTask, TranslationTaskConfig

__all__ = [
    "ClassificationTask",
    "ClassificationTaskConfig",
    "DataConfig",
    "InputReader",
    "MaskRCNNTask",
    "MaskRCNNTaskConfig",
    "RetinaNetTask",
    "RetinaNetTaskConfig",
    "Trainer",
    "TranslationTask",
    "TranslationTaskConfig",
]
