import numpy as np
import pytest
import tensorflow as tf
from official.legacy.detection.configs import factory
from official.legacy.detection.dataloader import input_reader

import official_inputs as oi
from tests.support import batches, encode, example, picture, write_records

# Each model and each mode. In Model Garden, only RetinaNet's parser works in "eval".
PAIRS = [
    ("retinanet", "eval"),
    ("mask_rcnn", "train"),
    ("olnmask", "predict"),
    ("shapemask", "predict_with_gt"),
]


def record(number):
    mask = encode(picture(number).convert("1"), "PNG")
    boxes = {"xmin": [0.1, 0.5], "ymin": [0.2, 0.1], "xmax": [0.6, 0.9], "ymax": [0.8, 0.4 + number / 50]}
    objects = {f"bbox__{name}": values for name, values in boxes.items()}
    objects |= {"class__label": [1, 2], "area": [900.0, 400.0], "is_crowd": [0, 0], "mask": [mask, mask]}
    image = {"encoded": encode(picture(number)), "source_id": b"%d" % number, "height": 48, "width": 64}
    return example(
        **{f"image__{k}": v for k, v in image.items()},
        **{f"image__object__{k}": v for k, v in objects.items()},
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("coco") / "records", map(record, range(8)))


def params_for(model):
    params = factory.config_generator(model)
    params.get(params.architecture.parser).output_size = [128, 128]
    return params


@pytest.mark.parametrize(("model", "mode"), PAIRS)
def test_it_gives_what_model_gardens_gives(files, model, mode):
    theirs, ours = (
        module.InputFn(files, params_for(model), mode, 2)() for module in (input_reader, oi.legacy)
    )
    assert ours.element_spec == theirs.element_spec
    if mode == "train":
        assert len(batches(ours, 5)) == 5
    else:
        np.testing.assert_equal(batches(ours), batches(theirs))


def source_ids(dataset):
    return [batch.astype(int).tolist() for batch in batches(dataset)]


def source_id(record, key="image/source_id"):
    return tf.io.parse_single_example(record, {key: tf.io.FixedLenFeature([], tf.string)})[key]


def test_the_batch_size_is_a_replicas_and_sharding_is_honoured(files, monkeypatch):
    monkeypatch.setattr(oi.legacy.factory, "parser_generator", lambda params, mode: source_id)
    params, context = params_for("retinanet"), tf.distribute.InputContext(2, 1, 4)
    assert source_ids(oi.legacy.InputFn(files, params, "eval", 1)(context)) == [[1], [3], [5], [7]]
    assert source_ids(oi.legacy.InputFn(files, params, "eval", 1, start_step=1)(context)) == [[5], [7]]
    params.eval.input_sharding = False
    with pytest.raises(ValueError, match="last 1 of 7 examples.*num_examples=6"):
        oi.legacy.InputFn(files, params, "eval", 1, num_examples=7)(context, batch_size=3)
    dataset = oi.legacy.InputFn(files, params, "eval", 1, num_examples=6)(context, batch_size=3)
    assert source_ids(dataset) == [[0, 1, 2], [3, 4, 5]]


def test_training_continues_at_the_checkpoint_in_the_model_dir(files, tmp_path, monkeypatch):
    monkeypatch.setattr(oi.legacy.factory, "parser_generator", lambda params, mode: source_id)
    params = params_for("retinanet")
    params.model_dir = str(tmp_path)
    fn = oi.legacy.InputFn(files, params, "train", 2)
    whole = batches(fn(), 5)
    tf.train.Checkpoint().save(tmp_path / "ctl_step_3.ckpt")
    np.testing.assert_equal(batches(fn(), 2), whole[3:])
    tf.train.Checkpoint().save(tmp_path / "other")
    with pytest.raises(ValueError, match="other-1 doesn't name its step.*start_step="):
        fn()
