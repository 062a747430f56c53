import json
import pathlib
import re

import numpy as np
import pytest
import tensorflow as tf
from official.vision.evaluation.coco_evaluator import COCOEvaluator

import official_inputs as oi
from official_inputs.garden import coco_truth, configuration
from official_inputs.garden.reading import source_of
from official_inputs.input_fn import pipeline_of
from tests.cli.support import EAGER, run_here
from tests.garden.oracles import MaskRCNNOracle, Oracle, evaluator
from tests.scenes import SIZE, rectangles, scene_record
from tests.support import write_records

EXPERIMENTS = pathlib.Path(__file__).parents[2] / "experiments"
ONE_STEP = f"{EAGER},trainer.train_steps=1,trainer.steps_per_loop=1,trainer.summary_interval=1"


@pytest.fixture
def files(tmp_path):
    return write_records(tmp_path / "a", map(scene_record, range(1, 8)))


@pytest.mark.parametrize(("drop_remainder", "annotated"), [(True, False), (False, True)])
def test_coco_evaluation_counts_every_image_once(tmp_path, files, two_replicas, drop_remainder, annotated):
    objects = [(100 + n, k, each) for n in range(1, 8) for k, each in enumerate(rectangles(n))]
    truth = {
        "images": [{"id": 100 + n, "height": SIZE[0], "width": SIZE[1]} for n in range(1, 8)],
        "categories": [{"id": label - 1} for label in (1, 2, 7)],
        "annotations": [
            {
                "id": n,
                "image_id": str(image),
                "category_id": label - 1,
                "bbox": [x, y, right - x, bottom - y],
                "area": 500,
                "iscrowd": int(k == 2),
            }
            for n, (image, k, (label, y, x, bottom, right)) in enumerate(objects)
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    config = oi.garden.RetinaNetTaskConfig(
        annotation_file=str(tmp_path / "truth.json") if annotated else None
    )
    data = {"input_path": files, "global_batch_size": 6, "drop_remainder": drop_remainder}
    config.override(
        {"model": {"num_classes": 8, "input_size": [64, 64, 3], "max_level": 4}, "validation_data": data}
    )
    with two_replicas.scope():
        task = Oracle(config)
        trainer = evaluator(task)
        seen, update = [], task.coco_metric.update_state
        task.coco_metric.update_state = lambda truth, found: (
            seen.extend(tf.concat(found["source_id"], 0).numpy()),
            update(truth, found),
        )
        assert trainer.evaluate(tf.constant(-1))["AP"] == pytest.approx(1)
    assert seen == list(range(101, 108) if annotated else range(1, 8))


def parsed(name, records, **params):
    each = oi.make_parser(name, {"output_size": 16, "min_level": 3, "max_level": 3} | params, "eval").each
    rows = [each(tf.constant(record), tf.constant(n, tf.int64)) for n, record in enumerate(records)]
    return tf.nest.map_structure(lambda *columns: tf.stack(columns), *rows)


def test_difficult_objects_are_neither_missed_nor_false(tmp_path):
    record = scene_record(2, object__class__label=[1, 1], object__difficult=[0, 1])
    config = oi.garden.RetinaNetTaskConfig()
    data = {"input_path": write_records(tmp_path / "a", [record]), "global_batch_size": 1}
    config.override({"model": {"num_classes": 8, "input_size": [128, 128, 3]}, "validation_data": data})
    task = oi.garden.RetinaNetTask(config)
    task.build_metrics(training=False)
    easy, hard = (np.array(box, np.float32) for _, *box in rectangles(2))

    def score(*boxes):
        found = {"detection_boxes": [boxes], "detection_classes": [[1] * len(boxes)], "source_id": [1]}
        found |= {"detection_scores": [np.linspace(1, 0.5, len(boxes))], "num_detections": [len(boxes)]}
        found["image_info"] = np.ones([1, 4, 2])
        task.coco_metric.update_state({}, {key: tf.constant(np.array(rows)) for key, rows in found.items()})
        return task.coco_metric.result()["AP"]

    # Unlike in a crowd, a small box inside it is a false one.
    assert [score(easy), score(hard, easy), score(np.float32(hard - [0, 0, 15, 20]), easy)] == pytest.approx(
        [1, 1, 0.5]
    )
    assert parsed("retinanet", [record])[1]["groundtruths"]["is_crowds"][0, :2].numpy().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("marks", "is_scored"),
    [
        ({"ignore": 0, "difficult": "0"}, True),
        ({"ignore": 1}, False),
        ({"attributes": {"difficult": True}}, False),
    ],
)
def test_an_annotation_files_difficult_objects(tmp_path, marks, is_scored):
    entry = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 2, 2]} | marks
    document = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [entry]}
    (tmp_path / "truth.json").write_text(json.dumps(document))
    assert (coco_truth.from_file(str(tmp_path / "truth.json"))["annotations"][0]["area"] > 0) == is_scored


