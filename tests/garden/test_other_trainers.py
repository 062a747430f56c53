"""Our reader under trainers that know nothing of this package."""

import orbit
import pytest
import tensorflow as tf
from official.core import base_task, base_trainer, config_definitions, train_lib, train_utils

import official_inputs as oi
from official_inputs.garden.experiments.small import adam_trainer
from tests.frameworks.test_tf_keras import Recorder, sums_at
from tests.support import batches, to_number, write_numbered


class RecordingTask(base_task.Task):
    start_step = None

    def build_model(self):
        return Recorder()

    def build_inputs(self, params, input_context=None):
        reader = oi.garden.InputReader(params, parser_fn=to_number, start_step=self.start_step)
        return reader.read(input_context)

    def train_step(self, inputs, model, optimizer, metrics=None):
        model.train_step(inputs)
        return {self.loss: 0.0}


class OwnSteps(base_trainer.Trainer):
    def train_step(self, iterator):
        super().train_step(iterator)


@pytest.fixture
def data(tmp_path):
    files = write_numbered(tmp_path / "data", [100])
    return config_definitions.DataConfig(input_path=files, global_batch_size=4, is_training=True)


def train_to(step, data, folder, trainer_cls=base_trainer.Trainer, start_step=None, strategy=None):
    config = config_definitions.ExperimentConfig(
        task=config_definitions.TaskConfig(train_data=data), trainer=adam_trainer(step, 0.1, steps_per_loop=3)
    )
    config.trainer.optimizer_config.learning_rate.cosine.decay_steps = step
    task, strategy = RecordingTask(config.task, str(folder)), strategy or tf.distribute.get_strategy()
    task.start_step = start_step
    with strategy.scope():
        trainer = train_utils.create_trainer(config, task, True, False, trainer_cls=trainer_cls)
        runner = train_lib.OrbitExperimentRunner(
            strategy, task, "train", config, str(folder), trainer=trainer
        )
        runner.controller.train(step)
    return trainer.model.sums()


def expected(data, steps):
    return sums_at(oi.InputFn(data.input_path, None, "train", 4), range(steps))


def test_model_gardens_own_trainer_continues_the_input(tmp_path, data, two_replicas):
    train_to(4, data, tmp_path / "run")
    with pytest.raises(ValueError, match="seed was 0, and is 3"):
        train_to(9, data.replace(seed=3), tmp_path / "run")
    assert train_to(9, data, tmp_path / "run", strategy=two_replicas) == expected(data, 9)


def test_a_trainer_with_steps_of_its_own_starts_but_has_to_be_told_where_to_restart(tmp_path, data):
    assert train_to(4, data, tmp_path / "run", OwnSteps) == expected(data, 4)
    with pytest.raises(ValueError, match="continues at step 4.*OwnSteps.*start_step="):
        train_to(9, data, tmp_path / "run", OwnSteps)
    assert train_to(9, data, tmp_path / "run", OwnSteps, start_step=4) == expected(data, 9)


def test_an_orbit_trainer_is_refused_by_its_controllers_step(data):
    class Plain(orbit.StandardTrainer):
        def __init__(self):
            super().__init__(oi.garden.InputReader(data).read())

        def train_step(self, iterator):
            next(iterator)

    controller = orbit.Controller(
        trainer=Plain(), global_step=tf.Variable(5, dtype=tf.int64), steps_per_loop=1
    )
    with pytest.raises(ValueError, match="continues at step 5"):
        controller.train(6)


def test_a_loop_of_ones_own_is_refused_once_the_task_has_a_checkpoint(tmp_path, data):
    task = RecordingTask(None, str(tmp_path))
    with pytest.warns(UserWarning, match="starts at step 0"):
        assert batches(task.build_inputs(data), 1)
    tf.train.Checkpoint().save(tmp_path / "ckpt")
    with pytest.raises(ValueError, match="has a checkpoint.*start_step="):
        task.build_inputs(data)
