"""Builds the input of each of Model Garden's experiments, and prints the table of docs/model-garden.md.

python -m benchmarks.garden_experiments [NAME ...]

On made-up records, the validation input has to give each example once, and the training input has to go on
from step 1 with the very batch that a run from step 0 has there. It fails if anything stands in the way
but a missing package or a fault of Model Garden's own.
"""

import os

from benchmarks.network import enter_own_network

if __name__ == "__main__":
    enter_own_network()  # The stock configs name buckets and downloads.
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3")

import collections
import contextlib
import logging
import sys
import tempfile
import time
import traceback
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.garden_records import COUNT, point_at_made_up_records
from official_inputs.garden import catalogue, configuration
from official_inputs.garden.takeover import serving
from official_inputs.garden.takeover.start_step import TaskInput
from official_inputs.packages import MissingPackage

BATCH_SIZE = 2
# What Model Garden leaves for a YAML file to set.
_ANCHORS = {"anchors_per_scale": 1, "boxes": [{"box": [side, side]} for side in (8, 16, 32)]}
_LEFT_OPEN: dict[str, dict[str, Any]] = {
    "yolo": {"model": {"anchor_boxes": _ANCHORS}},
    "yolov7": {"model": {"anchor_boxes": _ANCHORS}},
    "centernet_hourglass_coco": {"model": {"input_size": [64, 64, 3]}},
    "image_classification": {"model": {"num_classes": 2, "input_size": [32, 32, 3]}},
    "retinanet": {"model": {"num_classes": 2, "input_size": [128, 128, 3]}},
    "semantic_segmentation": {"model": {"num_classes": 2, "input_size": [32, 32, 3]}},
    "video_classification": {name: {"num_classes": 2} for name in ("train_data", "validation_data")},
    "bert/sentence_prediction_text": {
        name: {"text_fields": ["sentence"]} for name in ("train_data", "validation_data")
    },
}


def made_up_config(name: str, folder: str, changes: dict[str, Any] | None = None) -> Any:
    config = configuration.load(name, [], "")
    config.task.override(_LEFT_OPEN.get(name, {}))
    if "anchor_boxes" in (config.task.model or ()):  # YOLO holds hundreds of mosaics before its first batch.
        config.task.model.input_size = [64, 64, 3]
    for data in (config.task.train_data, config.task.validation_data):
        if "feature_shape" in data:
            data.override({"feature_shape": (4, 32, 32, 3), "min_image_size": 40})
        in_tokens = data.get("batch_in_tokens") and data.is_training
        data.global_batch_size = BATCH_SIZE * (data.max_seq_length if in_tokens else 1)
    config.override(changes or {})
    point_at_made_up_records(config, folder)
    return config


def verdict(name: str, folder: str) -> str:
    """How the experiment runs, or why it can't. Raises if the fault may be ours."""
    try:
        config = made_up_config(name, folder)
    except catalogue.BrokenExperiment as error:
        return f"No, by a fault of Model Garden's: {error.fault}"
    except MissingPackage as error:
        return f"No: it needs the package {error.name}"
    task = configuration.task_of(config, folder)

    def batches(data: Any, noted: TaskInput, step: int, count: int) -> list[Any]:
        dataset = serving.build(task.build_inputs, data, None, noted, start_step=step, task=config.task)
        return list(dataset.take(count).as_numpy_iterator())

    training, validation = TaskInput(0), TaskInput(0)
    _, second = batches(config.task.train_data, training, 0, 2)
    if not training.input_fn:
        assert name == "mock", "The task builds its input without this package."
        return "Yes. It reads no data"
    (resumed,) = batches(config.task.train_data, training, 1, 1)
    evaluated = batches(config.task.validation_data, validation, 0, 100)
    _check_rows(evaluated, validation, config.task.validation_data)

    how = "Yes, with its own parser" if training.is_taken_over else "Yes, with our parser"
    if not _are_equal(second, resumed):
        assert name.startswith("detr_coco") or "yolo" in name, "The resumed batch differs."
        return f"{how}. It augments the whole dataset, so a resumed run's batches differ"
    return f"{how}. A resume reads the earlier steps" if training.replays else how


def _check_rows(batches: list[Any], noted: TaskInput, data: Any) -> None:
    assert noted.input_fn, "The task builds its validation input without this package."
    rows = sum(min(len(x) for x in tf.nest.flatten(batch) if np.ndim(x)) for batch in batches)
    expected = COUNT * (3 if "text_field_names" in data else 1)  # Each sentence is an example.
    is_padded = "doc_stride" in data or not noted.is_taken_over  # SQuAD's task pads its records itself.
    assert rows == expected or (is_padded and rows == expected + 1), f"Validation has {rows} rows."


def _are_equal(first: Any, second: Any) -> bool:
    return all(map(np.array_equal, tf.nest.flatten(first), tf.nest.flatten(second)))


def main(names: list[str]) -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    # Grappler would take most of the time, for pipelines that give three batches each.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    by_verdict = collections.defaultdict(list)
    for name in names or sorted(catalogue.stock_experiments()):
        start = time.process_time()
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            os.environ["OFFICIAL_INPUTS_CACHE"] = os.path.join(folder, "cache")
            try:
                text = verdict(name, folder)
            except Exception:
                traceback.print_exc(limit=-4)
                text = "FAILS"
        by_verdict[text].append(name)
        print(f"{name} ({time.process_time() - start:.0f} s): {text}", file=sys.stderr, flush=True)
    print("| Does it run? | Experiments |\n| --- | --- |")
    for text in sorted(by_verdict, key=lambda text: (not text.startswith("Yes"), text)):
        print(f"| {text} | {', '.join(f'`{name}`' for name in by_verdict[text])} |")
    return int("FAILS" in by_verdict)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
