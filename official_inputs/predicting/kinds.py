"""The kinds of task that `predict` knows."""

from official.core.config_definitions import TaskConfig

from official_inputs.garden.catalogue import task_builder_of
from official_inputs.predicting.classification import ClassificationPredictor
from official_inputs.predicting.clicks import ClickPredictor
from official_inputs.predicting.detection import DetectionPredictor
from official_inputs.predicting.predictor import Predictor
from official_inputs.predicting.segmentation import SegmentationPredictor
from official_inputs.predicting.translation import TranslationPredictor

KINDS: dict[str, type[Predictor]] = {
    "classification": ClassificationPredictor,
    "detection": DetectionPredictor,
    "segmentation": SegmentationPredictor,
    "click prediction": ClickPredictor,
    "translation": TranslationPredictor,
}


def kind_of(config: TaskConfig) -> type[Predictor] | None:
    if not isinstance(builder := task_builder_of(config), type):
        return None
    return next((kind for kind in KINDS.values() if issubclass(builder, kind.task_type)), None)
