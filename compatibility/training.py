"""Training runs that note which records each step got, and can be continued from their checkpoints."""

import contextlib

import tensorflow as tf
import tf_keras

import official_inputs as oi
from compatibility.data.numbered import to_number

BATCH_SIZE = 4
_MOST_STEPS = 12


class Recorder(tf_keras.Model):
    """Keeps each step's record numbers in a variable, which a checkpoint stores like a weight."""

    def __init__(self):
        super().__init__()
        self.seen = tf.Variable(tf.zeros([_MOST_STEPS, BATCH_SIZE], tf.int64), trainable=False)
        self.count = tf.Variable(0, trainable=False)
        self.built = True

    def train_step(self, batch):
        # A pair of sentences has no number, so the sum of its token ids stands in.
        numbers = tf.cast(tf.reduce_sum(batch["inputs"], 1), tf.int64) if isinstance(batch, dict) else batch
        self.seen.scatter_nd_update([[self.count]], [numbers])
        self.count.assign_add(1)
        return {}

    def steps(self) -> list[list[int]]:
        return self.seen.numpy()[: self.count.numpy()].tolist()


class _PreemptedError(Exception):
    pass


def keras_fit(
    files: str, backup: object, parser=to_number, *, stop_after: int | None = None, **options
) -> list[list[int]]:
    """Fits two epochs of 4 steps, with a backup every 3. Returns the records of all steps so far."""
    fn, model = oi.InputFn(files, parser, "train", BATCH_SIZE, **options), Recorder()

    def preempt(batch, logs):
        if model.count.numpy() == stop_after:
            raise _PreemptedError

    callbacks = [
        oi.BackupAndResume(fn, backup, save_freq=3),
        tf_keras.callbacks.LambdaCallback(on_batch_end=preempt),
    ]
    model.compile("sgd")
    with contextlib.suppress(_PreemptedError):
        model.fit(fn, steps_per_epoch=4, epochs=2, callbacks=callbacks, verbose=0)
    return model.steps()


def garden_train(files: str, model_dir: object, steps: int, **fields) -> list[list[int]]:
    """Trains a Model Garden task up to step `steps`. Returns the records of all steps so far."""
    from official.core import base_task, config_definitions, train_lib, train_utils

    class RecordingTask(base_task.Task):
        def build_model(self):
            return Recorder()

        def build_inputs(self, params, input_context=None):
            return oi.garden.InputReader(params, parser_fn=to_number).read(input_context)

        def train_step(self, inputs, model, optimizer, metrics=None):
            model.train_step(inputs)
            return {self.loss: 0.0}

    data = oi.garden.DataConfig(
        input_path=files, global_batch_size=BATCH_SIZE, is_training=True, **{"seed": 0} | fields
    )
    config = config_definitions.ExperimentConfig(task=config_definitions.TaskConfig(train_data=data))
    config.trainer.override(
        {
            "train_steps": steps,
            "steps_per_loop": 3,
            "summary_interval": 3,
            "checkpoint_interval": 3,
            "max_to_keep": 1,
            "preemption_on_demand_checkpoint": False,  # It asks Google's metadata server.
            "optimizer_config": {"optimizer": {"type": "sgd"}, "learning_rate": {"type": "constant"}},
        }
    )
    task = RecordingTask(config.task, str(model_dir))
    trainer = train_utils.create_trainer(config, task, True, False, trainer_cls=oi.garden.Trainer)
    strategy = tf.distribute.get_strategy()
    model, _ = train_lib.run_experiment(strategy, task, "train", config, str(model_dir), trainer=trainer)
    return model.steps()
