"""Detection tasks whose "model" answers from the ground truth, so that the score is known."""

import tensorflow as tf
import tf_keras
from official.core import config_definitions

import official_inputs as oi


def _right_answers(labels):
    truth = labels["groundtruths"]
    return {
        "detection_boxes": truth["boxes"] * tf.tile(labels["image_info"][:, 2:3], [1, 1, 2]),
        "detection_classes": truth["classes"],
        "detection_scores": tf.cast(truth["classes"] > 0, tf.float32),
        "num_detections": tf.reshape(truth["num_detections"], [-1]),
    }


class _Oracle:
    """Finds all objects, but in the images with the ids in `blind_to`."""

    blind_to = ()

    def validation_step(self, inputs, model, metrics=None):
        outputs, ids = _right_answers(inputs[1]), inputs[1]["groundtruths"]["source_id"]
        is_blind = tf.reduce_any(ids[:, None] == tf.constant(self.blind_to, tf.int64), 1)
        outputs["detection_classes"] *= tf.cast(~is_blind, tf.int64)[:, None]
        self.build_losses = lambda **_: (0.0,) * 4
        answer = lambda *_, **__: outputs  # noqa: E731
        answer.losses = []
        return super().validation_step(inputs, answer, metrics)


class Oracle(_Oracle, oi.garden.RetinaNetTask):
    pass


class MaskRCNNOracle(_Oracle, oi.garden.MaskRCNNTask):
    pass


def evaluator(task):
    config = config_definitions.ExperimentConfig(task=task.task_config)
    return oi.garden.Trainer(config, task, tf_keras.Model(), tf_keras.optimizers.SGD(), train=False)


def retinanet_scores(files, blind_to):
    """Of an evaluation in batches of 4, under the current strategy."""
    config, data = oi.garden.RetinaNetTaskConfig(), {"input_path": files, "global_batch_size": 4}
    config.override(
        {"model": {"num_classes": 8, "input_size": [16, 16, 3], "max_level": 3}, "validation_data": data}
    )
    task = Oracle(config)
    task.blind_to = blind_to
    return {name: float(x) for name, x in evaluator(task).evaluate(tf.constant(-1)).items() if name[0] == "A"}
