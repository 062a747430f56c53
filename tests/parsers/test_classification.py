import io

import numpy as np
import pytest
import tensorflow as tf
from official.vision.dataloaders import classification_input
from PIL import Image

import official_inputs as oi
from official_inputs.parsing.built_in import Context
from official_inputs.parsing.parser import for_sample
from tests.support import (
    batches,
    encode,
    example,
    image_record,
    joined,
    picture,
    steps,
    with_grappler,
    write_pictures,
    write_records,
)

AS_STORED = {"output_size": [48, 64], "aug_crop": False, "dtype": "uint8"}
PHOTO = image_record(encode(picture(0)), 3)


def parse(record, mode="eval", **params):
    return tf.nest.map_structure(
        np.asarray, oi.make_parser("classification", params, mode).each(tf.constant(record))
    )


def augmenter(**params):
    each = tf.function(oi.make_parser("classification", params, "train").each)
    return lambda record, seed: each(tf.constant(record), tf.constant([seed, 1], tf.int64))[0].numpy()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aug_crop": False},
        {"tf_resize_method": "bicubic", "center_crop_fraction": 0.7},
        {"is_multilabel": True},
    ],
)
@pytest.mark.parametrize("size", [(333, 500), (97, 31)])
def test_evaluation_agrees_with_model_garden(options, size):
    record = image_record(encode(picture(1, *size)), [2, 5] if "is_multilabel" in options else 7)
    decoded = classification_input.Decoder(is_multilabel="is_multilabel" in options).decode(record)
    expected_image, expected_label = classification_input.Parser([224, 224], 10, **options).parse_fn(False)(
        decoded
    )
    image, label = parse(record, num_classes=10, **options)
    np.testing.assert_allclose(image, expected_image, atol=1e-3)
    np.testing.assert_array_equal(label, expected_label, strict=True)


def _with_alpha(image):
    return Image.merge("RGBA", [*image.split(), image.getchannel("R").point(lambda value: value | 1)])


FORMATS = {
    "JPEG": lambda image: encode(image, quality=95, subsampling=0),
    "progressive JPEG": lambda image: encode(image, quality=95, subsampling=0, progressive=True),
    "grey JPEG": lambda image: encode(image.convert("L")),
    "CMYK JPEG": lambda image: encode(image.convert("CMYK"), quality=95),
    "PNG": lambda image: encode(image, "PNG"),
    "grey PNG": lambda image: encode(image.convert("L"), "PNG"),
    "grey PNG with alpha": lambda image: encode(_with_alpha(image).convert("LA"), "PNG"),
    "one-bit PNG": lambda image: encode(image.convert("1"), "PNG"),
    "palette PNG": lambda image: encode(image.convert("P"), "PNG"),
    "PNG with alpha": lambda image: encode(_with_alpha(image), "PNG"),
    "BMP": lambda image: encode(image, "BMP"),
    "grey BMP": lambda image: encode(image.convert("L"), "BMP"),
    "BMP with alpha": lambda image: encode(_with_alpha(image), "BMP"),
    "GIF": lambda image: encode(image, "GIF"),
    "animated GIF": lambda image: encode(image, "GIF", save_all=True, append_images=[picture(9)]),
    "WebP": lambda image: encode(image, "WEBP", lossless=True),
    "WebP with alpha": lambda image: encode(_with_alpha(image), "WEBP", lossless=True),
    "animated WebP": lambda image: encode(
        image, "WEBP", lossless=True, save_all=True, append_images=[picture(9)]
    ),
}


@pytest.mark.parametrize("channels", [with_grappler(3), 1])
def test_every_format_agrees_with_pillow(tmp_path, channels):
    encoded = {name: write(picture(0)) for name, write in FORMATS.items()}
    records = [example(image__encoded=data, image__format=b"jpeg") for data in encoded.values()]
    params = AS_STORED | {"num_channels": channels}
    fn = oi.InputFn(write_records(tmp_path / "a", records), "classification", "predict", 1, params=params)
    for (name, data), (image,) in zip(encoded.items(), batches(fn()), strict=True):
        expected = np.atleast_3d(Image.open(io.BytesIO(data)).convert("RGB" if channels == 3 else "L"))
        # TensorFlow uses libjpeg's fast DCT and Pillow the accurate one, and they round grey differently.
        tolerance = 2 if "JPEG" in name else 0 if channels == 3 else 0.6
        assert np.abs(image.astype(int) - expected).mean() <= tolerance, name


