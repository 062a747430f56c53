"""Trains a small image classifier in a plain Orbit loop. A restart continues the run, data included.

python experiments/orbit_loop.py --train_data='data/train-*' --num_classes=10 --model_dir=runs/orbit
"""

import orbit
import tensorflow as tf
import tf_keras
from absl import app, flags

import official_inputs as oi

TRAIN_DATA = flags.DEFINE_string("train_data", None, "The training records.", required=True)
NUM_CLASSES = flags.DEFINE_integer("num_classes", None, "The number of classes.", required=True)
MODEL_DIR = flags.DEFINE_string("model_dir", None, "The folder for checkpoints.", required=True)
IMAGE_SIZE = flags.DEFINE_integer("image_size", 64, "The side of the model's input.")
BATCH_SIZE = flags.DEFINE_integer("batch_size", 64, "The global batch size.")
STEPS = flags.DEFINE_integer("steps", 1000, "The step to train to.")


class Trainer(orbit.StandardTrainer):
    def __init__(self) -> None:
        super().__init__(train_dataset=None)  # It is set once the step is known.
        convolution = tf_keras.layers.Conv2D(
            32, 5, 4, activation="relu", input_shape=[IMAGE_SIZE.value] * 2 + [3]
        )
        self.model = tf_keras.Sequential(
            [convolution, tf_keras.layers.Flatten(), tf_keras.layers.Dense(NUM_CLASSES.value)]
        )
        self.optimizer = tf_keras.optimizers.Adam()
        self.optimizer.build(self.model.trainable_variables)
        self.loss = tf_keras.metrics.Mean()

    def train_step(self, iterator: tf.distribute.DistributedIterator) -> None:
        def on_replica(images: tf.Tensor, labels: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(
                    labels, self.model(images, training=True)
                )
                loss = tf.nn.compute_average_loss(losses)
            self.optimizer.minimize(loss, self.model.trainable_variables, tape)
            self.loss.update_state(losses)

        tf.distribute.get_strategy().run(on_replica, next(iterator))

    def train_loop_begin(self) -> None:
        self.loss.reset_state()

    def train_loop_end(self) -> dict[str, tf.Tensor]:
        return {"loss": self.loss.result()}


def main(_: list[str]) -> None:
    strategy = tf.distribute.MirroredStrategy()
    params = {"output_size": IMAGE_SIZE.value, "num_classes": NUM_CLASSES.value}
    train = oi.InputFn(TRAIN_DATA.value, "classification", oi.Mode.TRAIN, BATCH_SIZE.value, params=params)

    tf_keras.utils.set_random_seed(0)
    fingerprint = tf.Variable(train.fingerprint)
    with strategy.scope():
        trainer = Trainer()
        step = trainer.optimizer.iterations
        checkpoint = tf.train.Checkpoint(
            model=trainer.model, optimizer=trainer.optimizer, fingerprint=fingerprint
        )
        manager = tf.train.CheckpointManager(
            checkpoint, MODEL_DIR.value, 2, step_counter=step, checkpoint_interval=100
        )
        controller = orbit.Controller(
            global_step=step, trainer=trainer, steps_per_loop=100, checkpoint_manager=manager
        )

        # The controller has restored any checkpoint by now, so the input can start where the model is.
        if fingerprint.numpy().decode() != train.fingerprint:
            raise ValueError("The checkpoint is of another input. Undo the change, or use a new --model_dir.")
        trainer.train_dataset = orbit.utils.make_distributed_dataset(strategy, train.replace(start_step=step))
        controller.train(STEPS.value)


if __name__ == "__main__":
    app.run(main)
