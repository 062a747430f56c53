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
class ConvertOptions(OpenConfig):
    """The arguments of `Converted`. Any key may be set, since the format checks them."""


@dataclasses.dataclass
class InputFields(config_definitions.DataConfig):
    """Model Garden's fields, and those of `InputFn` and `TFRecords` that it lacks.

    Args:
        params: The parser's options, beyond those that the task takes from its other fields. Validation
            inherits those of training.
        remainder: "partial", "pad" or "drop", as for `InputFn`. It takes the place of `drop_remainder`.
        num_examples: As for `InputFn`.
        holdout: A count or a fraction. Training takes the rest of the records, and validation those held.
            Give both configs the same path and the same `holdout`.
        split: The one to take, where `input_path` has several. For data that is no records, `train` takes
            the training split by itself, and the validation split if there is one.
        index: As for `TFRecords`.
        block_bytes: As for `TFRecords`.
        rows_per_record: As for `TFRecords`.
        on_error: As for `InputFn`.
        bucket_lengths: The lengths of a `Bucket`, or "auto" to choose them. Left empty, there is none.
        bucket_window: Its window. With "auto" that is chosen too, unless this is changed.
        enable_round_robin_tf_data_service: Model Garden's name for `ordered_tf_data_service`. It uses no
            `tf_data_service_job_name`.
        threads: As for `InputFn`.
        native: As for `InputFn`.
        cache_short_side: With `cache: decoded`, the `short_side` of `Decoded`. 0 doesn't shrink. Under
            `train`, validation takes training's, and so do `predict` and `export`.
        cache_folder: Its `folder`.
        local_copy: As for `TFRecords`.
        group: With `holdout`, a feature's key. Records with the same value stay on one side. Left open, it is
            a column of people, such as `patient`, if there is one. `false` splits without groups.
        stratify: As for `holdout`.
        exact: As for a source's `holdout`. Left open, it is on only for so few records or groups that a side
            would otherwise be empty, or off its size by more than a factor of two.
        classes: As for `Images`. Validation images take the training data's classes, and a list its columns
            too.
        labels: As for `Images`.
        images: As for `Images`.
        path_column: As for `Images`.
        label_column: As for `Images`.
        ordered_tf_data_service: The `ordered` of `Service`: the batches of a local run, in their order. It is
            on unless there is a `tf_data_service_job_name`.
        parser_name: A registered parser, which takes the place of the task's own. It is given the mode, and
            the task's options with `params`. In a config file, validation takes that of training.
        allow_overlap: Validates on records that are also trained on, which is otherwise refused.
        max_left_out: As for `Images`, and for any other format.
        convert: For an `input_path` that is no records, the arguments of `Converted`, such as `format` and
            `label`. `like` is a path, and for validation by default the training data.
        weights: With a dict as `input_path` or `tfds_name`, the weight of each key in a `Mix`.
        balanced: In training, the `by` of each source's `balanced`.
        balanced_power: Its `power`.
        changes: In training, a list of [changes](docs/guides/change-a-run.md#from-a-config). Each has a
            `step`, and any of `global_batch_size`, `input_path`, `weights`, `without` and `params`.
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
    cache_short_side: int | None = None
    cache_folder: str | None = None
    local_copy: str | None = None
    group: str | bool | None = None
    stratify: str | None = None
    exact: bool | None = None
    classes: Sequence[str] | str = ()
    labels: str | None = None
    images: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    ordered_tf_data_service: bool | None = None
    parser_name: str = ""
    allow_overlap: bool = False
    max_left_out: float | None = None
    convert: ConvertOptions = dataclasses.field(default_factory=ConvertOptions)
    weights: Any = None
    balanced: str | None = None
    balanced_power: float = 0
    changes: Sequence[Any] = ()


@dataclasses.dataclass
class DataConfig(InputFields):
    """Model Garden's data config, with more fields. `official-inputs train` adds them to any experiment's.

    Model Garden's own fields work like this:

    | Field | Here |
    | --- | --- |
    | `input_path` | TFRecord files, or one path in any format, as for `Images` or `Converted` |
    | `tfds_*`, `global_batch_size`, `drop_remainder` | Honoured |
    | `cache` | Honoured, and may also be `decoded`, as for `InputFn` |
    | `seed` | Honoured. `None` is 0 |
    | `deterministic` | Always on |
    | A dict of paths or TFDS names, with `weights` | A `Mix`, in training |
    | `sharding=False` | Each host goes through all the data, in an order of its own |
    | `shuffle_buffer_size`, `cycle_length`, `block_length` | Not needed, and a log line says so |
    | `prefetch_buffer_size`, `ram_budget`, `autotune_algorithm` | Likewise |
    | `enable_tf_data_service` | Reads through a `Service` at `tf_data_service_address`, which it needs |
    | `tf_data_service_job_name` | Its `job_name`, with no random suffix added |
    | `enable_shared_tf_data_service_between_parallel_trainers` | Refused: such trainers skip examples |
    | `apply_tf_data_service_before_batching` | Likewise |
    """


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

    A config's own `split` or `num_examples` is its task's business, as in video classification.
    """
    same = {"enable_round_robin_tf_data_service", "weights"}
    if isinstance(data, maskrcnn.DataConfig):
        same.add("num_examples")
    namesakes = set() if isinstance(data, InputFields) else _declared_by(data) - same
    copy = data.replace(**changes)
    for name in namesakes & _OUR_FIELDS.keys():
        setattr(copy, name, _OUR_FIELDS[name])
    return copy
