import numpy as np
import pytest
import tensorflow as tf
from official.vision.ops import anchor

from official_inputs.ops.anchors import AnchorMatcher, batched_targets

SIZE = (128, 192)


def random_boxes(rng, anchors):
    """Of every size down to a hundredth of a pixel, with copies of each other and of anchors for ties."""
    count = rng.integers(0, 9)
    corners, sides = rng.random((count, 2)) * SIZE, np.exp(rng.uniform(-4.6, 5.3, (count, 2)))
    boxes = np.hstack([corners, corners + sides])
    on_the_grid = np.hstack([corners // 8 * 8, corners // 8 * 8 + rng.choice([4, 8, 32], (count, 2))])
    boxes = np.vstack([boxes, boxes[:1], on_the_grid[:2], rng.choice(anchors, min(count, 1))])
    boxes = np.clip(boxes, 0, SIZE * 2).astype(np.float32)
    return rng.permutation(boxes[(boxes[:, :2] < boxes[:, 2:]).all(1)])


EACH_KIND = pytest.mark.parametrize(
    ("shapes", "thresholds", "weights"),
    [((3, [0.5, 1.0, 2.0], 4.0), (0.5, 0.5), None), ((1, [1.0], 0.5), (0.3, 0.6), [10.0, 10.0, 5.0, 5.0])],
)


@EACH_KIND
def test_the_targets_are_model_gardens(shapes, thresholds, weights):
    anchors = anchor.build_anchor_generator(3, 6, *shapes)(SIZE)
    signature = [tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int64)]
    matcher = AnchorMatcher({level: boxes.numpy() for level, boxes in anchors.items()}, thresholds, weights)
    labeler = anchor.AnchorLabeler(thresholds[1], thresholds[0], weights)
    ours = tf.function(matcher.targets, input_signature=signature, autograph=False)
    theirs = tf.function(
        lambda boxes, classes: labeler.label_anchors(anchors, boxes, classes[:, None]),
        signature,
        autograph=False,
    )

    rng = np.random.default_rng(0)
    for _ in range(200):
        boxes = random_boxes(rng, anchors["3"].numpy().reshape(-1, 4))
        classes = np.arange(1, len(boxes) + 1)
        cls_targets, box_targets, _, cls_weights, box_weights = theirs(boxes, classes)
        expected = {
            "cls_targets": cls_targets,
            "box_targets": box_targets,
            "cls_weights": cls_weights,
            "box_weights": box_weights,
        }
        tf.nest.map_structure(
            lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours(boxes, classes), expected
        )


def test_the_proposal_targets_are_model_gardens():
    anchors = anchor.build_anchor_generator(4, 6, 1, [0.5, 1.0, 2.0], 2.0)(SIZE)
    matcher = AnchorMatcher({level: boxes.numpy() for level, boxes in anchors.items()}, (0.3, 0.7), None)
    rng, count = np.random.default_rng(2), sum(boxes.numpy().size for boxes in anchors.values()) // 4

    def flat(by_level):
        return np.concatenate([each.numpy().ravel() for each in by_level.values()])

    for number in range(4):
        boxes = tf.constant(random_boxes(rng, anchors["4"].numpy().reshape(-1, 4)))
        # With room for all anchors, nothing is left to chance.
        scores, codes = anchor.RpnAnchorLabeler(0.7, 0.3, count, 1.0).label_anchors(anchors, boxes, None)
        found = matcher.proposal_targets(boxes, tf.constant([number, 0], tf.int64), count, 1.0)
        np.testing.assert_array_equal(flat(found["rpn_score_targets"]), flat(scores))
        np.testing.assert_allclose(flat(found["rpn_box_targets"]), flat(codes), atol=1e-4)

    sample = tf.function(lambda seed: matcher.proposal_targets(boxes, seed, 32, 0.1), autograph=False)
    drawn = np.stack([flat(sample(tf.constant([n, 0], tf.int64))["rpn_score_targets"]) for n in range(200)])
    assert {((row == 1).sum(), (row == 0).sum()) for row in drawn} == {(3, 29)}
    # Each anchor has its turn, and only as what it is.
    np.testing.assert_array_equal(drawn.max(0), flat(scores))
    assert (drawn == 0).mean(0).max() < 0.2


@EACH_KIND
def test_a_batchs_targets_under_xla_are_those_of_each_image(shapes, thresholds, weights):
    anchors = {level: x.numpy() for level, x in anchor.build_anchor_generator(3, 6, *shapes)(SIZE).items()}
    signature = [tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int64)]
    singly = tf.function(AnchorMatcher(anchors, thresholds, weights).targets, signature, autograph=False)
    rng, expected = np.random.default_rng(1), []
    boxes, classes = np.full([200, 14, 4], -1, np.float32), np.full([200, 14], -1)
    for own_boxes, own_classes in zip(boxes, classes, strict=True):
        found = random_boxes(rng, anchors["3"].reshape(-1, 4))
        own_boxes[: len(found)], own_classes[: len(found)] = found, np.arange(len(found)) + 1
        expected.append(singly(found, own_classes[: len(found)]))
    compiled = tf.function(
        lambda *given: batched_targets(anchors, thresholds, weights, *given), jit_compile=True
    )
    tf.nest.map_structure(
        lambda found, *each: np.testing.assert_allclose(
            found, np.stack(each), rtol=1e-5, atol=1e-4, strict=True
        ),
        compiled(boxes, classes),
        *expected,
    )
