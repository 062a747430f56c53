import collections
import sys

import numpy as np
import pytest
import tensorflow as tf
from official.vision.ops import augment

from official_inputs.ops import autoaugment, colours
from official_inputs.ops.autoaugment import AutoAugment, three_augment
from tests.support import picture

IMAGE = np.asarray(picture(0, 12, 16))


def _many(function, count):
    def one(number):
        return function(tf.constant(IMAGE), tf.stack([number, 1]))

    run = tf.function(lambda: tf.map_fn(one, tf.range(count), fn_output_signature=tf.uint8), autograph=False)
    return run().numpy().astype(int)


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2.0])
def test_blur_agrees_with_model_garden(sigma):
    expected = augment.gaussian_filter2d(IMAGE.astype(np.float32), 3, sigma)
    np.testing.assert_allclose(colours.blur(tf.constant(IMAGE), tf.constant(sigma)), expected, atol=0.501)


def test_three_augment_does_one_of_three_things_each_as_often():
    grey, solarized = augment.grayscale(IMAGE).numpy(), augment.solarize(tf.constant(IMAGE), 128).numpy()
    most_blurred = augment.gaussian_filter2d(IMAGE.astype(np.float32), 3, 2.0).numpy()
    results = _many(three_augment, 600)
    is_grey, is_solarized = (np.abs(results - each).max((1, 2, 3)) <= 1 for each in (grey, solarized))
    blurs = np.abs(results[~is_grey & ~is_solarized] - IMAGE).mean((1, 2, 3))
    np.testing.assert_allclose([is_grey.sum(), is_solarized.sum(), len(blurs)], 200, atol=40)
    assert blurs.min() == 0
    assert blurs.max() == pytest.approx(np.abs(most_blurred - IMAGE).mean(), rel=0.05)


def test_a_policy_gives_model_gardens_results_as_often():
    """This one has no random sign or place, so its results can be listed."""
    policy, expected = augment.AutoAugment.panoptic_deeplab_policy(), []
    arguments = augment.level_to_arg(100, 250)
    for steps in policy:
        outcomes = [(tf.constant(IMAGE), 1 / len(policy))]
        for name, chance, level in steps:
            outcomes = [
                pair
                for image, share in outcomes
                for pair in (
                    (image, share * (1 - chance)),
                    (augment.NAME_TO_FUNC[name](image, *arguments[name](level)), share * chance),
                )
            ]
        expected += outcomes
    known = np.array([image for image, _ in expected], int)
    results = _many(AutoAugment(augmentation_name="panoptic_deeplab_policy"), 2000)
    distances = np.abs(results[:, None] - known).mean((2, 3, 4))
    assert distances.min(1).max() < 3  # Model Garden rounds down, and equalising makes that more.
    same = np.abs(known[:, None] - known).mean((2, 3, 4)).argmin(1)
    shares, found = collections.Counter(), collections.Counter(distances.argmin(1))
    for first, (_, share) in zip(same, expected, strict=True):
        shares[first] += share
    assert max(abs(found[first] / len(results) - share) for first, share in shares.items()) < 0.03


def test_a_policy_for_boxes_is_refused():
    with pytest.raises(ValueError, match="augmentation_name='detection_v0'"):
        AutoAugment(augmentation_name="detection_v0")


def test_a_lean_install_is_told_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "official.vision.ops", None)
    monkeypatch.setattr(autoaugment, "_policies", autoaugment._policies.__wrapped__)
    with pytest.raises(ModuleNotFoundError, match="AutoAugment needs tf-models-official"):
        AutoAugment()
