"""From a `DataConfig`, Model Garden's or ours, to its source."""

import contextlib
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from official.core.config_definitions import DataConfig
from official.modeling import hyperparams

from official_inputs.errors import DataError, InputWarning, StorageError, is_int
from official_inputs.files.anywhere import realpath
from official_inputs.files.finding import find_files
from official_inputs.files.record_set import Records
from official_inputs.files.split_names import split_of
from official_inputs.files.storage import absolute, is_remote
from official_inputs.formats.images import IMAGE_OPTIONS
from official_inputs.garden.data_config import ConvertOptions
from official_inputs.info.data_info import (
    DataInfo,
    info_of_files,
    reads_alike,
    refuse_difference,
    with_classes,
)
from official_inputs.sources import Source
from official_inputs.sources.contents import contents_of
from official_inputs.sources.indexed import IndexedSource, records_of
from official_inputs.sources.mix import Mix
from official_inputs.sources.opening import IMAGES, Input
from official_inputs.sources.splits import EmptySideError, key_of_people

SIDES = ("train_data", "validation_data")
RULE_FIELDS = ("holdout", "group", "stratify", "exact")
SPLIT_BY = ("group", "stratify")
# What two data configs have in common if they take the two sides of one source.
SOURCE_FIELDS = (
    "input_path",
    "split",
    "index",
    "local_copy",
    "tfds_name",
    "tfds_split",
    "tfds_data_dir",
    "rows_per_record",
    "on_error",
    *RULE_FIELDS,
)

Rule = dict[str, Any]  # The values of those fields, which decide which records are held.

_OF_LISTS = ("labels", "path_column", "label_column", "encoding", "quotes")
_FAR_OFF = 2  # A side with so many times its due, or that part of it.
_FEW_RECORDS = 50  # With more due on each side, chance puts hardly one split in 10,000 that far off.


