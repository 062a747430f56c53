import numpy as np
import pytest
import tensorflow as tf
from official.vision.ops import augment as garden
from PIL import Image, ImageEnhance, ImageOps

import official_inputs as oi
from official_inputs.ops import colours
from official_inputs.ops.mixup import MixupAndCutmix
from official_inputs.ops.randaugment import OPERATIONS, Draw, RandAugment
from official_inputs.ops.regions import RandomErasing
from tests.support import batches, picture, steps_from, write_pictures

NOISE = np.random.default_rng(0).integers(0, 40, (48, 64, 3))
PHOTO = Image.fromarray((np.asarray(picture(0)) * [0.8, 0.5, 0.7] + NOISE + 10).astype(np.uint8))


def seed(number):
    return tf.constant([number, 1], tf.int64)


def with_seeds(count, function):
    """Its results for the first `count` seeds, from one graph."""
    seeds = tf.data.Dataset.from_tensor_slices(np.array([[n, 1] for n in range(count)], np.int64))
    return batches(seeds.map(tf.autograph.experimental.do_not_convert(function)).batch(count))[0]


def grey_for(image):
    return (128,) * len(image.getbands())


def affine(image, a, b, c, d, e, f):
    # Pillow measures from the corner of a pixel, and TensorFlow from its centre.
    matrix = (a, b, c - b / 2, d, e, f - d / 2)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, fillcolor=grey_for(image))


def pixels(image):
    return tf.constant(np.atleast_3d(image))


def cut_out(image, level):
    copy, half = image.copy(), round(level * 20)
    copy.paste(grey_for(image), (30 - half, max(0, 5 - half), 30 + half, 5 + half))
    return copy


# By operation: what Pillow or Model Garden makes of an image at a level and a sign, and by how much a value
# may differ, since they round down.
REFERENCES = {
    "AutoContrast": (lambda image, level, sign: ImageOps.autocontrast(image), 1),
    "Equalize": (lambda image, level, sign: ImageOps.equalize(image), 0),
    "Invert": (lambda image, level, sign: ImageOps.invert(image), 0),
    "Rotate": (lambda image, level, sign: image.rotate(sign * level * 30, fillcolor=grey_for(image)), 0),
    "Posterize": (lambda image, level, sign: ImageOps.posterize(image, int(level * 4)), 0),
    "Solarize": (lambda image, level, sign: ImageOps.solarize(image, int(level * 256)), 0),
    "Color": (lambda image, level, sign: ImageEnhance.Color(image).enhance(level * 1.8 + 0.1), 2),
    "Contrast": (lambda image, level, sign: garden.contrast(pixels(image), level * 1.8 + 0.1), 2),
    "Brightness": (lambda image, level, sign: ImageEnhance.Brightness(image).enhance(level * 1.8 + 0.1), 1),
    "Sharpness": (lambda image, level, sign: ImageEnhance.Sharpness(image).enhance(level * 1.8 + 0.1), 1),
    "ShearX": (lambda image, level, sign: affine(image, 1, sign * level * 0.3, 0, 0, 1, 0), 0),
    "ShearY": (lambda image, level, sign: affine(image, 1, 0, 0, sign * level * 0.3, 1, 0), 0),
    "TranslateX": (lambda image, level, sign: affine(image, 1, 0, sign * level * 20, 0, 1, 0), 0),
    "TranslateY": (lambda image, level, sign: affine(image, 1, 0, 0, 0, 1, sign * level * 20), 0),
    "Cutout": (lambda image, level, sign: cut_out(image, level), 0),
    "SolarizeAdd": (lambda image, level, sign: garden.solarize_add(pixels(image), round(level * 110)), 0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_agrees_with_pillow_or_model_garden(name):
    reference, tolerance = REFERENCES[name]
    for image, level, sign in [(PHOTO, 0.3, -1.0), (PHOTO, 0.9, 1.0), (PHOTO.convert("L"), 1.0, 1.0)]:
        draw = Draw(tf.constant(level), tf.constant(sign), tf.constant([5, 30]), 20, 20)
        ours = OPERATIONS[name](pixels(image), draw).numpy()
        assert ours.dtype == np.uint8
        differs = np.abs(ours.astype(int) - np.atleast_3d(reference(image, level, sign))) > tolerance
        # A point halfway between two pixels may be given to either.
        assert differs.mean() <= (
            0.1 if name.startswith("Shear") and level == 1 else 0.02 if name[:5] in ("Rotat", "Shear") else 0
        )


def test_the_operations_are_model_gardens():
    assert list(OPERATIONS) == garden.RandAugment().available_ops


@pytest.mark.parametrize("name", ["AutoContrast", "Equalize"])
def test_a_flat_image_stays_as_it_is(name):
    flat = np.full((20, 20, 3), 77, np.uint8)
    np.testing.assert_array_equal(OPERATIONS[name](tf.constant(flat), None), flat)


@pytest.mark.parametrize(
    ("options", "inverted"),
    [
        ({"num_layers": 1}, 0.5),
        ({"num_layers": 1, "prob_to_apply": 0.4}, 0.2),
        ({"num_layers": 2, "prob_to_apply": 0.4}, 0.32),
    ],
)
def test_how_often_an_operation_is_chosen(options, inverted):
    augment = RandAugment(exclude_ops=[name for name in OPERATIONS if name != "Invert"], **options)
    outcomes = with_seeds(1000, lambda seed: augment(tf.zeros([4, 4, 3], tf.uint8), seed))[:, 0, 0, 0] == 255
    assert np.mean(outcomes) == pytest.approx(inverted, abs=0.05)


def test_the_magnitude_varies_by_its_deviation():
    others = [name for name in OPERATIONS if name != "SolarizeAdd"]
    augment = RandAugment(num_layers=1, magnitude=5, magnitude_std=0.5, exclude_ops=others)
    added = with_seeds(600, lambda seed: augment(tf.zeros([4, 4, 3], tf.uint8), seed))[:, 0, 0, 0]
    assert (added[added > 0].mean(), added[added > 0].std()) == pytest.approx((54.5, 5.5), abs=1)


def test_colour_jitter_stays_within_its_strength():
    values = with_seeds(200, lambda seed: colours.jitter(tf.fill([2, 2, 3], np.uint8(100)), 0.4, seed))[
        :, 0, 0, 0
    ]
    assert 60 <= min(values) < 65 < 135 < max(values) <= 140


def test_erasing_puts_noise_into_one_rectangle():
    erase = RandomErasing(probability=0.6, min_area=0.1, max_area=0.2)
    images = with_seeds(300, lambda seed: erase(tf.zeros([40, 60, 3]), seed, (100, 50, 20), (4, 3, 2)))
    masks = [mask for mask in images[..., 0] != 0 if mask.any()]
    assert len(masks) / 300 == pytest.approx(0.6, abs=0.08)
    assert all(
        mask.sum() == mask.any(0).sum() * mask.any(1).sum() and 0.09 < mask.mean() < 0.22 for mask in masks
    )
    noise = images[images[..., 0] != 0]
    np.testing.assert_allclose(
        [noise.mean(0, float), noise.std(0, float)], [(100, 50, 20), (4, 3, 2)], atol=0.1
    )


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize(("options", "blends"), [({"cutmix_alpha": 0}, True), ({"mixup_alpha": 0}, False)])
def test_mixed_labels_give_the_share_of_the_pixels(options, blends, channels_first):
    classes = np.repeat([0, 1], 200)
    images = np.broadcast_to(
        classes[:, None, None, None], (400, 3, 10, 14) if channels_first else (400, 10, 14, 3)
    )
    mix = MixupAndCutmix(label_smoothing=0.2, **options)
    mixed, labels = mix(
        tf.constant(images, tf.float32), tf.one_hot(classes, 2), seed(0), channels_first=channels_first
    )
    shares = mixed.numpy().mean((1, 2, 3))
    np.testing.assert_allclose(labels, np.stack([1 - shares, shares], 1) * 0.8 + 0.1, atol=1e-5)
    assert (len(np.unique(mixed)) > 2) == blends
    if blends:  # The variance of Beta(a, a) is 1 / (8a + 4).
        assert shares.var() == pytest.approx(1 / 10.4, abs=0.015)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 3), ("uint8", 1)])
