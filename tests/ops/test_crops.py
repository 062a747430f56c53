import numpy as np
import pytest
import tensorflow as tf

from official_inputs.ops import crops
from official_inputs.order.hashing import chances, example_seeds

COUNT = 4000


def tensorflows(size, area, aspect):
    def box(number):
        corner, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
            [*size, 1], [[[0.0, 0, 1, 1]]], [number, 1], area[0], aspect, area, max_attempts=10
        )
        return tf.concat([corner[:2], extent[:2]], 0)

    return tf.data.Dataset.range(COUNT).map(box).batch(COUNT).get_single_element().numpy()


@pytest.mark.parametrize(
    ("size", "area", "aspect"),
    [
        ((375, 500), (0.08, 1.0), (3 / 4, 4 / 3)),
        ((32, 32), (0.5, 1.0), (3 / 4, 4 / 3)),
        ((60, 400), (0.15, 0.9), (0.5, 2.0)),
    ],
)
def test_the_distribution_is_tensorflows(size, area, aspect):
    sizes, whole = tf.constant([size] * COUNT), tf.constant([[0, 0, *size]])
    drawn = chances(example_seeds(0, tf.range(COUNT, dtype=tf.int64)), crops.CHANCES)
    ours, theirs = (
        crops.random_boxes(sizes, drawn, area, aspect, whole).numpy(),
        tensorflows(size, area, aspect),
    )
    assert (ours[:, :2] >= 0).all()
    assert (ours[:, :2] + ours[:, 2:] <= size).all()

    def traits(boxes):
        return np.sort([*boxes.T, boxes[:, 2] * boxes[:, 3], boxes[:, 3] / boxes[:, 2]])

    for own, other in zip(traits(ours), traits(theirs), strict=True):
        gaps = np.searchsorted(own, own, "right") - np.searchsorted(other, own, "right")
        assert np.abs(gaps).max() / COUNT < 0.044  # Kolmogorov and Smirnov's bound, at a level of 0.001.


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (2, 3), (9000, 2)])
def test_any_image_gets_a_box_inside_it(size):
    sizes = tf.constant([size] * 200)
    drawn = chances(example_seeds(0, tf.range(200, dtype=tf.int64)), crops.CHANCES)
    boxes = crops.random_boxes(
        sizes, drawn, (0.08, 1), (0.75, 1.33), crops.centre_boxes(sizes, 0.875)
    ).numpy()
    assert ((boxes[:, :2] >= 0) & (boxes[:, 2:] >= 1) & (boxes[:, :2] + boxes[:, 2:] <= size)).all()
