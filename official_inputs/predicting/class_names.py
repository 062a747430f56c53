"""Finds the names of the training data's classes."""

from collections.abc import Collection, Mapping
from typing import Any

from official_inputs.files.image_keys import LABEL_KEY
from official_inputs.files.record_set import Records
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.statistics import Classes
from official_inputs.parsers.sample import SampleKeys
from official_inputs.reading.in_bulk import in_lists

# Training must start soon, also where some class never occurs.
_MOST_RECORDS, _MOST_BYTES = 200_000, 2**30


def stored_names(
    task: Any, params: Mapping[str, Any], labels: Collection[int], *, objects: bool
) -> dict[int, str]:
    """Distinct names by stored label: those of the source's info, or else the records' own.

    Records are read only until each of `labels` has a name.
    """
    source, key = task.input_fn(task.task_config.train_data).source, params.get("label_field_key")
    is_usual = key in (None, "", LABEL_KEY)
    names = source.info.class_names if is_usual else dict(enumerate(source.info.vocabularies.get(key, ())))
    names = names or _in_records(source._record_sets[0], params, labels, objects=objects)
    owners = {name: label for label, name in sorted(names.items(), reverse=True)}
    return {label: name if owners[name] == label else f"{name} ({label})" for label, name in names.items()}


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
