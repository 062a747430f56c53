import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders import maskrcnn_input, retinanet_input, tf_example_decoder

import official_inputs as oi
from official_inputs.info.label_maps import read_label_map
from official_inputs.parsing.chains import ChainLink
from official_inputs.parsing.parser import for_sample
from tests.scenes import COLOURS, rectangles, scene_record
from tests.support import batches, encode, example, joined, picture, steps, with_grappler, write_records

AS_STORED = {"output_size": [90, 120], "max_num_instances": 3, "dtype": "uint8"}
ANCHORS = {"min_level": 3, "max_level": 5, "num_scales": 2, "aspect_ratios": [0.5, 2.0], "anchor_size": 3.0}


def parse(records, mode="eval", name="detection", **params):
    """Runs a parser eagerly on each record, with all of them as the sample."""
    each = ChainLink(for_sample(oi.make_parser(name, AS_STORED | params, mode), lambda: records).each)
    extras = (
        {"seed": tf.constant([n, 1], tf.int64), "record_id": tf.constant(n, tf.int64)}
        for n in range(len(records))
    )
    results = [each(tf.constant(record), **extra) for record, extra in zip(records, extras, strict=True)]
    return tf.nest.map_structure(lambda *rows: np.stack(rows), *results)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, lambda t, x, b, r: [t, x, b, r]),
        ({"box_format": "xywh"}, lambda t, x, b, r: [x, t, r - x, b - t]),
        (
            {"box_format": "xyxy", "normalized_boxes": True},
            lambda t, x, b, r: [x / 120, t / 90, r / 120, b / 90],
        ),
        ({"box_format": "cxcywh"}, lambda t, x, b, r: [(x + r) / 2, (t + b) / 2, r - x, b - t]),
    ],
)
def test_labels(params, expected):
    _, labels = parse([scene_record(2), scene_record(0)], **params)
    np.testing.assert_allclose(
        labels["boxes"][0], [*(expected(*each[1:]) for each in rectangles(2)), [-1] * 4], atol=1e-4
    )
    assert labels["classes"].tolist() == [[1, 2, -1], [-1, -1, -1]]
    assert (labels["num_detections"].tolist(), labels["source_id"].tolist()) == ([2, 0], [102, 100])


@pytest.mark.grappler
def test_boxes_and_masks_stay_on_their_objects(tmp_path):
    params = {"output_size": [96, 128], "dtype": "uint8", "max_num_instances": 3, "include_mask": True}
    params |= {"aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 2.0}
    fn = oi.InputFn(
        write_records(tmp_path / "a", map(scene_record, range(8))), "detection", "train", 24, params=params
    )
    ((images, labels),) = batches(fn(), 1)
    for row, image in enumerate(images):
        assert 7 not in labels["classes"][row]  # The crowd.
        for box, label, mask in zip(
            *(labels[key][row] for key in ("boxes", "classes", "masks")), strict=True
        ):
            drawn = image[..., np.argmax(COLOURS[label])] >= 128 if label > 0 else np.zeros_like(mask)
            assert (mask != drawn).mean() < 0.002
            if drawn.sum() > 20:
                rows, columns = np.nonzero(drawn)
                np.testing.assert_allclose(
                    box, [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1], atol=1
                )
    both = labels["boxes"][labels["num_detections"] == 2]
    assert 0 < np.mean(both[:, 0, 1] > both[:, 1, 1]) < 1  # Some are flipped.
    assert labels["image_info"][:, 3].max() > 10
    ((spread, _),) = map(joined, steps(fn, hosts=2, limit=1))
    assert sorted(map(bytes, spread)) == sorted(map(bytes, images))


def test_optional_features_may_be_absent():
    absent = dict.fromkeys(["source_id", "height", "width", "object__area", "object__is_crowd"])
    _, labels = parse([scene_record(1, **absent)] * 2, "predict_with_gt")
    (_, top, left, bottom, right), truth = rectangles(1)[0], labels["groundtruths"]
    assert (truth["source_id"].tolist(), truth["height"][0], truth["is_crowds"].max()) == ([1, 2], 90, 0)
    assert labels["area"][0, 0] == pytest.approx((bottom - top) * (right - left))


@pytest.mark.parametrize(
    "stored", [[b"a.jpg", b"b.jpg"], [b"", b""], [b"7", b"7"], [b"7", b"007"], [b"2", b"x"]]
)
def test_every_image_gets_an_id_of_its_own(stored):
    records = [scene_record(0, source_id=value) for value in stored]
    assert parse(records, "predict")["source_id"].tolist() == [1, 2]


def test_an_odd_id_beyond_the_sample_collides_with_none(tmp_path):
    records = [scene_record(0, source_id=b"%d" % (101 - n) if n < 100 else b"x.jpg") for n in range(102)]
    fn = oi.InputFn(
        write_records(tmp_path / "a", records), "detection", "predict", 102, params={"output_size": 8}
    )
    assert len(set(batches(fn())[0]["source_id"])) == 102


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ([b"12345678901234567", b"9223372036854775807"], [12345678901234567, 2**63 - 1]),
        ([2**53 + 1, 0], [2**53 + 1, 0]),
        ([b"0" * 30 + b"7", b"8"], [7, 8]),
        ([b"9223372036854775808", b"8"], [1, 2]),
        ([-5, 8], [1, 2]),
    ],
)
def test_source_ids_keep_every_digit_or_give_way_to_the_records_numbers(stored, expected):
    assert (
        parse([scene_record(0, source_id=each) for each in stored], "predict")["source_id"].tolist()
        == expected
    )


