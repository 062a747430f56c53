"""WebDataset's tar shards as records, with an image and its label under Model Garden's keys."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

from official_inputs.convert.outcome import Outcome
from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.convert.webdataset.fields import as_text, features_of, labels_in
from official_inputs.convert.webdataset.samples import Sample, samples_of
from official_inputs.convert.webdataset.survey import MIXED, Plan
from official_inputs.errors import DataError
from official_inputs.files.examples import record_of, strings
from official_inputs.files.images import depths
from official_inputs.files.images.image_features import image_features, label_features
from official_inputs.files.images.image_records import Converted, converted
from official_inputs.files.values import Values, values_of
from official_inputs.info import class_lists


def write_samples(
    shards: list[str],
    plan: Plan,
    shrinking: Shrinking,
    bits: int | None,
    output: Output,
    num_shards: int | None,
) -> Outcome:
    outcome = Outcome()

    def records() -> Iterator[bytes]:
        ahead, behind = itertools.tee(each for shard in shards for each in samples_of(shard))
        results = converted(functools.partial(_converted, plan, shrinking, bits), ahead, count=plan.count)
        for result, sample in zip(results, behind, strict=True):
            outcome.add(sample.name, result)
            if result.record:
                yield result.record
        if not outcome.images:
            raise DataError(f"No sample could be converted. Check --input.{outcome.first_left_out}")
        outcome.refuse_great_loss(output, len(outcome.left_out))

    companions = class_lists.class_list_file(plan.classes)
    output.write(records(), companions, num_shards=num_shards, count=plan.count)
    depths.warn_of_dark(outcome.dark_bits)
    return outcome


def _converted(
    plan: Plan, shrinking: Shrinking, bits: int | None, sample: Sample, may_keep: bool
) -> Converted:
    result, own = Converted(), dict[str, Any](__key__=sample.key)
    try:
        features = features_of(sample.fields)
        if plan.image_fields:
            field = _image_field(features, plan)
            stored, result = shrinking.stored(features.pop(field), bits, may_keep=may_keep)
            own |= image_features(stored, f"{sample.key}.{field}")
        if plan.label_key:
            own |= _label(features.pop(plan.label_key, None), plan)
        others = {key: _feature(key, value, plan, sample) for key, value in features.items()}
        result.record = record_of(others | own)
    except ValueError as error:
        return Converted(left_out=[f"{sample.name}: {error}"])
    return result


def _feature(key: str, value: Any, plan: Plan, sample: Sample) -> Values:
    """`value` as the kind that its key has in all samples."""
    if (kind := plan.kinds.get(key)) == MIXED:
        return strings([sample.fields[key] if key in sample.fields else as_text(value)])
    return Values(kind, values_of(value).values)


def _image_field(features: dict[str, Any], plan: Plan) -> str:
    if (field := min(plan.image_fields & features.keys(), default=None)) is None:
        raise ValueError(f"it has no {' or '.join(sorted(plan.image_fields))}")
    if not isinstance(features[field], bytes):
        raise ValueError(f"its {field} is no image file")
    return field


def _label(value: Any, plan: Plan) -> dict[str, Values]:
    labels = labels_in(value)
    if labels is None:
        raise ValueError(f"it has no {plan.label_key}, and other samples have")
    if plan.labels is not None:
        labels = [plan.labels[str(each)] for each in labels]
    if min(labels, default=0) < 0:
        raise ValueError(f"its {plan.label_key} is {min(labels)}, and labels count from 0")
    return label_features(labels, [plan.classes[label] for label in labels] if plan.classes else None)
