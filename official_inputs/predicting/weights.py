"""Gives a model the weights that its validation used."""

import tensorflow as tf
import tf_keras
from official.core import config_definitions
from official.modeling import optimization

from official_inputs.errors import DataError


class Weights:
    """A checkpoint, or the latest in a folder. Make it right after the model, as the trainer does."""

    def __init__(
        self, model: tf_keras.Model, config: config_definitions.ExperimentConfig, place: str
    ) -> None:
        prefix = place.removesuffix(".index")
        self.path = prefix if tf.io.gfile.exists(f"{prefix}.index") else tf.train.latest_checkpoint(place)
        if not self.path:
            raise DataError(f"There is no checkpoint at {place}. Train first, or check the path.")
        self._model, self._averaged, self._optimizer = model, [], None
        if ema := config.trainer.optimizer_config.ema:
            only_trainable = ema.trainable_weights_only
            self._optimizer = optimization.ExponentialMovingAverage(
                tf_keras.optimizers.legacy.SGD(), only_trainable
            )
            self._optimizer.shadow_copy(model)
            self._averaged = model.trainable_variables if only_trainable else model.variables

    def restore(self) -> None:
        """Call it once the model has been traced, since some layers make their variables only then."""
        try:
            tf.train.Checkpoint(model=self._model).read(
                self.path
            ).expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError) as error:
            raise DataError(
                f"The checkpoint {self.path} is of another model than the config describes. If the run had "
                f"a task of its own, pass its --experiment and --import. {str(error)[:200]}"
            ) from None
        if self._optimizer:
            tf.train.Checkpoint(model=self._model, optimizer=self._optimizer).read(self.path).expect_partial()
            for variable in self._averaged:
                variable.assign(self._optimizer.get_slot(variable, "average"))