@pytest.mark.parametrize(
    "text",
    ['1,cat\n2,"a,b;c"\n', 'id;name\r\n1;cat;\r\n;;\r\n2.0; "a,b;c"', "\ufeff1\tcat\r2\ta,b;c\r"],
    ids=["commas", "semicolons", "tabs"],
)
def test_label_maps_as_people_save_them(tmp_path, text):
    (tmp_path / "map.csv").write_bytes(text.encode())
    assert read_label_map(tmp_path / "map.csv") == {"cat": 1, "a,b;c": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,cat\ndog\n", "line 2 is 'dog'"),
        ('1,"cat\n2,dog\n', "line 1: a quotation"),
        ("1,\n", "id 1 no name"),
    ],
)
def test_a_bad_line_of_a_label_map_is_named(tmp_path, text, message):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(oi.DataError, match=message):
        read_label_map(tmp_path / "map.csv")


def test_class_names_and_a_label_map(tmp_path):
    record = scene_record(2, object__class__label=None, object__class__text=["é".encode(), b"cat"])
    (tmp_path / "map.pbtxt").write_text(
        "\ufeffitem { name: '/m/1' id: 3 display_name: 'cat' }\r\nitem {id: 9, name: \"é\"}", "utf-8"
    )
    (tmp_path / "map.csv").write_text("0,background\n3,cat\n\n9,é\n", "utf-8")
    for label_map in (tmp_path / "map.pbtxt", tmp_path / "map.csv", {"cat": 3, "é": 9}):
        assert parse([record], label_map=label_map)[1]["classes"].tolist() == [[9, 3, -1]]
    with pytest.raises(ValueError, match="Give a label_map"):
        parse([record])
    with pytest.raises(ValueError, match="num_classes=9 is too few.*use 10"):
        parse([record], label_map={"é": 9}, num_classes=9)
    with pytest.raises(tf.errors.OpError, match="The class cat is not in label_map"):
        parse([record], label_map={"é": 9})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("item { id: 0 name: 'cat' }", "Count from 1"),
        ("cat\ndog\n", "is no label map"),
        ("", "names no class"),
    ],
)
def test_bad_label_maps(tmp_path, content, message):
    (tmp_path / "map.pbtxt").write_text(content)
    with pytest.raises(oi.DataError, match=message):
        read_label_map(tmp_path / "map.pbtxt")


def test_tfds_objects():
    objects = {
        "objects__bbox": [0.0, 0.25, 0.5, 1.0, 0.5, 0.0, 1.0, 0.5],
        "objects__label": [0, 4],
        "objects__area": [7, 8],
    }
    _, labels = parse([example(image=encode(picture(0, 90, 120)), image__id=42, **objects)])
    assert labels["boxes"][0, :2].tolist() == [[0, 30, 45, 120], [45, 0, 90, 60]]
    assert (labels["classes"].tolist(), labels["area"].tolist(), labels["source_id"]) == (
        [[1, 5, -1]],
        [[7, 8, -1]],
        [42],
    )


