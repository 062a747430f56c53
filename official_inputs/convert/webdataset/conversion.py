"""WebDataset's tar shards as records, with an image and its label under Model Garden's keys."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from official_inputs.convert.annotated_images import Written
from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.convert.webdataset.fields import as_text, features_of
from official_inputs.convert.webdataset.samples import Sample, samples_of
from official_inputs.convert.webdataset.survey import AS_TEXT, Plan, listed
from official_inputs.errors import DataError
from official_inputs.files.examples import record_of, strings, wholes
from official_inputs.files.images import class_lists, depths, pictures
from official_inputs.files.images.image_records import Converted, converted
from official_inputs.files.values import Values, values_of


@dataclasses.dataclass(frozen=True)
class Pixels:
    """What the flags say of the images."""

    shrinking: Shrinking
    bits: int | None


def write_samples(
    shards: list[str], plan: Plan, pixels: Pixels, output: Output, num_shards: int | None
) -> Written:
    written, dark = Written(), {}

    def records() -> Iterator[bytes]:
        ahead, behind = itertools.tee(
            each for shard in shards for each in samples_of(shard, lambda _: True, [])
        )
        results = converted(functools.partial(_converted, plan, pixels), ahead, count=plan.count)
        for result, sample in zip(results, behind, strict=True):
            written.left_out += result.left_out
            if result.dark_bits:
                dark[sample.name] = result.dark_bits
            if result.record:
                written.images += 1
                yield result.record
        if not written.images:
            raise DataError(f"No sample could be converted. Check --input.{written.first_left_out}")

    companions = (
        {class_lists.CLASSES_SUFFIX: class_lists.class_list_text(plan.classes)} if plan.classes else {}
    )
    output.write(records(), lambda: companions, num_shards=num_shards, count=plan.count)
    depths.warn_of_dark(dark)
    return written


def _converted(plan: Plan, pixels: Pixels, sample: Sample, may_keep: bool) -> Converted:
    result = Converted()
    try:
        features = features_of(sample.fields)
        own = (
            _image(features, sample.key, plan, pixels, result, may_keep=may_keep) if plan.image_fields else {}
        )
        if plan.label_key:
            own |= _label(features.pop(plan.label_key, None), plan)
        others = {key: _feature(value, plan.kinds.get(key)) for key, value in features.items()}
        result.record = record_of(others | own | {"__key__": sample.key})
    except ValueError as error:
        return Converted(left_out=[f"{sample.name}: {error}"])
    return result


def _feature(value: Any, kind: str | None) -> Values:
    """`value` as the `kind` that its key has in all samples."""
    if kind == AS_TEXT:
        return strings([as_text(value)])
    return Values(kind, values_of(value).values)


def _image(
    features: dict[str, Any], key: str, plan: Plan, pixels: Pixels, result: Converted, *, may_keep: bool
) -> dict[str, Any]:
    """Takes the image out of `features`. What it finds out about it goes into `result`."""
    if (field := min(plan.image_fields & features.keys(), default=None)) is None:
        raise ValueError(f"it has no {' or '.join(sorted(plan.image_fields))}")
    if not isinstance(original := features.pop(field), bytes):
        raise ValueError(f"its {field} is no image file")
    picture = pictures.opened(encoded := depths.stretched(original, pixels.bits))
    if pixels.shrinking.changes(picture):
        stored = pixels.shrinking.applied(pictures.as_shown(picture, upright=True))
    else:
        stored = pictures.for_tensorflow(encoded, picture, upright=True, may_keep=may_keep)
    result.is_original = stored.encoded is original
    result.dark_bits = 0 if pixels.bits else depths.dark_bits(encoded, picture)
    return {
        "image/encoded": stored.encoded,
        "image/format": stored.format,
        "image/filename": f"{key}.{field}",
        "image/width": stored.size[0],
        "image/height": stored.size[1],
    }


def _label(value: Any, plan: Plan) -> dict[str, Values]:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise ValueError(f"it has no {plan.label_key}, and other samples have")
    labels = listed(value)
    if plan.labels is not None:
        labels = [plan.labels[name] for each in labels if (name := class_lists.class_name(str(each)))]
    if min(labels, default=0) < 0:
        raise ValueError(f"its {plan.label_key} is {min(labels)}, and labels count from 0")
    names = {"image/class/text": strings([plan.classes[label] for label in labels])} if plan.classes else {}
    return {"image/class/label": wholes(labels), **names}
