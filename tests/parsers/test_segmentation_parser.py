import numpy as np
import pytest
import tensorflow as tf
from official.vision.configs.semantic_segmentation import DenseFeatureConfig
from official.vision.dataloaders import segmentation_input
from PIL import Image

import official_inputs as oi
from official_inputs.parsing.built_in import PLAIN, Context
from official_inputs.parsing.parser import for_sample
from tests.masks import COLOURS, MASK_KEY, labels_of, mask_record, png
from tests.support import batches, callbacks_in, encode, example, picture, write_records

LABELS = labels_of(0)
AUGMENTED = {"aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 2.0}
DEPTH = DenseFeatureConfig(feature_name="depth", num_channels=1, mean=[100.0], stddev=[20.0])
RGBA = DenseFeatureConfig(feature_name="rgba", num_channels=4, mean=[1, 2, 3, 4], stddev=[50, 60, 70, 80])


def parser(record, mode, params):
    return for_sample(
        oi.make_parser("segmentation", {"output_size": [32, 48]} | params, mode), lambda: [record]
    )


def parse(record, mode="eval", seed=0, context=PLAIN, **params):
    seeds = [tf.constant([seed, 1], tf.int64)] * (mode == "train")
    result = parser(record, mode, params).each(record, *seeds, context=context)
    return tf.nest.map_structure(np.asarray, result)


def photo_record(height, width):
    labels = np.random.default_rng(0).choice(np.uint8([0, 1, 127, 128, 255]), (height, width))
    photo, depth = picture(1, height, width), picture(2, height, width).convert("L")
    rgba = png(np.dstack([photo, depth]))
    return mask_record(labels, image__encoded=encode(photo), depth=encode(depth, "PNG"), rgba=rgba)


@pytest.mark.parametrize(
    ("mode", "params"),
    [
        ("eval", {}),
        ("eval", {"preserve_aspect_ratio": False, "ignore_label": 1, "crop_size": [8, 8]} | AUGMENTED),
        ("eval", {"centered_crop": True, "ignore_label": -1, "additional_dense_features": [DEPTH]}),
        ("eval", {"resize_eval_groundtruth": False, "groundtruth_padded_size": [64, 70]}),
        ("eval", {"gt_is_matting_map": True, "image_feature": RGBA}),
        ("train", {"gt_is_matting_map": True, "preserve_aspect_ratio": False}),
    ],
)
def test_it_equals_model_gardens_parser(mode, params):
    theirs = segmentation_input.Parser([32, 48], **params).parse_fn(mode == "train")
    features = {name: value for name, value in params.items() if "feature" in name}
    # For the last, Model Garden's mask is a pixel smaller than its image, which only evaluation copies.
    for record in (photo_record(20, 67), photo_record(61, 41), photo_record(41, 30)):
        expected = theirs(segmentation_input.Decoder(**features).decode(record))
        found = parse(record, mode, **params)
        tf.nest.assert_same_structure(found, expected)
        for ours, value in zip(*map(tf.nest.flatten, (found, expected)), strict=True):
            np.testing.assert_allclose(ours, value.numpy(), atol=1e-5, strict=True)


@pytest.mark.parametrize("scaling", [{"rescale": 0.5}, {"mean": 0, "stddev": 2}])
def test_a_fourth_channel_is_scaled_like_the_colours(scaling):
    rgba = np.dstack([picture(1, 32, 48), picture(2, 32, 48).convert("L")])
    inputs = parse(example(image=png(rgba)), "predict", image_feature={"num_channels": 4}, **scaling)
    np.testing.assert_array_equal(inputs["image"], rgba / 2)


@pytest.mark.parametrize("params", [{}, {"centered_crop": True}, {"crop_size": [24, 40]}])
def test_labels_stay_on_their_pixels(params):
    record, seen = mask_record(LABELS), set()
    for seed in range(8):
        image, labels = parse(record, "train", seed, dtype="uint8", **AUGMENTED | params)
        by_kernel = parse(record, "train", seed, Context(native=True), dtype="uint8", **AUGMENTED | params)
        np.testing.assert_equal(by_kernel, (image, labels))
        masks, valid = labels["masks"][..., 0], labels["valid_masks"][..., 0]
        np.testing.assert_array_equal(valid, image.any(2))
        assert (masks[~valid] == 255).all()
        # The nearest pixel has at least a quarter of a blended one, and all of most.
        colours = COLOURS[masks[valid].astype(int)]
        assert (image[valid] >= colours // 4).all()
        assert (image[valid] == colours).all(1).mean() > 0.6
        seen.add(masks.tobytes())
    assert len(seen) == 8


def test_a_crop_is_any_part_of_the_resized_image_and_is_flipped_by_chance():
    places = np.arange(12, dtype=np.uint8).reshape(3, 4)
    params = {"output_size": [6, 8], "crop_size": [4, 6], "aug_rand_hflip": True}
    each = parser(record := mask_record(places), "train", params).each
    found = {each(record, tf.constant([n, 0], tf.int64))[1]["masks"].numpy().tobytes() for n in range(24)}
    doubled = places.repeat(2, 0).repeat(2, 1).astype(np.float32)
    crops = [doubled[y : y + 4, x : x + 6] for y in (0, 2) for x in (0, 2)]
    assert found == {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}


@pytest.mark.grappler
@pytest.mark.parametrize(("short_side", "crop_size"), [(None, None), (24, [20, 24])])
def test_a_pipeline_with_the_kernel_and_the_cache(tmp_path, short_side, crop_size):
    records = [mask_record(labels_of(n, 30 + n, 50 - n)) for n in range(3)]
    params = {"output_size": 32, "num_classes": 4, "dtype": "uint8", "crop_size": crop_size} | AUGMENTED
    settings = {"params": params, "cache": oi.Decoded(short_side)}
    dataset = oi.InputFn(write_records(tmp_path / "a", records), "segmentation", "train", 8, **settings)()
    assert "kernel" in callbacks_in(dataset)
    ((images, labels),) = batches(dataset, 1)
    assert set(np.unique(labels["masks"])) == {0, 1, 2, 3, 255}
    valid = labels["valid_masks"][..., 0]
    has_colour = images[valid] >= COLOURS[labels["masks"][valid, 0].astype(int)] // 4
    assert has_colour.mean() >= (0.98 if short_side else 1)


def test_uint8_is_finished_on_arrival():
    params, record = {"data_format": "channels_first"} | AUGMENTED, mask_record(LABELS)
    for seed in range(3):
        sent = parse(record, "train", seed, Context(as_uint8=True), **params)
        batch = tf.nest.map_structure(lambda x: tf.constant(x[None]), sent)
        arrived = parser(record, "train", params).each.arrival(batch, Context())
        np.testing.assert_allclose(arrived[0][0], parse(record, "train", seed, **params)[0], atol=0.01)


def test_prediction_needs_no_mask_and_tells_the_stored_size():
    record = example(image=encode(picture(0, 128, 96)))
    inputs = parse(record, "predict", preserve_aspect_ratio=False, reduce_jpeg=True)
    assert inputs["image"].shape == (32, 48, 3)
    assert inputs["image_info"].tolist() == [[128, 96], [32, 48], [0.25, 0.5], [0, 0]]


def palette_png(labels, colours):
    image = Image.fromarray(labels).convert("P")
    image.putpalette(np.ravel(colours).tolist())
    return encode(image, "PNG")


@pytest.mark.parametrize(
    "mask",
    [png(np.dstack([LABELS] * 3)), palette_png(LABELS, np.arange(4).repeat(3))],
    ids=["three channels", "grey palette"],
)
def test_other_forms_of_grey_masks(mask):
    _, labels = parse(mask_record(LABELS, **{MASK_KEY: mask}), output_size=LABELS.shape, mask_values=[3, 1])
    np.testing.assert_array_equal(labels["masks"][..., 0], np.take([255, 1, 255, 0], LABELS))


@pytest.mark.parametrize(
    ("mask", "params", "message"),
    [
        (png(LABELS.T), {}, "The mask is 40 wide and 56 high, but the image 56 and 40"),
        (png(LABELS), {"num_classes": 3}, "the label 3, which is neither below num_classes=3 nor"),
        (png(LABELS * 85), {"num_classes": 200, "ignore_label": -1}, "the label 255"),
        (png(LABELS), {"resize_eval_groundtruth": False, "groundtruth_padded_size": 48}, r"size \[40, 56\]"),
        (png(COLOURS[LABELS]), {}, "colours, not labels.*convert segmentation"),
        (palette_png(LABELS, COLOURS), {}, "colours, not labels"),
        (png(LABELS.astype(np.uint16)), {}, "than 8 bits"),
        (png(LABELS > 1), {}, "than 8 bits"),
        (encode(Image.fromarray(LABELS)), {}, "no PNG"),
        (png(LABELS), {"image_feature": {"num_channels": 4}}, "needs a PNG with four channels"),
        (b"", {}, "no PNG"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_masks_that_would_be_misread_are_errors(mask, params, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        parse(mask_record(LABELS, **{MASK_KEY: mask}), **params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"crop_size": 40}, "must fit into output_size"),
        ({"crop_size": 8, "reduce_jpeg": True}, "would be ignored"),
        ({"groundtruth_padded_size": 64}, "go together"),
        ({"resize_eval_groundtruth": False}, "go together"),
        ({"mask_values": [1, 1]}, "distinct numbers"),
        ({"mask_values": [1, 2, 3], "num_classes": 2}, "too few"),
        ({"image_feature": {"mean": 5}, "mean": 6}, "say the same"),
        ({"additional_dense_features": [DEPTH]}, "no feature 'depth'"),
        ({"image_feature": {"num_channels": 2}}, "1, 3 or 4"),
        ({"mask_field_key": "mask"}, "no feature 'mask'.*Mode.PREDICT"),
    ],
)
def test_wrong_options(params, message):
    with pytest.raises(ValueError, match=message):
        parse(mask_record(LABELS), **params)
