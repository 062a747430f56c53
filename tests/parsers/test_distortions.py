"""The detection parsers' augmentation."""

import numpy as np
import pytest
import tensorflow as tf
from official.vision.ops import augment
from PIL import Image

import official_inputs as oi
from official_inputs.ops import box_augment
from official_inputs.ops.randaugment import OPERATIONS, WARPS, Draw
from official_inputs.ops.rows import only_row
from official_inputs.parsing.built_in import Context, Inputs
from official_inputs.parsing.failures import without_bad_partners
from official_inputs.parsing.stacking import Stacker
from official_inputs.reading.reader import Rows
from tests.scenes import COLOURS, scene_record
from tests.support import encode, image_parser, joined, picture, steps_from, to_number, write_records

MOVES = {"type": "randaug", "randaug": {"exclude_ops": sorted(OPERATIONS.keys() - WARPS.keys())}}
FLIPS_AND_SCALES = {
    "aug_rand_hflip": True,
    "aug_rand_vflip": True,
    "aug_scale_min": 0.7,
    "aug_scale_max": 1.4,
}
TINY_ANCHORS = {"min_level": 3, "max_level": 4, "anchor_size": 3}


def examples(name, params, count, record=None, *, native=False):
    """What the parser makes of one record, with three partners, under `count` seeds."""
    each = oi.make_parser(name, {"output_size": [96, 128], "dtype": "uint8"} | params, "train").each
    zero = tf.constant(0, tf.int64)
    partners = tuple((tf.constant(scene_record(n)), zero) for n in (6, 10, 14))

    def parse(seed):
        one = Inputs(tf.constant(record or scene_record(2)), seed, zero, partners)
        return only_row(each.parse(one.as_batch(), Context(native)))

    parse = tf.function(parse, autograph=False) if count > 1 else parse
    for number in range(count):
        yield tf.nest.map_structure(np.asarray, parse(tf.constant([number, 1], tf.int64)))


def pixels_of(image, label):
    channel = np.argmax(COLOURS[label])
    return (image[..., channel] >= 128) & (np.delete(image, channel, 2) < 64).all(2)  # Not the grey filling.


def box_around(mask):
    rows, columns = np.nonzero(mask)
    return np.array([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1])


@pytest.mark.parametrize(
    ("params", "slack"),
    [
        ({"aug_type": MOVES}, 20),  # The box around a turned box is too large, once that is turned again.
        ({"aug_type": {"type": "ssd_random_crop"}}, 2),
        ({"mosaic_frequency": 1}, 2),
    ],
    ids=["randaug", "ssd_random_crop", "mosaic"],
)
def test_boxes_and_masks_follow_their_objects(params, slack):
    params, seen = params | FLIPS_AND_SCALES | {"include_mask": True, "max_num_instances": 8}, set()
    for image, labels in examples("detection", params, 6):
        for label in set(labels["classes"]) - {-1}:
            drawn, masks = pixels_of(image, label), labels["masks"][labels["classes"] == label] > 0
            # An object of which only a sliver is left has no mask.
            assert (masks.any(0) & ~drawn).sum() < 0.15 * masks.sum()
            assert (drawn & ~masks.any(0)).mean() < 0.015
        for box, mask in zip(labels["boxes"][: labels["num_detections"]], labels["masks"], strict=False):
            margins = (box_around(mask) - box) * [1, 1, -1, -1]
            assert -2 < margins.min() <= margins.max() < slack
        seen.add(image.tobytes())
    assert len(seen) == 6


def test_a_mosaic_shows_no_object_that_its_lists_have_no_room_for():
    box = {f"object__bbox__{axis}{end}": [float(end == "max")] * 2 for axis in "xy" for end in ("min", "max")}
    filled = scene_record(2, encoded=encode(Image.new("RGB", (120, 90), "white"), "PNG"), **box)

    def coloured(limit):
        """The pixels of the partners' objects, and how many of those objects are listed."""
        image, labels = next(
            examples("detection", {"mosaic_frequency": 1, "max_num_instances": limit}, 1, filled)
        )
        assert (image == 255).all(2).any()
        return sum(pixels_of(image, label).sum() for label in COLOURS), labels["num_detections"] - 2

    assert coloured(2) == (0, 0)
    assert min(coloured(8)) > 0


