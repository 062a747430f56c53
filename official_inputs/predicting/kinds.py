"""The kinds of task that `predict` knows."""

from official.core import task_factory
from official.core.config_definitions import TaskConfig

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
    try:
        task_class = config.BUILDER or task_factory.get_task_cls(type(config))
    except LookupError:
        return None
    is_class = isinstance(task_class, type)  # A builder may be any function.
    return next(
        (kind for kind in KINDS.values() if is_class and issubclass(task_class, kind.task_type)), None
    )
