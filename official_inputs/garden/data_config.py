"""Model Garden's `DataConfig` with this package's options."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from official.core import config_definitions
from official.vision.configs import maskrcnn

from official_inputs.compat.garden import OpenConfig


@dataclasses.dataclass
class ParserParams(OpenConfig):
    """A parser's options. Any key may be set, since the parser checks them."""


@dataclasses.dataclass
class InputFields(config_definitions.DataConfig):
    """Model Garden's fields, and those of `InputFn` and `TFRecords` that it lacks.

    Attributes:
        params: The parser's options, beyond those that the task takes from the model's config.
        remainder: "partial", "pad" or "drop". It takes the place of `drop_remainder`.
        num_examples: Uses only this many of the first records.
        holdout: A count or a fraction. Training takes the rest of the records, and validation those held.
        group: With `holdout`, the key of a feature. Records with the same value stay on one side.
        stratify: With `holdout`, the key of a feature. Each of its values is split in proportion.
        split: In a folder, the word that picks the files.
        classes, labels, images, path_column, label_column: See `Images`, which reads a folder or list.
        index: The folder for the index.
        block_bytes: See `TFRecords`.
        local_copy: See `TFRecords`.
        rows_per_record: See `TFRecords`.
        on_error: "raise" or "skip".
        bucket_lengths: The lengths of a `Bucket`, or "auto", if there is to be one.
        bucket_window: Its window. With "auto" it is chosen too, unless this is changed.
        enable_round_robin_tf_data_service: Makes the service's reads coordinated.
        threads: The size of a private thread pool.
        native: Whether to use the compiled kernel. By default the built-in parsers do, if it is there.
        ordered_tf_data_service: Makes the service give the batches of a local run, in their order.
    """

    params: ParserParams = dataclasses.field(default_factory=ParserParams)
    remainder: str | None = None
    num_examples: int | None = None
    holdout: float | None = None
    split: str | None = None
    index: str | None = None
    block_bytes: int | None = None
    rows_per_record: int = 1
    on_error: str = "raise"
    bucket_lengths: Sequence[int] | str = ()
    bucket_window: int = 32
    enable_round_robin_tf_data_service: bool = False
    threads: int | None = None
    native: bool | None = None
    local_copy: str | None = None
    group: str | None = None
    stratify: str | None = None
    classes: Sequence[str] | str = ()
    labels: str | None = None
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    ordered_tf_data_service: bool = False


@dataclasses.dataclass
class DataConfig(InputFields):
    """Model Garden's data config with this package's fields, which docs/model-garden.md lists.

    `parser` is a registered parser's name. Left empty, the task's own is used.
    """

    parser: str = ""


_OUR_FIELDS = {
    name: value for name, value in vars(DataConfig()).items() if name not in config_definitions.DataConfig()
}


def _declared_by(data: config_definitions.DataConfig) -> set[str]:
    return {field.name for field in dataclasses.fields(data)}


def add_our_fields(data: config_definitions.DataConfig) -> None:
    """Adds those that `data` lacks. Its class stays, since Model Garden looks its loaders up by that."""
    for name, default in _OUR_FIELDS.items():
        if name not in data:
            setattr(data, name, default)


def added_and_set(data: config_definitions.DataConfig) -> list[str]:
    """The fields from `add_our_fields` that have been changed since."""
    given, defaults = data.as_dict(), DataConfig().as_dict()
    added = _OUR_FIELDS.keys() & given.keys() - _declared_by(data)
    return sorted(name for name in added if given[name] and given[name] != defaults[name])


def without_namesakes(data: config_definitions.DataConfig, **changes: Any) -> config_definitions.DataConfig:
    """A copy of `data` in which each field that is named like one of ours means what ours does.

    A config's own `split`, `num_examples` or `parser` is its task's business, as in video classification.
    """
    same = {"enable_round_robin_tf_data_service"}
    if isinstance(data, maskrcnn.DataConfig):
        same.add("num_examples")
    namesakes = set() if isinstance(data, InputFields) else _declared_by(data) - same
    copy = data.replace(**changes)
    for name in namesakes & _OUR_FIELDS.keys():
        setattr(copy, name, _OUR_FIELDS[name])
    return copy