def test_mask_rcnns_masks_show_what_is_in_their_boxes():
    params = (
        FLIPS_AND_SCALES
        | TINY_ANCHORS
        | {"include_mask": True, "outer_boxes_scale": 1.6, "mask_crop_size": 24}
    )
    for image, labels in examples("maskrcnn", params | {"mosaic_frequency": 0.5}, 6):
        count = (labels["gt_classes"] > 0).sum()
        assert count
        for label, box, mask in zip(
            labels["gt_classes"][:count], labels["gt_outer_boxes"], labels["gt_masks"], strict=False
        ):
            drawn = Image.fromarray(pixels_of(image, label)).resize((24, 24), box=tuple(box[[1, 0, 3, 2]]))
            assert (np.asarray(drawn) != (mask >= 0.5)).mean() < 0.15


@pytest.mark.parametrize("name", [*WARPS])
def test_a_box_moves_as_in_model_garden(name):
    image, boxes = tf.constant(np.asarray(picture(0, 200, 300))), tf.constant([[0.2, 0.3, 0.5, 0.9]])
    draw = Draw(tf.constant(0.8), tf.constant(1.0), None, 0, 50)
    amount = {"Rot": 24.0, "She": 0.24, "Tra": 40}[name[:3]]
    _, expected = augment.NAME_TO_FUNC[f"{name}_BBox"](image, boxes, amount, [128] * 3)
    moved = box_augment.FOR_IMAGES[name](box_augment.ImageWithBoxes(image, boxes), draw)
    np.testing.assert_allclose(moved.boxes, expected, atol=0.01)  # It cuts to whole pixels.


def test_pixels_shift_inside_a_box_as_in_model_garden():
    image, boxes = tf.constant(np.asarray(picture(0, 64, 64))), tf.constant([[0.25, 0.25, 1.0, 1.0]])
    draw = Draw(tf.constant(0.1), tf.constant(1.0), None, 0, 0, probability=3.0)
    expected, _ = augment.translate_y_only_bboxes(image, boxes, 3.0, 12, [128] * 3)
    shifted = box_augment.FOR_IMAGES["TranslateY_Only_BBoxes"](box_augment.ImageWithBoxes(image, boxes), draw)
    np.testing.assert_array_equal(shifted.image[:52], expected[:52])  # Below, it mirrors and we fill.


def test_operations_give_the_same_where_the_size_is_known_only_later():
    def changed(image):
        draw = Draw(tf.constant(0.6), tf.constant(-1.0), tf.constant([5, 9]), 8, 10)
        boxed = box_augment.ImageWithBoxes(image, tf.zeros([0, 4]))
        return {
            name: each(boxed, draw).image for name, each in box_augment.FOR_IMAGES.items() if "_B" not in name
        }

    of_any_size = tf.function(changed, [tf.TensorSpec([None, None, 3], tf.uint8)], autograph=False)
    for size in ((21, 30), (1, 5)):
        image = tf.constant(np.asarray(picture(0, *size)))
        tf.nest.map_structure(np.testing.assert_array_equal, of_any_size(image), changed(image))


@pytest.mark.parametrize(
    "params",
    [
        {"color_jitter": 0.5},
        {"aug_rand_jpeg": {"max_quality": 30, "prob_to_apply": 1}},
        {"aug_type": {"type": "autoaug", "autoaug": {"augmentation_name": "deit3_three_augment"}}},
    ],
    ids=lambda params: next(iter(params)),
)
def test_colours_change_and_boxes_and_padding_stay(params):
    record, wide = scene_record(2, encoded=encode(picture(0, 90, 120), "PNG")), {"output_size": [90, 140]}
    (plain, boxes), (image, labels) = (
        next(examples("detection", wide | each, 1, record)) for each in ({}, params)
    )
    assert np.abs(image.astype(int) - plain).mean() > 1
    assert not image[:, 120:].any()
    np.testing.assert_equal(labels, boxes)