def test_the_whole_recipe_is_stateless(tmp_path, dtype, channels):
    params = {
        "output_size": 24,
        "num_classes": 10,
        "dtype": dtype,
        "num_channels": channels,
        "color_jitter": 0.4,
        "aug_type": {"type": "randaug", "randaug": {"magnitude": 9, "magnitude_std": 0.5}},
        "random_erasing": {"probability": 0.5, "max_count": 2},
        "mixup_and_cutmix": {},
    }
    fn = oi.InputFn(write_pictures(tmp_path / "a", 12), "classification", "train", 12, params=params)
    whole, resumed = ([batch for (batch,) in run] for run in steps_from(fn, [0, 3], limit=6))
    np.testing.assert_equal(resumed[:3], whole[3:])
    assert [(part.shape, part.dtype) for part in whole[0]] == [
        ((12, 24, 24, channels), dtype),
        ((12, 10), "float32"),
    ]
    assert all(np.isfinite(images).all() and np.allclose(labels.sum(1), 1) for images, labels in whole)
    plain = {name: params[name] for name in ("output_size", "dtype", "num_channels")}
    full, bare = (oi.make_parser("classification", each, "eval") for each in (params, plain))
    assert full.batch is None
    np.testing.assert_array_equal(full.each(fn.source[0])[0], bare.each(fn.source[0])[0])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"aug_type": {"type": "trivial"}}, "not supported. RandAugment and AutoAugment are"),
        ({"aug_type": "randaug"}, "must be a dict"),
        ({"aug_type": {"type": "randaug", "randaug": {"layers": 2}}}, "Did you mean 'num_layers'"),
        ({"aug_type": {"type": "randaug", "randaug": {"exclude_ops": ["Cutuot"]}}}, "Did you mean 'Cutout'"),
        ({"random_erasing": {"min_area": 0.5}}, "max_area=0.3+ must be a number of at least 0.5"),
        ({"mixup_and_cutmix": {}}, "need num_classes"),
    ],
)
def test_bad_options(params, message):
    with pytest.raises(ValueError, match=message):
        oi.make_parser("classification", params, "train")