def test_a_crop_is_the_same_in_every_format():
    augment, pixels = augmenter(output_size=32, dtype="uint8"), np.asarray(picture(0))
    from_png = augment(image_record(FORMATS["PNG"](picture(0))), 4)
    assert np.abs(augment(image_record(FORMATS["JPEG"](picture(0))), 4).astype(int) - from_png).mean() < 2
    from_raw = augmenter(output_size=32, dtype="uint8", raw_shape=pixels.shape)(
        image_record(pixels.tobytes()), 4
    )
    np.testing.assert_array_equal(from_raw, from_png)


def test_raw_grey_pixels():
    pixels = np.asarray(picture(0).convert("L"))
    image, _ = parse(image_record(pixels.tobytes()), raw_shape=[48, 64], **AS_STORED)
    np.testing.assert_array_equal(image, np.dstack([pixels] * 3))
    with pytest.raises(tf.errors.OpError, match=r"has 3072 bytes, but raw_shape=\[48, 64, 3\] makes 9216"):
        parse(image_record(pixels.tobytes()), raw_shape=[48, 64, 3])


@pytest.mark.parametrize("size", [(1, 1), (1, 90), (2, 3)])
def test_tiny_images_work(size):
    record = image_record(encode(picture(0, *size)))
    assert parse(record, output_size=8)[0].shape == augmenter(output_size=8)(record, 0).shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("options", "expected", "tolerance"),
    [
        ({"rescale": 1 / 255}, lambda pixels: pixels / 255, 1e-6),
        ({"mean": 127.5, "stddev": 127.5, "dtype": "float16"}, lambda pixels: pixels / 127.5 - 1, 1e-3),
        (
            {"mean": [1, 2, 3], "stddev": [4, 5, 6], "dtype": tf.bfloat16},
            lambda p: (p - [1, 2, 3]) / [4, 5, 6],
            0.2,
        ),
        ({"dtype": "uint8", "data_format": "channels_first"}, lambda pixels: pixels.transpose(2, 0, 1), 0),
    ],
)
def test_forms_of_the_output(options, expected, tolerance):
    image, _ = parse(image_record(encode(picture(0), "PNG")), output_size=[48, 64], aug_crop=False, **options)
    assert image.dtype == tf.as_dtype(options.get("dtype", "float32")).as_numpy_dtype
    np.testing.assert_allclose(image.astype(float), expected(np.asarray(picture(0), float)), atol=tolerance)


@pytest.mark.parametrize("size", [[90, 100], [30, 40], [9, 7]])  # Cast to float first, and not.
def test_resizing_gives_tensorflows_values_exactly(size):
    image, _ = parse(image_record(encode(picture(0), "PNG")), output_size=size, aug_crop=False, rescale=1)
    np.testing.assert_array_equal(image, tf.image.resize(np.asarray(picture(0)), size))


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_uint8_is_the_float_image_rounded_and_clipped(method):
    record = image_record(encode(picture(0).convert("1"), "PNG"))
    floats, _ = parse(record, rescale=1, tf_resize_method=method)
    rounded, _ = parse(record, dtype="uint8", tf_resize_method=method)
    assert np.abs(rounded - floats.clip(0, 255)).max() <= 0.5


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("options", [{}, {"dtype": "float16", "data_format": "channels_first", "rescale": 1}])
def test_an_image_that_travels_as_uint8_differs_by_its_rounding_alone(options, is_native):
    parser = oi.make_parser("classification", {"output_size": 20, **options}, "eval")
    sent, label = parser.each(tf.constant(PHOTO), context=Context(is_native, as_uint8=True))
    arrived, labels = parser.each.arrival((tf.stack([sent, sent]), label), Context(is_native))
    expected, _ = parser.each(tf.constant(PHOTO))
    assert (sent.dtype, arrived.dtype, labels) == (tf.uint8, expected.dtype, 3)
    np.testing.assert_allclose(arrived[1], expected, atol=0.5 if options else 0.501 / 57.12)


