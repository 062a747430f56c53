"""Model Garden's `DataConfig` with this package's options."""

import dataclasses
from collections.abc import Sequence

from official.core import config_definitions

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
        bucket_lengths: The lengths of a `Bucket`, if there is to be one.
        bucket_window: Its window.
        enable_round_robin_tf_data_service: Makes the service's reads coordinated.
        threads: The size of a private thread pool.
        native: Whether to use the compiled kernel. By default the built-in parsers do, if it is there.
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
    bucket_lengths: Sequence[int] = ()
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


@dataclasses.dataclass
class DataConfig(InputFields):
    """Model Garden's data config with this package's fields, which docs/model-garden.md lists.

    `parser` is a registered parser's name. Left empty, the task's own is used.
    """

    parser: str = ""
