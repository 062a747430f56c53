"""Private names of Model Garden."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from official.core import exp_factory
from official.modeling import hyperparams


def registered_experiments() -> Mapping[str, Any]:
    """There is no public list. A name with a slash, such as wmt_transformer/large, is nested dicts here."""
    return exp_factory._REGISTERED_CONFIGS


@dataclasses.dataclass
class OpenConfig(hyperparams.Config):
    """A config that takes any key, even within a strict override of the config around it."""

    def _override(self, override_dict: Mapping[str, Any], is_strict: bool = True) -> None:
        super()._override(override_dict, is_strict=False)


class MaskRcnnHooks:
    """Comes before Model Garden's `MaskRCNNTask` in the bases. It has no public hook for its evaluator."""

    def _make_coco_metric(self) -> Any:
        raise NotImplementedError

    def _build_coco_metrics(self) -> None:
        self.coco_metric = self._make_coco_metric()


def set_logging_dir(task: Any, folder: str | None) -> None:
    """`TranslationTask` copies the validation data to a folder that its constructor is given."""
    task._logging_dir = folder


def set_references(task: Any, references: list[str]) -> None:
    """What `TranslationTask` scores against. It would take them from that copy."""
    task._references = references


def token_losses(task: Any, logits: Any, targets: Any) -> tuple[Any, Any]:
    """`TranslationTask`'s loss and weight for each token. Its public method gives only a batch's mean."""
    from official.nlp.tasks import translation

    smoothing = task.task_config.model.label_smoothing
    return translation._padded_cross_entropy_loss(logits, targets, smoothing, task._vocab_size)