def test_approximate_metrics_leave_padded_rows_out():
    config = oi.garden.MaskRCNNTaskConfig(use_coco_metrics=False, use_approx_instance_metrics=True)
    config.override({"model": {"num_classes": 8, "include_mask": False}})
    task = MaskRCNNOracle(config)
    task.build_metrics(training=False)
    batch = parsed("maskrcnn", map(scene_record, (1, 2, 2)), max_num_instances=2)
    task.validation_step((*batch, tf.constant([1.0, 1.0, 0.0])), None)
    metric = task.instance_box_perclass_metrics
    assert metric.gt_count.numpy()[:3].tolist() == metric.tp_count.numpy()[0, :3].sum(1).tolist() == [0, 2, 1]
    assert not metric.fp_count.numpy().any()


def test_padded_rows_dont_count_in_retinanets_losses():
    config = oi.garden.RetinaNetTaskConfig(use_coco_metrics=False)
    config.override({"model": {"num_classes": 8}})
    task = oi.garden.RetinaNetTask(config)

    def model(images, anchor_boxes, **_):
        def outputs(depth):
            return {
                level: tf.zeros([*a.shape[:3], a.shape[3] // 4 * depth]) for level, a in anchor_boxes.items()
            }

        return {"cls_outputs": outputs(8), "box_outputs": outputs(4)}

    def losses(*steps):
        metrics = task.build_metrics(training=False)
        for numbers, *weights in steps:
            batch = parsed("retinanet", map(scene_record, numbers))
            task.validation_step((*batch, *map(tf.constant, weights)), model, metrics)
        return {mean.name: float(mean.result()) for mean in metrics}

    model.losses = []
    first, last = losses([(1, 2, 3)]), losses([(4,)])
    expected = {name: (3 * first[name] + last[name]) / 4 for name in first}
    assert first["validation_loss"] == first["total_loss"] != last["total_loss"]
    assert losses([(1, 2, 3), [1.0] * 3], [(4, 4, 4), [1.0, 0.0, 0.0]]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "parser",
    [
        {"aug_type": {"type": "randaug", "randaug": {"magnitude": 7}}},
        {"aug_type": {"type": "autoaug", "autoaug": {"augmentation_name": "detection_v0"}}},
        {"aug_type": {"type": "ssd_random_crop"}, "aug_rand_jpeg": {"min_quality": 50}},
    ],
    ids=["randaug", "autoaug", "ssd_random_crop and JPEG"],
)
def test_model_gardens_augmentation_fields_reach_the_parser(files, parser):
    config = oi.garden.RetinaNetTaskConfig()
    data = {
        "input_path": files,
        "global_batch_size": 2,
        "parser": parser,
        "params": {"mosaic_frequency": 0.5},
    }
    config.override({"model": {"num_classes": 8, "input_size": [128, 128, 3]}, "train_data": data})
    params = pipeline_of(oi.garden.RetinaNetTask(config).input_fn(config.train_data)).settings.params
    assert params["aug_type"]["type"] == parser["aug_type"]["type"]
    assert (params["mosaic_frequency"], "aug_rand_jpeg" in params) == (0.5, "aug_rand_jpeg" in parser)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.model.num_classes=7", "num_classes=7 is too few.*Use 8"),
        ("task.model.input_size=[100,128,3]", "multiples of 32"),
    ],
)
def test_small_retinanet_checks_before_it_traces(tmp_path, files, capsys, override, message):
    arguments = ["--experiment=small_retinanet", f"--train_data={files}", f"--model_dir={tmp_path}/run"]
    status, _, err = run_here(capsys, "train", *arguments, f"--params_override={override}")
    assert status == 1
    assert re.search(message, err.splitlines()[-1])


def test_small_retinanet_holds_out(files):
    config = configuration.load("small_retinanet", [], f"task.train_data.input_path={files}")
    config.prepare("run")
    rest, held = (list(source_of(config.task.get(name))) for name in ("train_data", "validation_data"))
    assert (sorted(rest + held), len(held)) == (sorted(oi.TFRecords(files)), 1)


