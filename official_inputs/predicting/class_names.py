"""Finds the names of the training data's classes."""

import posixpath
from collections.abc import Collection, Mapping
from typing import Any

from official_inputs.files.image_set import ImageSet
from official_inputs.files.record_set import Records
from official_inputs.garden.reading import companion_of
from official_inputs.info.label_maps import read_class_names
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.statistics import Classes
from official_inputs.parsers.sample import SampleKeys
from official_inputs.reading.in_bulk import in_lists

# Training must start soon, also where some class never occurs.
_MOST_RECORDS, _MOST_BYTES = 200_000, 2**30


def stored_names(
    task: Any, params: Mapping[str, Any], suffix: str, labels: Collection[int], *, objects: bool
) -> dict[int, str]:
    """Distinct names by stored label: the folders', those of the file beside the records, or their own.

    Records are read only until each of `labels` has a name.
    """
    data = task.task_config.train_data
    records = task.input_fn(data).source._record_sets[0]
    if isinstance(records, ImageSet):
        return dict(enumerate(records.class_names))
    if data.tfds_name:
        names = _of_tfds(
            records, ("objects", "label") if objects else (params.get("label_field_key") or "label",)
        )
    elif not params.get("label_field_key") and (path := companion_of(data, suffix)):
        names = read_class_names(path)
    else:
        names = _in_records(records, params, labels, objects=objects)
    owners = {name: label for label, name in sorted(names.items(), reverse=True)}
    return {label: name if owners[name] == label else f"{name} ({label})" for label, name in names.items()}


def _of_tfds(records: Records, keys: tuple[str, ...]) -> dict[int, str]:
    import tensorflow_datasets as tfds

    try:
        feature = tfds.builder_from_directory(posixpath.dirname(records.name_of(0))).info.features
        for key in keys:
            feature = feature[key]
        return dict(enumerate(feature.names))
    except (KeyError, AttributeError, OSError):  # No such feature, or a local copy of only the records.
        return {}


def _in_records(
    records: Records, params: Mapping[str, Any], labels: Collection[int], *, objects: bool
) -> dict[int, str]:
    classes, count, size = Classes(params), 0, 0
    if not any(key.endswith(("class/text", "objects/name")) for key in SampleKeys(records.sample).kinds):
        return {}
    for chunk in in_lists(record for _, record in records.undamaged()):
        for table in tables_of(chunk):
            classes.add(table)
        count, size = count + len(chunk), size + sum(map(len, chunk))
        if (
            count > _MOST_RECORDS
            or size > _MOST_BYTES
            or classes.names(objects=objects).keys() >= set(labels)
        ):
            break
    return {label: name for label, name in classes.names(objects=objects).items() if name}