def test_the_recipes_options_reach_the_image_and_the_order(tmp_path):
    recipe = {"aug_type": {"type": "autoaug"}, "three_augment": True, "repeated_augment": 4}
    params = {**AS_STORED, "aug_rand_hflip": False, **recipe}
    records = write_records(tmp_path / "a", [image_record(encode(picture(n)), n) for n in range(3)])
    ((images, labels),) = batches(oi.InputFn(records, "classification", "train", 12, params=params)(), 1)
    assert sorted(labels.reshape(3, 4).tolist()) == [[0] * 4, [1] * 4, [2] * 4]
    assert len({image.tobytes() for image in images}) >= 11
    assert oi.InputFn(records, "classification", "eval", 12, params=params).num_examples == 3


def test_crops_and_flips_follow_their_options():
    rows, columns = np.mgrid[:200, :200].astype(np.uint8)
    record = image_record(encode(Image.fromarray(np.dstack([rows, columns, rows])), "PNG"))
    augment = augmenter(
        output_size=200, rescale=1, crop_area_range=[0.2, 0.5], crop_aspect_ratio_range=[1, 2]
    )
    images = np.stack([augment(record, seed) for seed in range(200)])
    heights, widths = np.ptp(images[..., :2], axis=(1, 2)).T + 1
    areas, flipped = heights * widths / 200**2, images[:, 0, 0, 1] > images[:, 0, -1, 1]
    assert 0.19 < areas.min() < 0.22 < 0.47 < areas.max() < 0.51
    assert 0.99 < (widths / heights).min() < 1.1 < 1.9 < (widths / heights).max() < 2.02
    assert 0.4 < flipped.mean() < 0.6
    assert abs(np.corrcoef(flipped, areas)[0, 1]) < 0.2
    unchanged = augmenter(**AS_STORED, aug_rand_hflip=False)
    assert all(np.array_equal(unchanged(PHOTO, seed), parse(PHOTO, **AS_STORED)[0]) for seed in range(8))


def test_augmentation_depends_on_the_seed_and_the_position_alone(tmp_path):
    parser = oi.make_parser("classification", {"output_size": 24}, "train")
    parser = parser.then(each=lambda image, label, record_id: (image, record_id))
    fn = oi.InputFn(write_pictures(tmp_path / "a", 24), parser, "train", 12)

    def images(fn, hosts=1, limit=4):
        columns = map(joined, steps(fn, hosts, limit=limit))
        return [{number: image.tobytes() for image, number in zip(*step, strict=True)} for step in columns]

    alone = images(fn)
    assert images(fn, hosts=3) == alone
    assert images(fn.replace(start_step=1), hosts=4, limit=3) == alone[1:]
    other_seed = images(fn.replace(seed=1), limit=2)
    for other in (alone[2] | alone[3], other_seed[0] | other_seed[1]):
        assert sum(other[number] == image for number, image in (alone[0] | alone[1]).items()) <= 1


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (3, {"label_offset": -1}, 2),
        (3, {"label_offset": -1, "num_classes": 3, "one_hot": True}, [0, 0, 1]),
        ([2, 0, 2], {"num_classes": 3, "is_multilabel": True}, [1, 0, 1]),
        ([], {"num_classes": 3, "is_multilabel": True}, [0, 0, 0]),
        ([0, 0, 1], {"stored_one_hot": True}, 2),
    ],
)
def test_labels(stored, options, expected):
    assert parse(image_record(encode(picture(0)), stored), **options)[1].tolist() == expected


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (10, {"num_classes": 10}, r"label 10 with label_offset=0 is outside 0 to 9.*label_offset=-1"),
        (0, {"label_offset": -1}, "label 0 with label_offset=-1 is no class number"),
        (2**32, {}, "label 4294967296"),
        ([1, 5], {"num_classes": 3, "is_multilabel": True}, "label 5"),
        ([1, 2], {}, "has 2 labels.*is_multilabel=True"),
        ([], {}, "has 0 labels"),
        ([0, 0, 1], {}, "has 3 labels.*stored_one_hot=True"),
        ([0, 2], {"stored_one_hot": True}, r"is \[0, 2\], which is not a 0 or a 1"),
    ],
)
def test_bad_labels(stored, options, message):
    with pytest.raises(tf.errors.OpError, match=message):
        parse(image_record(encode(picture(0)), stored), **options)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        ([[0, 0, 1], [1, 0, 0]], {}, [2, 0]),
        ([[0, 1], [1, 0]], {}, [1, 0]),
        ([[0, 1], [0, 1]], {}, [1, 1]),
        ([[0, 0, 1], [0, 1, 1]], {"num_classes": 3, "is_multilabel": True}, [[0, 0, 1], [0, 1, 1]]),
        ([[0, 1], [0]], {"num_classes": 2, "is_multilabel": True}, [[1, 1], [1, 0]]),
        ([[0, 0, 1]], {"num_classes": 3, "is_multilabel": True, "stored_one_hot": False}, [[1, 1, 0]]),
    ],
)
def test_labels_that_are_stored_one_hot_are_read_so(stored, options, expected):
    records = [image_record(encode(picture(0)), each) for each in stored]
    each = for_sample(oi.make_parser("classification", options, "eval"), lambda: records).each
    assert [each(tf.constant(record))[1].numpy().tolist() for record in records] == expected


