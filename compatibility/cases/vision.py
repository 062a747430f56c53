"""The parsers of images, in each mode."""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples
from compatibility.observing import host, run
from compatibility.upgrades import dropping_extra_objects

_OTHER_MODES = ("eval", "predict", "predict_with_gt")
_SMALL_ANCHORS = {"output_size": 64, "min_level": 3, "max_level": 5}


def _photos(mode, **params):
    params = {"aug_crop": mode != "train"} | params
    return run(oi.InputFn(examples.photos(), "classification", mode, 8, params=params), host(1, 2))


def _scenes(parser, mode, *, values=True, **params):
    fn = oi.InputFn(examples.scenes(), parser, mode, 4, params=params)
    return run(fn, host(1, 2), limit=3, values=values)


@case
def classification():
    """What a crop draws from its seed is no stored format, so with crops only the labels are compared."""
    labels = oi.make_parser("classification", {}, "train").then(each=lambda image, label: label)
    cropped = run(oi.InputFn(examples.photos(), labels, "train", 8), host(1, 2))
    return {"cropped": cropped} | {mode: _photos(mode) for mode in ("train", *_OTHER_MODES)}


@case
def classification_augmented():
    return _photos(
        "train",
        output_size=24,
        num_classes=5,
        color_jitter=0.3,
        aug_type={"type": "randaug", "randaug": {}},
        random_erasing={},
        mixup_and_cutmix={},
    )


@case
def classification_forms():
    return {
        "bytes": _photos(
            "train", output_size=[20, 28], dtype="uint8", data_format="channels_first", label_offset=2
        ),
        "grey": _photos(
            "eval",
            output_size=16,
            num_channels=1,
            rescale=1 / 255,
            tf_resize_method="bicubic",
            one_hot=True,
            num_classes=5,
        ),
        "raw": _photos(
            "train",
            output_size=8,
            image_field_key="raw",
            raw_shape=[12, 10, 3],
            aug_crop=False,
            dtype="bfloat16",
            label_field_key="tags",
            is_multilabel=True,
            num_classes=5,
        ),
    }


@case
def detection():
    return {mode: _scenes("detection", mode) for mode in ("train", *_OTHER_MODES)}


@case
def detection_augmented():
    augmentation = {"aug_rand_hflip": True, "aug_scale_min": 0.5, "aug_scale_max": 2}
    form = {"include_mask": True, "mask_stride": 4, "box_format": "cxcywh", "normalized_boxes": True}
    form |= dropping_extra_objects()
    return _scenes("detection", "train", output_size=64, max_num_instances=4, **augmentation, **form)


@case
def retinanet():
    training = _scenes("retinanet", "train", aug_rand_hflip=True, aug_scale_min=0.8, aug_scale_max=1.2)
    return {"train": training} | {mode: _scenes("retinanet", mode, **_SMALL_ANCHORS) for mode in _OTHER_MODES}


@case
def maskrcnn():
    """The release's random ops were stateful, so in training only types and shapes are compared."""
    training = _scenes("maskrcnn", "train", values=False, include_mask=True)
    return {"train": training} | {mode: _scenes("maskrcnn", mode, **_SMALL_ANCHORS) for mode in _OTHER_MODES}


@case(after="3cec985")
def with_the_kernel():
    """A release runs without its compiled kernel, so this holds today's to the bytes of its plain ops."""
    fn = oi.InputFn(examples.photos(), "classification", "eval", 8, params={"output_size": 24}, native=True)
    return [run(fn), run(fn.replace(source=examples.scenes(), parser="detection"))]
