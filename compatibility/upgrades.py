"""The upgrade steps that cases take. Each is listed in `breaks.py`."""

from typing import Any

from compatibility.observing import batches, facts
from compatibility.releases import runs_code_after


def run_without_weight(fn: Any, host: Any) -> dict[str, Any]:
    """As `observing.run`, but without the key that a padded dict has gained since bf81cc3."""
    dataset = fn(host).map(lambda batch: {key: batch[key] for key in batch if key != "sample_weight"})
    return facts(fn) | {"hosts": [batches(dataset)]}


def dropping_extra_objects() -> dict[str, bool]:
    """The options with which an image may have more objects than `max_num_instances`."""
    return {"drop_extra_objects": True} if runs_code_after("bf81cc3") else {}


def naming_parser(name: str) -> dict[str, str]:
    """The field with which a data config names its parser."""
    return {"parser_name" if runs_code_after("bf81cc3") else "parser": name}