TINY = (
    "runtime.distribution_strategy=one_device,runtime.num_gpus=0,runtime.mixed_precision_dtype=float32,"
    "task.init_checkpoint='',task.annotation_file='',task.model.num_classes=8,task.model.input_size=[64,64,3],"
    "task.model.max_level=5,task.model.backbone.resnet.model_id=10,task.model.backbone.resnet.depth_multiplier=0.125,"
    "task.model.decoder.fpn.num_filters=8,task.model.norm_activation.use_sync_bn=false,"
    "task.model.detection_generator.nms_version=batched,trainer.validation_steps=-1,"
    "task.train_data.global_batch_size=2,task.validation_data.global_batch_size=4,"
    "task.train_data.dtype=float32,task.validation_data.dtype=float32"
)
TINY_RETINANET = "task.model.head.num_convs=1,task.model.head.num_filters=8"
TINY_MASKRCNN = (
    "task.model.rpn_head.num_filters=8,task.model.detection_head.num_convs=1,task.model.detection_head.num_filters=8,"
    "task.model.detection_head.fc_dims=8,task.model.mask_head.num_convs=1,task.model.mask_head.num_filters=8,"
    "task.model.roi_generator.use_batched_nms=true,task.model.roi_generator.test_num_proposals=20,"
    "task.model.roi_generator.num_proposals=20,task.model.roi_sampler.num_sampled_rois=16,"
    "task.model.mask_sampler.num_sampled_masks=4"
)


@pytest.fixture
def scored_images(monkeypatch):
    """Their ids. A model finds nothing after one step, so the drawn objects are scored in place of that."""
    ids, update = [], COCOEvaluator.update_state

    def update_with_drawn_objects(evaluator, truth, found):
        _, found = evaluator._convert_to_numpy(None, found)
        assert all(np.isfinite(values).all() for values in found.values())
        ids.extend(found["source_id"])
        found = {key: values.copy() for key, values in found.items()}
        found["detection_scores"][:] = 0
        for row, number in enumerate(found["source_id"]):
            found["num_detections"][row] = len(rectangles(number))
            for k, (label, *box) in enumerate(rectangles(number)):
                found["detection_classes"][row, k], found["detection_scores"][row, k] = label, 1
                found["detection_boxes"][row, k] = box * np.tile(found["image_info"][row, 2], 2)
        if "detection_masks" in found:
            found["detection_masks"][:] = 1
        update(evaluator, truth, tf.nest.map_structure(tf.constant, found))

    monkeypatch.setattr(COCOEvaluator, "update_state", update_with_drawn_objects)
    return ids


@pytest.mark.parametrize(
    ("arguments", "overrides", "metric"),
    [
        (["--experiment=small_retinanet"], ONE_STEP, "AP50"),
        (
            ["--experiment=retinanet_resnetfpn_coco", f"--config_file={EXPERIMENTS}/retinanet_coco_gpu.yaml"],
            f"{ONE_STEP},{TINY},{TINY_RETINANET}",
            "AP50",
        ),
        (["--experiment=maskrcnn_resnetfpn_coco"], f"{ONE_STEP},{TINY},{TINY_MASKRCNN}", "mask_AP50"),
    ],
    ids=["small", "full-size YAML", "Mask R-CNN"],
)
def test_a_training_and_an_evaluation_step(
    tmp_path, files, capsys, scored_images, arguments, overrides, metric
):
    places = f"--train_data={files}", f"--validation_data={files}", f"--model_dir={tmp_path}/run"
    overrides += ",task.validation_data.allow_overlap=true"
    status, out, err = run_here(capsys, "train", *arguments, *places, f"--params_override={overrides}")
    assert status == 0, err
    assert 0 < float(re.search(r"Training: 100%.*loss (\S+?)\]", err)[1]) < np.inf
    assert scored_images == list(range(1, 8))
    assert f"Validation {metric}: 1.0000" in out.splitlines()
    assert tf.train.latest_checkpoint(tmp_path / "run").endswith("ckpt-1")


@pytest.mark.parametrize(
    ("scale", "message"), [(2, "Image 101 has the height and width"), (1, "Only 0 of the first 12")]
)
def test_an_annotation_file_for_other_records_is_refused(tmp_path, files, scale, message):
    images = [{"id": 100 + n, "height": scale * SIZE[0], "width": scale * SIZE[1]} for n in range(1, 8)]
    (tmp_path / "truth.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    config = oi.garden.RetinaNetTaskConfig(annotation_file=str(tmp_path / "truth.json"))
    data = {"input_path": files, "global_batch_size": 1}
    config.override({"model": {"num_classes": 8, "input_size": [128, 128, 3]}, "validation_data": data})
    with pytest.raises(ValueError, match=message):
        oi.garden.RetinaNetTask(config).build_metrics(training=False)


def test_validation_takes_an_image_with_more_objects_than_the_lists_hold(tmp_path):
    config = oi.garden.RetinaNetTaskConfig()
    data = {"input_path": write_records(tmp_path / "a", [scene_record(3)]), "global_batch_size": 1}
    data["parser"] = {"max_num_instances": 2}
    config.override({"model": {"num_classes": 8, "input_size": [128, 128, 3]}, "validation_data": data})
    (batch,) = oi.garden.RetinaNetTask(config).build_inputs(config.validation_data)
    assert batch[1]["groundtruths"]["num_detections"].numpy().item() == 3