def test_a_mosaic_has_the_same_bytes_on_the_kernel():
    params = FLIPS_AND_SCALES | {"mosaic_frequency": 1, "dtype": "float32"}
    np.testing.assert_equal(*(list(examples("detection", params, 1, native=each)) for each in (False, True)))


def test_mosaics_and_their_targets_are_the_same_on_any_hosts_and_after_a_resume(tmp_path):
    def record(number):
        """An image of one grey, which one object fills, whose class tells the grey."""
        grey = encode(Image.new("RGB", (20, 16), (20 * number,) * 3), "PNG")
        box = {f"object__bbox__{axis}{end}": [float(end == "max")] for axis in "xy" for end in ("min", "max")}
        return scene_record(1, encoded=grey, object__class__label=[number], **box)

    def rows_of(run):
        images, labels = joined([batch for step in run for batch in step])
        return list(zip(labels["gt_classes"][:, :4], images, labels["rpn_score_targets"]["3"], strict=True))

    params = TINY_ANCHORS | {"output_size": 32, "dtype": "uint8", "rpn_batch_size_per_im": 8}
    params |= {"mosaic_frequency": 1, "aug_scale_min": 0.2, "aug_scale_max": 0.3}
    files = write_records(tmp_path / "a", map(record, range(1, 9)))
    fn = oi.InputFn(files, "maskrcnn", "train", 4, params=params, threads=1)
    (alone,), (spread, resumed) = steps_from(fn, [0], limit=2), steps_from(fn, [0, 1], hosts=2, limit=2)
    np.testing.assert_equal(resumed[0], spread[1])
    rows, spread_rows = (sorted(rows_of(run), key=lambda row: row[0][0]) for run in (alone, spread))
    np.testing.assert_equal(rows, spread_rows)
    assert [classes[0] for classes, _, _ in rows] == list(range(1, 9))  # The row's own object comes first.
    assert all(set(np.unique(image) // 20) == set(classes) for classes, image, _ in rows)
    assert max(len(set(classes)) for classes, _, _ in rows) > 2


def test_a_bad_partner_gives_way_to_the_rows_own_record():
    def numbers(inputs):
        return tuple(to_number(each) for each in (inputs.records, *(other for other, _ in inputs.partners)))

    places = tf.range(2, dtype=tf.int64)
    rows = Rows(
        records=tf.constant(["1", "2"]),
        positions=places,
        numbers=places,
        partners=((tf.constant(["bad", "3"]), places + 2),),
    )
    stacker = Stacker(image_parser(numbers), 1, weighted=False)
    (mended,) = without_bad_partners(stacker, 0, 2, rows).as_numpy_iterator()
    np.testing.assert_equal(mended.partners, (([b"1", b"3"], [0, 3]),))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"aug_type": {"type": "mixup"}}, "randaug, autoaug or ssd_random_crop"),
        ({"aug_type": {"type": "autoaug", "autoaug": {"augmentation_name": "detection"}}}, "detection_v0"),
        ({"aug_type": {"type": "ssd_random_crop"}, "reduce_jpeg": True}, "Drop one"),
        ({"aug_type": {"type": "ssd_random_crop", "ssd_random_crop": {"area_range": [1, 2]}}}, "area_range"),
        ({"aug_rand_jpeg": {"min_quality": 90, "max_quality": 50}}, "max_quality=50"),
        ({"mosaic_frequency": 2}, "mosaic_frequency=2"),
        ({"rpn_unmatched_threshold": 0.8}, "rpn_unmatched_threshold=0.8"),
    ],
)
def test_wrong_options_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        oi.make_parser("maskrcnn", params, "train")