def test_a_box_slightly_outside_is_clipped():
    _, labels = parse([scene_record(1, object__bbox__xmin=[-0.02], object__bbox__xmax=[1.03])])
    assert labels["boxes"][0, 0, 1::2].tolist() == [0, 120]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"object__bbox__xmax": [0.9, 77.0]}, "is in pixels"),
        ({"object__bbox__xmax": [0.9, 0.01]}, "is inverted"),
        ({"object__bbox__ymin": [0.0, float("nan")]}, "holds NaN"),
        ({"object__class__label": [1, 0]}, "class 0, but classes count from 1"),
        ({"object__class__label": [1, 8]}, "class 8, but num_classes=8"),
        ({"object__bbox__ymax": [0.9]}, "bbox/ymax has 1 values, but the record has 2 classes"),
        ({"object__is_crowd": [0]}, "is_crowd has 1 values"),
        ({"object__mask": None}, "0 masks for 2 objects"),
    ],
)
def test_each_mistake_says_which_it_is(changes, message):
    with pytest.raises(tf.errors.OpError, match=message):
        parse([scene_record(2, **changes)], num_classes=8, include_mask=True)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("detection", "train"), ("detection", "eval"), ("maskrcnn", "train"), ("retinanet", "eval")],
)
def test_no_object_is_left_out_of_the_lists(name, mode):
    with pytest.raises(tf.errors.OpError, match="has 3 objects, but max_num_instances=2. Raise"):
        parse([scene_record(3)], mode, name, max_num_instances=2)


def test_extra_objects_are_dropped_on_request_and_need_no_list_among_anchors():
    _, labels = parse([scene_record(3)], max_num_instances=2, drop_extra_objects=True)
    assert (labels["num_detections"].tolist(), labels["classes"].tolist()) == ([2], [[1, 2]])
    few, many = (parse([scene_record(2)], "train", "retinanet", max_num_instances=n) for n in (1, 9))
    np.testing.assert_equal(few, many)


@pytest.mark.grappler
def test_an_image_with_too_many_objects_is_named(tmp_path):
    path = write_records(tmp_path / "a", map(scene_record, (2, 3)))
    fn = oi.InputFn(path, "detection", "eval", 2, params=AS_STORED | {"max_num_instances": 2})
    with pytest.raises(tf.errors.OpError, match=r"(?s)(?=.*record 1:)(?=.*has 3 objects)"):
        batches(fn())


def test_classification_records_are_refused():
    with pytest.raises(ValueError, match="not laid out for detection"):
        parse([example(image__encoded=encode(picture(0)), image__class__label=1)])


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        with_grappler("retinanet", "train"),
        ("retinanet", "eval"),
        with_grappler("maskrcnn", "train"),
        ("maskrcnn", "eval"),
    ],
)
def test_the_output_is_model_gardens(tmp_path, name, mode):
    path = write_records(tmp_path / "a", map(scene_record, range(4)))
    params = {"output_size": [100, 120], "dtype": "float32", **ANCHORS} | (
        {"include_mask": True} if name == "maskrcnn" else {}
    )
    decode = tf_example_decoder.TfExampleDecoder(include_mask=True).decode
    finish = (
        {"retinanet": retinanet_input, "maskrcnn": maskrcnn_input}[name]
        .Parser(**params)
        .parse_fn(mode == "train")
    )
    # AutoGraph would take longer than the rest of the test.
    parse_theirs = tf.autograph.experimental.do_not_convert(lambda record: finish(decode(record)))
    theirs = tf.data.TFRecordDataset(path).map(parse_theirs).batch(4, drop_remainder=True)
    ours = oi.InputFn(path, name, mode, 4, params=params, shuffle=False)()
    assert ours.element_spec == theirs.element_spec
    # Optimizing Model Garden's graph would take longer than running it eagerly.
    examples = [finish(decode(scene_record(n))) for n in range(4)]
    given, expected = batches(ours, 1)[0], tf.nest.map_structure(lambda *rows: np.stack(rows), *examples)
    for labels in (given[1], expected[1]):
        labels.pop("rpn_score_targets", None)  # They are sampled at random.
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-3), given, expected)


@pytest.mark.parametrize("name", ["retinanet", "maskrcnn"])
def test_predicting_needs_no_objects(name):
    batch = parse([example(image__encoded=encode(picture(0)))], "predict", name, output_size=100, **ANCHORS)
    assert batch.keys() == {"image", "image_info", "source_id", "anchor_boxes"}
    assert (batch["image"].shape, batch["image_info"][0, 2].tolist()) == (
        (1, 128, 128, 3),
        [75 / 48, 100 / 64],
    )


def test_objects_in_an_unknown_layout_do_not_pass_for_none(tmp_path):
    path = write_records(tmp_path / "a", [example(image=b"jpeg", faces__bbox=[0.0, 0.0, 1.0, 1.0])])
    with pytest.raises(ValueError, match="not laid out for detection.*faces/bbox"):
        oi.InputFn(path, "detection", "train", 1)
