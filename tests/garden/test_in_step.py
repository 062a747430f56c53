import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import official_inputs as oi
from tests.scenes import scene_record
from tests.support import callbacks_in, write_records

pytestmark = pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")


class Detector(tf_keras.Model):
    """A convolution for each level, which is all that RetinaNet's losses need."""

    def __init__(self):
        super().__init__()
        self.heads = [tf_keras.layers.Conv2D(9 * 12, 2**level, 2**level) for level in (3, 4)]

    def call(self, images, training=None):
        outputs = {str(level): head(images) for level, head in enumerate(self.heads, 3)}
        return {
            "cls_outputs": {level: each[..., : 9 * 8] for level, each in outputs.items()},
            "box_outputs": {level: each[..., 9 * 8 :] for level, each in outputs.items()},
        }


def retinanet(data):
    config = oi.garden.RetinaNetTaskConfig()
    parser = {"aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 1.5}
    model = {"num_classes": 8, "input_size": [48, 64, 3], "max_level": 4}
    config.override({"model": model, "train_data": data | {"parser": parser}})
    return oi.garden.RetinaNetTask, config, Detector()


def classification(data):
    config = oi.garden.ClassificationTaskConfig()
    config.override({"model": {"num_classes": 8, "input_size": [48, 64, 3]}, "train_data": data})
    layers = [tf_keras.layers.Flatten(), tf_keras.layers.Dense(8)]
    return oi.garden.ClassificationTask, config, tf_keras.Sequential(layers)


@pytest.mark.parametrize("make", [retinanet, classification])
def test_the_loss_is_the_same_when_a_compiled_step_preprocesses(tmp_path, make):
    tf_keras.utils.set_random_seed(0)
    files = write_records(tmp_path / "a", (scene_record(n, class__label=n) for n in range(8)))
    params = {"mean": 100, "stddev": 30}
    kind, config, model = make({"input_path": files, "global_batch_size": 8, "params": params})
    optimizer, losses, sizes = tf_keras.optimizers.legacy.SGD(0.0), [], []
    for in_step in (False, True):
        task = kind(config.replace(preprocess_in_step=in_step))
        dataset = task.build_inputs(config.train_data)
        assert "kernel" in callbacks_in(dataset)
        batch = next(iter(dataset))
        sizes.append(sum(each.numpy().nbytes for each in tf.nest.flatten(batch)))
        step = tf.function(task.train_step, jit_compile=True) if in_step else task.train_step
        losses.append(step(batch, model, optimizer)["loss"])
    np.testing.assert_allclose(*losses, rtol=2e-3)  # Pixels are rounded to whole levels.
    assert sizes[1] < sizes[0] / 3


def test_uint8_for_the_model_is_refused(tmp_path):
    kind, config, _ = classification({"input_path": tmp_path.name, "dtype": "uint8"})
    with pytest.raises(ValueError, match="dtype='uint8' asks for none"):
        kind(config.replace(preprocess_in_step=True)).build_inputs(config.train_data)