def refuse(config: DataConfig, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if config.get(name):
            raise ValueError(f"The data config's {name}={config.get(name)!r} can't be honoured: {reason}")


def names_data(config: DataConfig) -> bool:
    return bool(config.input_path or config.tfds_name)


def source_of(config: DataConfig, narrow: Callable[[IndexedSource], IndexedSource] = lambda x: x) -> Source:
    """What `config` names. `narrow` may take a subset of it, or of each source of a mixture."""
    if bool(config.input_path) == bool(config.tfds_name):
        flag = "--train_data" if config.is_training else "--validation_data"
        advice = "" if config.input_path else f" On the command line, pass {flag}=FILES."
        raise ValueError(f"The data config needs either input_path or tfds_name, and not both.{advice}")
    named, weights = config.input_path or config.tfds_name, config.get("weights")
    if not isinstance(named, hyperparams.Config):
        refuse(config, ("weights",), "they go with a dict of paths or TFDS names.")
        return _balanced(config, narrow(_side(config, _one_source(config, named))))
    names, weights = named.as_dict(), weights.as_dict() if weights else {}
    if names.keys() != weights.keys():
        raise ValueError(
            f"The data config's weights must have the keys of its sources, {sorted(names)}, "
            f"not {sorted(weights)}."
        )
    keys = filter(weights.get, sorted(names))
    sources = {key: narrow(_side(config, _one_source(config, names[key]))) for key in keys}
    return Mix([(_balanced(config, source), weights[key]) for key, source in sources.items()])


def _balanced(config: DataConfig, source: IndexedSource) -> Any:
    if not config.get("balanced"):
        refuse(config, ("balanced_power",), "it goes with balanced.")
        return source
    return source.balanced(config.balanced, power=config.get("balanced_power") or 0)


def input_of(config: DataConfig, files: Any = None) -> Input:
    """What the config's `input_path` names, or else `files` with the config's options."""
    options = {name: config.get(name) for name in (*IMAGE_OPTIONS, "max_left_out")} | _convert_of(config)
    classifies = "is_multilabel" in config or config.get("parser_name") == "classification"
    files = config.input_path if files is None else files
    return Input(files, config.get("split"), options, classifies, is_multilabel(config))


def _convert_of(config: DataConfig) -> dict[str, Any]:
    return config.get("convert", hyperparams.Config()).as_dict()


def is_multilabel(config: DataConfig) -> bool:
    return bool(
        config.get("is_multilabel") or config.get("params", hyperparams.Config()).get("is_multilabel")
    )


def _one_source(config: DataConfig, name: Any) -> IndexedSource:
    source: IndexedSource
    options = {option: config.get(option) for option in ("index", "block_bytes")}
    options["local_copy"] = config.get("local_copy") or None
    if config.input_path:
        refuse(config, ("tfds_as_supervised", "tfds_skip_decoding_feature"), "it goes with tfds_name.")
        rows = config.get("rows_per_record", 1)
        source = input_of(config, name).open(rows_per_record=rows, **options)
    else:
        from official_inputs.sources.tfds import Tfds

        refuse(config, ("split", "max_left_out", *IMAGE_OPTIONS), "it goes with input_path.")
        if _convert_of(config):
            refuse(config, ("convert",), "it goes with input_path.")
        if config.get("rows_per_record", 1) != 1:
            refuse(config, ("rows_per_record",), "it goes with input_path.")
        source = Tfds(
            name,
            config.tfds_split,
            data_dir=config.tfds_data_dir or None,
            skip_decoding=config.tfds_skip_decoding_feature,
            as_supervised=config.tfds_as_supervised,
            **options,
        )
    return source


def _side(config: DataConfig, source: IndexedSource) -> IndexedSource:
    if not config.get("holdout"):
        refuse(config, SPLIT_BY, "it says how holdout chooses its records. Set holdout too, or remove it.")
        return source
    rest, held = holdout_sides(source, choose_rule(source, config))
    return rest if config.is_training else held


def rule_of(config: DataConfig) -> Rule | None:
    """How the config's `holdout` chooses records. None if it has none, or has several sources."""
    named = config.input_path or config.tfds_name
    if not config.get("holdout") or not named or isinstance(named, hyperparams.Config):
        return None
    return choose_rule(_one_source(config, named), config)


def used_records(source: Source, config: DataConfig) -> list[Records]:
    """The records of `source` that are left by the config's `num_examples`."""
    rows = config.get("num_examples") or -1  # Mask R-CNN's "all" is -1.
    return [each.head(rows // each.rows_per_record) if rows > 0 else each for each in source._record_sets]


def _names(config: DataConfig) -> list[str]:
    named = config.input_path or config.tfds_name or []
    entries = named.as_dict().values() if isinstance(named, hyperparams.Config) else [named]
    return [name for each in entries for name in (each if isinstance(each, list | tuple) else [each])]


def place_of(config: DataConfig) -> list[str]:
    """Where the config's data lies, in one spelling. It opens nothing."""
    if not config.input_path:
        return [f"{name} {config.tfds_split}" for name in _names(config)]
    paths = (name if is_remote(name) else os.path.realpath(absolute(name)) for name in _names(config))
    return [f"{path} {config.get('split') or ''}".rstrip() for path in paths]


def is_other_side(validation: DataConfig, train: DataConfig) -> bool:
    """Whether `validation` is a side of the source of which `train` is one too, by their names."""
    has_sides = validation.get("holdout") and train.get("holdout")
    return bool(has_sides) and set(place_of(validation)) <= set(place_of(train))


def may_share_records(first: DataConfig, second: DataConfig) -> bool:
    """False if the names of their files show that they can't, or if one names data that is not here."""
    if not (first.input_path and second.input_path):
        return not set(_names(first)).isdisjoint(_names(second))
    if any(map(is_remote, _names(first))) != any(map(is_remote, _names(second))):
        return False
    return not _files_of(first).isdisjoint(_files_of(second))


def _files_of(config: DataConfig) -> set[str]:
    """Any two sets that are no records may have examples in common, so all have the same entry."""
    found = set()
    for name in _names(config):
        with contextlib.suppress(ValueError):
            if not input_of(config, name).is_records:
                found.add("converted")
            else:
                paths = find_files(name, config.get("split"), allow_gaps=True, to_copy=True)
                found |= set(map(realpath, paths))
    return found


def share_source(train: DataConfig, validation: DataConfig) -> None:
    """Makes `validation` take the other side of the training data."""
    validation.override({name: train.get(name) for name in SOURCE_FIELDS})
    validation.override({"convert": _convert_of(train)}, is_strict=False)


def holdout_sides(source: IndexedSource, rule: Rule) -> tuple[IndexedSource, IndexedSource]:
    """Returns `(rest, held)`, by a rule from `choose_rule`."""
    return source.holdout(rule["holdout"], **{name: rule[name] for name in RULE_FIELDS[1:]})


def given_rule(config: DataConfig) -> Rule:
    """Returns the config's fields as they are. None stands for one that is left open."""
    return {name: None if config.get(name) == "" else config.get(name) for name in RULE_FIELDS}


def choose_rule(source: IndexedSource, config: DataConfig) -> Rule:
    """Returns the config's rule, with a choice for `group` and `exact` where it leaves them open."""
    rule = given_rule(config)
    if not (isinstance(rule["group"], str | None) or rule["group"] is False):
        raise ValueError(f"The data config's group={rule['group']!r} must be one feature's key, or false.")
    if not isinstance(rule["stratify"], str | None):
        raise ValueError(f"The data config's stratify={rule['stratify']!r} must be one feature's key.")
    if rule["group"] is None and (key := key_of_people(source)) != rule["stratify"]:
        rule["group"] = key
    if rule["exact"] is not False and (count := _least_count(rule["holdout"], len(source))):
        rule |= {"holdout": count, "exact": True}
    if rule["exact"] is None:
        rule["exact"] = not rule["stratify"] and _needs_exact(source, rule | {"exact": False})
    return rule


def is_stable(rule: Rule) -> bool:
    """Whether each record keeps its side when others are added or removed."""
    return not (is_int(rule["holdout"]) or rule["exact"] or rule["stratify"])


def _least_count(size: Any, total: int) -> int | None:
    """For a fraction that rounds to none or all of `total` records, the count that leaves each side one."""
    if not isinstance(size, float) or not 0 < size < 1 or total < 2:
        return None
    return {0: 1, total: total - 1}.get(round(size * total))


def _needs_exact(source: IndexedSource, rule: Rule) -> bool:
    """Whether sides that are drawn by a hash would be empty, or far off their sizes."""
    if not isinstance(rule["holdout"], float):
        return bool(rule["group"])  # A hash of the groups can't meet a count.
    due = np.array([1 - rule["holdout"], rule["holdout"]]) * len(source)
    if not rule["group"] and due.min() >= _FEW_RECORDS:
        return False
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", InputWarning)  # They are for the split that is taken.
            ratios = list(map(len, holdout_sides(source, rule))) / due
    except EmptySideError:
        return True
    if not rule["group"] and len(np.unique(contents_of(records_of(source)))) < len(source):
        return False  # An exact split could part the copies of an image, which is worse than an odd size.
    return bool(ratios.min() < 1 / _FAR_OFF or ratios.max() > _FAR_OFF)


def names_images(data: DataConfig) -> bool:
    return bool(data.input_path) and input_of(data).format == IMAGES


def like_training(data: DataConfig, train: DataConfig) -> DataConfig:
    """`data`, or if it names no records, a copy that gives labels and values the ids that `train` does."""
    if data.is_training or not data.input_path or (own := input_of(data)).is_records:
        return data
    first = input_of(train)
    is_same_path = bool(train.input_path) and first.names == own.names
    is_same_source = is_same_path and first.split == own.split
    if is_same_path:
        inherited = first.given
    elif own.format == IMAGES:  # Its images may lie elsewhere.
        shared = ["classes", "bits"] if os.path.isdir(own.path) else ["classes", "bits", *_OF_LISTS]
        inherited = {name: first.given[name] for name in shared if name in first.given}
    else:
        is_alike = "format" in first.given and Input(first.files).format == Input(own.files).format
        inherited = {"format": first.format} if is_alike else {}
    options = inherited | own.given
    if not is_same_source and own.format == IMAGES:
        info = info_of(train)
        options["classes"] = options.get("classes") or _classes_in(info, own.path)
        if info.bits and "bits" not in options:
            options["bits"] = info.bits
    elif not is_same_source and train.input_path and not isinstance(train.input_path, hyperparams.Config):
        options.setdefault("like", first.fields())
    copy = type(data)(data.as_dict())
    # Not strictly, since Model Garden's config lacks our fields.
    copy.override({"convert": options}, is_strict=False)
    if own.format == IMAGES:
        copy.override({"is_multilabel": is_multilabel(train)}, is_strict=False)
    return copy


def _classes_in(info: DataInfo, path: str) -> list[str]:
    if names := list(info.class_names.values()):
        return names
    raise ValueError(
        f"The training data doesn't name its classes, so nothing tells which label each class of {path} "
        "has. Set task.validation_data.classes to a file with a name on each line, from label 0 on."
    )


def choose_splits(train: DataConfig, validation: DataConfig) -> None:
    """Gives each config its split of data that has several, and validation the training data's ids."""

    def splits_of(data: DataConfig) -> dict[str | None, str]:
        names = input_of(data).splits() if data.input_path and not data.get("classes") else []
        return {split_of(name): name for name in reversed(names)}

    if "convert" not in train or "convert" not in validation:
        return
    splits = splits_of(train)
    if not train.split and "train" in splits:
        train.split = splits["train"]
    is_open = not (names_data(validation) or train.holdout or validation.holdout)
    if is_open and "validation" in splits and train.split == splits.get("train", ""):
        validation.input_path = train.input_path
    if not (validation.split or validation.holdout) and (name := splits_of(validation).get("validation")):
        validation.split = name
    if validation.input_path and not names_images(validation):
        validation.convert = ConvertOptions(_convert_of(like_training(validation, train)))


def info_of(data: DataConfig) -> DataInfo:
    """That of `data`'s source, for which no records are indexed or fetched. It is empty if they are gone."""
    if not data.input_path:
        return DataInfo()
    try:
        if not input_of(data).is_records:
            return _one_source(data, data.input_path).info
        to_copy = bool(data.get("local_copy"))
        paths = [
            path for name in _names(data) for path in find_files(name, data.get("split"), to_copy=to_copy)
        ]
    except StorageError:
        raise
    except DataError:  # Evaluating and predicting need no training data.
        return DataInfo()
    return info_of_files(paths)


def refuse_other_meaning(task: Any, trained: DataInfo, held: DataInfo) -> None:
    """Raises if a task's validation data has labels or ids that mean something else in training."""
    train, validation = (_label_options(task.get(name)) for name in SIDES)
    held = held if reads_alike(train, train | validation) else with_classes(held, {})
    refuse_difference(("The training data", trained), ("the validation data", held))


def _label_options(data: DataConfig | None) -> dict[str, Any]:
    """All that may say how the labels are read: the config's own fields, its decoder's, and `params`."""
    fields = data.as_dict() if data else {}
    decoder = fields["decoder"] if isinstance(fields.get("decoder"), dict) else {}
    return fields | (decoder.get(decoder.get("type")) or {}) | (fields.get("params") or {})
