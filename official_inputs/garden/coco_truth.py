"""The annotation file that COCO evaluation scores against."""

import collections
import io
import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image
from pycocotools import mask as rle

from official_inputs.errors import DataError, counted
from official_inputs.formats.coco import box_and_shape, is_difficult, read_document
from official_inputs.formats.shapes import whole_number
from official_inputs.garden.tasks import known_to
from official_inputs.input_fn import InputFn, dataset_from
from official_inputs.modes import Mode
from official_inputs.ops import boxes as box_ops
from official_inputs.ops.decoding import decode_image
from official_inputs.parsers.vision.objects import ObjectOptions, RecordReader
from official_inputs.parsing.parser import Parser
from official_inputs.problems import Unusable
from official_inputs.progress import progress_bar
from official_inputs.sources.indexed import as_indexed, records_of

_LOG = logging.getLogger(__name__)

_IMAGES_CHECKED = 16
# pycocotools overwrites `ignore`, but leaves out an object whose area is in no range, with the detection that
# matches it. A crowd would also excuse each false detection inside it.
_UNSCORED_AREA = -1.0
_WITHOUT_FILE = "Use the file that the records were made from, or set it to '' to score against the records."


def from_file(path: str) -> dict[str, Any]:
    """The ground truth in the user's annotation file, with classes numbered as `convert coco` does."""
    document = read_document(path)
    try:
        offset = int(any(whole_number(category["id"]) == 0 for category in document["categories"]))
        for image in document["images"]:
            image["id"] = whole_number(image["id"])
        for category in document["categories"]:
            category["id"] = whole_number(category["id"]) + offset
        # pycocotools takes the id 0 for "not matched".
        for number, entry in enumerate(document["annotations"], 1):
            corners, shape, note = box_and_shape(entry)
            if note:
                entry |= {
                    "bbox": [*corners[:2], *np.subtract(corners[2:], corners[:2])],
                    "segmentation": shape,
                }
            box = list(map(float, entry["bbox"]))
            entry |= {"id": number, "image_id": whole_number(entry["image_id"]), "bbox": box}
            entry |= {"category_id": whole_number(entry["category_id"]) + offset}
            entry |= {
                "iscrowd": whole_number(entry.get("iscrowd") or 0),
                "area": float(entry.get("area") or box[2] * box[3]),
            }
            if is_difficult(entry):
                entry["area"] = _UNSCORED_AREA
    except (KeyError, IndexError, TypeError, ValueError, Unusable) as error:
        raise DataError(
            f"{path}: an entry is incomplete, or an id is no number ({error!r}). {_WITHOUT_FILE}"
        ) from None
    _tell_of_difficult(document["annotations"])
    return document


def _tell_of_difficult(annotations: list[dict[str, Any]]) -> None:
    if count := sum(entry["area"] == _UNSCORED_AREA for entry in annotations):
        _LOG.info(
            "Marked as difficult, and not scored: %s of %s.",
            f"{count:,}",
            counted(len(annotations), "object"),
        )


def objects_in(
    fn: InputFn, options: Mapping[str, Any], *, masks: bool, sizes: bool = True
) -> Iterator[dict[str, Any]]:
    """Each record's id, size and objects. All objects are given, whatever `max_num_instances` is."""
    source = as_indexed(fn.source, "This needs one source for each split, not a dict of them.")
    own = ObjectOptions(**known_to(ObjectOptions, options))
    reader = RecordReader(own, records_of(source).sample, objects=True, masks=masks, scored=True)

    @tf.autograph.experimental.do_not_convert
    def parse(record: tf.Tensor, record_id: tf.Tensor) -> dict[str, tf.Tensor]:
        example = reader.parse(record)
        objects = reader.objects(example)
        size = tf.shape(decode_image(example[reader.image_key], 3))[:2] if sizes else tf.ones([2], tf.int32)
        boxes = box_ops.in_format(objects.boxes * box_ops.twice(size), "xywh")
        found = objects._replace(boxes=boxes, areas=objects.pixel_areas(size))._asdict()
        return found | {"id": reader.source_id(example, record_id), "size": size}

    singly = fn.replace(
        service=None,
        cache=False,
        parser=Parser(each=parse),
        params=None,
        mode=Mode.EVAL,
        global_batch_size=1,
        remainder="partial",
    )
    # Not `unbatch`, which crashes on an example with no objects.
    batches = dataset_from(singly, 0, None).as_numpy_iterator()
    # A record that was skipped leaves its batch empty.
    records = ({name: column[0] for name, column in batch.items()} for batch in batches if len(batch["id"]))
    yield from progress_bar(
        "Reading the objects", iterable=records, total=fn.num_examples, unit="image", delay=2
    )


def check_against_records(truth: Mapping[str, Any], fn: InputFn, options: Mapping[str, Any]) -> None:
    """Raises if `truth` has other ids, sizes, classes or boxes than the first records.

    Such a file would give wrong scores silently.
    """
    sizes = {image["id"]: (image.get("height"), image.get("width")) for image in truth["images"]}
    first = fn.replace(num_examples=min(fn.num_examples, _IMAGES_CHECKED))
    annotations, is_matched = collections.defaultdict(list), []
    for entry in truth["annotations"]:
        annotations[entry["image_id"], entry["category_id"]].append(entry["bbox"])
    for found in objects_in(first, options, masks=False):
        number, size = int(found["id"]), tuple(found["size"].tolist())
        if number not in sizes:
            raise ValueError(f"task.annotation_file has no image with the id {number}. {_WITHOUT_FILE}")
        if all(sizes[number]) and sizes[number] != size:
            raise ValueError(
                f"Image {number} has the height and width {size} in the records, but {sizes[number]} in "
                f"task.annotation_file. {_WITHOUT_FILE}"
            )
        for class_id, box in zip(found["classes"].tolist(), found["boxes"], strict=True):
            is_matched.append(
                any(np.abs(box - other).max() < max(size) / 20 for other in annotations[number, class_id])
            )
    if 10 * sum(is_matched) < 8 * len(is_matched):  # A few may have been clipped.
        raise ValueError(
            f"Only {sum(is_matched)} of the first {len(is_matched)} objects of the records are in "
            f"task.annotation_file with the same image id, class and box. {_WITHOUT_FILE}"
        )


def from_records(fn: InputFn, options: Mapping[str, Any], *, masks: bool) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for found in objects_in(fn, options, masks=masks):
        images.append(
            {"id": int(found["id"]), "height": int(found["size"][0]), "width": int(found["size"][1])}
        )
        for index, class_id in enumerate(found["classes"].tolist()):
            entry = {"id": len(annotations) + 1, "image_id": images[-1]["id"], "category_id": class_id}
            area = _UNSCORED_AREA if found["is_difficult"][index] else float(found["areas"][index])
            entry |= {"bbox": found["boxes"][index].tolist(), "area": area}
            entry |= {"iscrowd": int(found["is_crowd"][index])}
            if masks:
                entry["segmentation"] = run_lengths(
                    Image.open(io.BytesIO(found["masks"][index])).convert("L")
                )
            annotations.append(entry)
    _tell_of_difficult(annotations)
    classes = sorted({entry["category_id"] for entry in annotations})
    return {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": number} for number in classes],
    }


def run_lengths(mask: Any) -> dict[str, Any]:
    """COCO's JSON for the pixels of `mask` that are above 0."""
    runs = rle.encode(np.asfortranarray(np.asarray(mask) > 0, np.uint8))
    return {"size": runs["size"], "counts": runs["counts"].decode()}