def test_two_labels_that_may_be_one_hot_or_not_are_refused():
    parser = oi.make_parser("classification", {"num_classes": 2, "is_multilabel": True}, "eval")
    with pytest.raises(ValueError, match="stored_one_hot=True.*stored_one_hot=False"):
        for_sample(parser, lambda: [image_record(encode(picture(0)), [0, 1])] * 2)


def test_keys_are_found_or_asked_for(tmp_path):
    def labels(mode="eval", params=None, **features):
        record = example(**features)
        parser = for_sample(oi.make_parser("classification", params, mode), lambda: [record])
        return [int(parser.each(tf.constant(record))[1])]

    jpeg = encode(picture(0))
    assert labels(image=jpeg, label=4) == [4]
    assert labels("predict_with_gt", {"image_field_key": "x", "label_field_key": "y"}, x=jpeg, y=5) == [5]
    with pytest.raises(
        ValueError, match="no feature 'image/encoded' or 'image'. Set image_field_key to one of 'x', 'y'"
    ):
        labels(x=jpeg, y=5)
    with pytest.raises(ValueError, match="for images alone set with_label=False"):
        labels(image=jpeg)
    with pytest.raises(ValueError, match="'label' is stored as bytes_list"):
        labels(image=jpeg, label=b"cat")
    with pytest.raises(ValueError, match=r"not tf\.train\.Examples"):
        oi.InputFn(write_records(tmp_path / "b", [jpeg]), "classification", "eval", 1)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"ouput_size": 3}, "no option 'ouput_size'. Did you mean 'output_size'"),
        ({"output_size": [224, 224, 3]}, r"a side or \[height, width\]"),
        ({"output_size": 22.4}, "whole numbers"),
        ({"num_channels": 4}, "must be 1 or 3"),
        ({"dtype": "float64"}, "dtype='float64' is unknown"),
        ({"dtype": "uint8", "mean": 3}, "mean would be ignored"),
        ({"rescale": 1, "stddev": 3}, "two ways to scale"),
        ({"mean": [0.485, 0.456, 0.406], "stddev": [0.229, 0.224, 0.225]}, "Multiply both by 255"),
        ({"stddev": [1, 2]}, "one for each of num_channels=3"),
        ({"stddev": 0}, "above 0"),
        ({"one_hot": True}, "need num_classes"),
        ({"crop_area_range": [0.5, 0.1]}, "0 < low <= high <= 1"),
        ({"center_crop_fraction": 0}, "above 0 and at most 1"),
        ({"aug_crop": "false"}, "must be True or False"),
        ({"repeated_augment": 0}, "repeated_augment=0"),
        ({"aug_type": {"type": "autoaug", "autoaug": {"name": "v0"}}}, "autoaug has no option 'name'"),
        ({"raw_shape": [3, 32, 32]}, "must end with the channels"),
    ],
)
def test_bad_options(params, message):
    with pytest.raises(ValueError, match=message):
        oi.make_parser("classification", params, "train")
