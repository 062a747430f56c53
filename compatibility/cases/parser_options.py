"""Each built-in parser still takes each of its options.

No public name lists the options, so they are written out here, with values that go together.
"""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples

_PIXELS = {
    "num_channels": 3,
    "mean": None,
    "stddev": None,
    "rescale": None,
    "dtype": "float32",
    "data_format": "channels_last",
}
_RANDAUGMENT = {
    "num_layers": 2,
    "magnitude": 10,
    "magnitude_std": 0,
    "cutout_const": 40,
    "translate_const": 10,
    "prob_to_apply": None,
    "exclude_ops": [],
}
_ERASING = {
    "probability": 0.25,
    "min_area": 0.02,
    "max_area": 0.3,
    "min_aspect": 0.3,
    "max_aspect": None,
    "min_count": 1,
    "max_count": 1,
    "trials": 10,
}
_MIXUP = {"mixup_alpha": 0.8, "cutmix_alpha": 1, "prob": 1, "switch_prob": 0.5, "label_smoothing": 0.1}
_CLASSIFICATION = _PIXELS | {
    "output_size": 224,
    "image_field_key": None,
    "raw_shape": None,
    "decode_jpeg_only": True,
    "label_field_key": None,
    "num_classes": 5,
    "label_offset": 0,
    "one_hot": False,
    "is_multilabel": False,
    "aug_crop": True,
    "aug_rand_hflip": True,
    "crop_area_range": (0.08, 1.0),
    "crop_aspect_ratio_range": (0.75, 1.3),
    "center_crop_fraction": 0.875,
    "tf_resize_method": "bilinear",
    "color_jitter": 0,
    "aug_type": {"type": "randaug", "randaug": _RANDAUGMENT},
    "random_erasing": _ERASING,
    "mixup_and_cutmix": _MIXUP,
}
_SCENES = _PIXELS | {
    "output_size": 640,
    "keep_aspect_ratio": True,
    "num_classes": None,
    "label_map": None,
    "regenerate_source_id": False,
    "max_num_instances": 100,
    "skip_crowd_during_training": True,
    "aug_rand_hflip": False,
    "aug_scale_min": 1,
    "aug_scale_max": 1,
}
_DETECTION = _SCENES | {
    "box_format": "yxyx",
    "normalized_boxes": False,
    "include_mask": False,
    "mask_stride": 1,
}
_ANCHORS = _SCENES | {
    "min_level": 3,
    "max_level": 7,
    "num_scales": 3,
    "aspect_ratios": (0.5, 1, 2),
    "anchor_size": 4,
    "pad": True,
}
_RETINANET = _ANCHORS | {"match_threshold": 0.5, "unmatched_threshold": 0.5, "box_coder_weights": None}
_MASKRCNN = _ANCHORS | {
    "rpn_match_threshold": 0.7,
    "rpn_unmatched_threshold": 0.3,
    "rpn_batch_size_per_im": 256,
    "rpn_fg_fraction": 0.5,
    "aug_rand_vflip": False,
    "include_mask": False,
    "outer_boxes_scale": 1,
    "mask_crop_size": 112,
}
_FEATURES = {"schema": None, "columns": ["age"], "label": "sold", "weight": "weight"}
_CLICK_LOGS = {
    "layout": "ranking",
    "num_fields": 39,
    "num_ids": None,
    "num_dense_features": 13,
    "vocab_sizes": None,
}
_TOKENS = {"sentencepiece_model_path": None, "max_seq_length": 64, "static_batch": False}
_TRANSLATION = _TOKENS | {"src_lang": "inputs", "tgt_lang": "targets", "reverse_translation": False}
_LANGUAGE_MODEL = _TOKENS | {"text_key": None, "shift_inputs": False}


def _takes(files, parser, options):
    """Fails if an option is gone, which it can do only as long as unknown options are refused."""
    oi.InputFn(files, parser, "train", 4, params=options)
    try:
        oi.InputFn(files, parser, "train", 4, params=options | {"no_such_option": 1})
    except ValueError:
        return "takes its options, and refuses others"
    return "takes any option"


@case
def all_are_taken():
    parsers = {
        "classification": (examples.photos(), _CLASSIFICATION),
        "detection": (examples.scenes(), _DETECTION),
        "retinanet": (examples.scenes(), _RETINANET),
        "maskrcnn": (examples.scenes(), _MASKRCNN),
        "features": (examples.table(), _FEATURES),
        "click_logs": (examples.clicks(), _CLICK_LOGS),
        "translation": (examples.pairs(), _TRANSLATION),
        "language_model": (examples.pairs(), _LANGUAGE_MODEL),
    }
    return {parser: _takes(files, parser, options) for parser, (files, options) in parsers.items()}
