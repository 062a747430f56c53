"""From a `DataConfig`, Model Garden's or ours, to an input function and its dataset."""

import contextlib
import logging
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from official.core.config_definitions import DataConfig
from official.modeling import hyperparams

from official_inputs import cluster
from official_inputs.batching.buckets import Bucket
from official_inputs.files.finding import find_files
from official_inputs.files.images.recognising import images_at
from official_inputs.files.record_set import Records
from official_inputs.files.storage import absolute, is_remote
from official_inputs.formats.images import IMAGE_OPTIONS
from official_inputs.garden import holdout
from official_inputs.garden.data_config import InputFields
from official_inputs.garden.start_step import dataset_of
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.modes import Mode
from official_inputs.ops.fitting import kernel_problem
from official_inputs.order.steps import Host
from official_inputs.service import Service, host_and_port
from official_inputs.service.jobs import is_shared_by_name
from official_inputs.sources import Source
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.mix import Mix
from official_inputs.sources.opening import source_at

_LOG = logging.getLogger(__name__)

# They tune Model Garden's way of shuffling and buffering, which the order takes the place of.
_SUPERSEDED = (
    "shuffle_buffer_size",
    "cycle_length",
    "block_length",
    "prefetch_buffer_size",
    "ram_budget",
    "autotune_algorithm",
)
SIDES = ("train_data", "validation_data")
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
    *holdout.RULE_FIELDS,
)
_ROUND_ROBIN = "enable_round_robin_tf_data_service"
_ORDERED = "ordered_tf_data_service"
_CROSS_TRAINER_CACHE = (
    "enable_shared_tf_data_service_between_parallel_trainers",
    "apply_tf_data_service_before_batching",
)


def refuse(config: DataConfig, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if config.get(name):
            raise ValueError(f"The data config's {name}={config.get(name)!r} can't be honoured: {reason}")


def names_data(config: DataConfig) -> bool:
    return bool(config.input_path or config.tfds_name)


def input_fn(
    config: DataConfig, parser: Any, *, remainder: str, params: dict[str, Any] | None = None
) -> InputFn:
    """The input function for `config`. `remainder` applies only if the config sets none."""
    service = _service_of(config)
    if config.get("file_type", "tfrecord") not in ("tfrecord", "tfrecord_compressed"):
        refuse(config, ("file_type",), "only TFRecord files can be indexed. Convert the data.")
    if config.is_training is None:
        raise ValueError("The data config's is_training is not set. Set it to True or False.")
    defaults = type(config)()
    if superseded := [name for name in _SUPERSEDED if config.get(name) != defaults.get(name)]:
        _LOG.info(
            "Not needed here, where the order and the buffers follow from the index: %s.",
            ", ".join(superseded),
        )
    count, native = config.get("num_examples"), config.get("native")
    return InputFn(
        source_of(config),
        parser,
        Mode.TRAIN if config.is_training else Mode.EVAL,
        config.global_batch_size,
        params=params,
        seed=config.seed or 0,
        num_examples=None if count == -1 else count,  # Mask R-CNN's "all".
        remainder=config.get("remainder") or remainder,
        on_error=config.get("on_error", "raise"),
        cache=config.cache,
        native=parser is not None and not kernel_problem() if native is None else native,
        batching=_bucket_of(config),
        service=service,
        threads=config.get("threads"),
    )


def _bucket_of(config: DataConfig) -> Bucket | None:
    if not (lengths := config.get("bucket_lengths")):
        return None
    # A config can't tell its default from the same number given, and "auto" chooses a window if it gets none.
    is_default = config.bucket_window == InputFields.bucket_window
    return Bucket(lengths) if is_default else Bucket(lengths, window=config.bucket_window)


def _service_of(config: DataConfig) -> Service | None:
    refuse(config, _CROSS_TRAINER_CACHE, "trainers that share a cache skip examples. Turn it off.")
    if not config.enable_tf_data_service:
        refuse(config, (_ROUND_ROBIN, _ORDERED), "it goes with enable_tf_data_service.")
        return None
    if not config.tf_data_service_address:
        refuse(config, ("enable_tf_data_service",), "set tf_data_service_address to the dispatcher's.")
    ordered, job_name = config.get(_ORDERED), config.tf_data_service_job_name or None
    if config.get(_ROUND_ROBIN):
        if not config.sharding:
            refuse(config, (_ROUND_ROBIN,), "with sharding=False the hosts have no steps in common.")
        if ordered is False:
            refuse(config, (_ROUND_ROBIN,), f"it keeps the order, and {_ORDERED} is false. Remove one.")
        ordered, job_name = True, None  # Model Garden's coordinated reads need a name, and ours don't.
    elif ordered:
        reason = f"with {_ORDERED} each host has a job of its own, and all are at the same step. Remove it."
        refuse(config, ("tf_data_service_job_name",), reason)
    address = host_and_port("tf_data_service_address", config.tf_data_service_address)
    return Service(address, job_name=job_name, ordered=ordered)


def dataset(
    config: DataConfig, fn: InputFn, context: tf.distribute.InputContext | None, *, rebatched: bool = False
) -> tf.data.Dataset:
    """`fn`'s dataset. With `sharding=False`, each host goes through all the data in an order of its own."""
    host = Host.of(context, fn.global_batch_size)
    if rebatched:
        reason = "with transform_and_batch_fn the batches are made on the trainer. Turn it off."
        refuse(config, ("enable_tf_data_service",), reason)
    if config.is_training and config.sharding and not is_shared_by_name(pipeline_of(fn).settings):
        cluster.refuse_unsharded(context)
    if config.sharding or host.count == 1:
        return dataset_of(fn, context, rebatched)
    alone = fn.replace(global_batch_size=fn.global_batch_size // host.count, seed=fn.seed + host.index)
    return dataset_of(alone, tf.distribute.InputContext(1, 0, host.local_replicas), rebatched)


def source_of(config: DataConfig, narrow: Callable[[IndexedSource], IndexedSource] = lambda x: x) -> Source:
    """What `config` names. `narrow` may take a subset of it, or of each source of a mixture."""
    if bool(config.input_path) == bool(config.tfds_name):
        flag = "--train_data" if config.is_training else "--validation_data"
        advice = "" if config.input_path else f" On the command line, pass {flag}=FILES."
        raise ValueError(f"The data config needs either input_path or tfds_name, and not both.{advice}")
    named, weights = config.input_path or config.tfds_name, config.get("weights")
    if not isinstance(named, hyperparams.Config):
        refuse(config, ("weights",), "they go with a dict of paths or TFDS names.")
        return narrow(_side(config, _one_source(config, named)))
    names, weights = named.as_dict(), weights.as_dict() if weights else {}
    if names.keys() != weights.keys():
        raise ValueError(
            f"The data config's weights must have the keys of its sources, {sorted(names)}, "
            f"not {sorted(weights)}."
        )
    keys = filter(weights.get, sorted(names))
    return Mix([(narrow(_side(config, _one_source(config, names[key]))), weights[key]) for key in keys])


def image_options(config: DataConfig) -> dict[str, Any]:
    return {name: config.get(name) for name in IMAGE_OPTIONS}


def image_arguments(config: DataConfig) -> dict[str, Any]:
    """All that the config has for `Images`. Beyond the `image_options`, it changes nothing that is read."""
    return image_options(config) | {"max_left_out": config.get("max_left_out")}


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
        source = source_at(
            name,
            split=config.get("split"),
            of_images=image_arguments(config),
            is_multilabel=is_multilabel(config),
            rows_per_record=rows,
            **options,
        )
    else:
        from official_inputs.sources.tfds import Tfds

        refuse(config, ("split", *image_arguments(config)), "it goes with input_path.")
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
    rest, held = holdout.sides(source, holdout.choose_rule(source, config))
    return rest if config.is_training else held


def rule_of(config: DataConfig) -> holdout.Rule | None:
    """How the config's `holdout` chooses records. None if it has none, or has several sources."""
    named = config.input_path or config.tfds_name
    if not config.get("holdout") or not named or isinstance(named, hyperparams.Config):
        return None
    return holdout.choose_rule(_one_source(config, named), config)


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
    """Any two sets of images may have some in common, so all have the same entry."""
    found = set()
    for name in _names(config):
        with contextlib.suppress(ValueError):
            if images_at(name, config.get("split")):
                found.add("images")
            else:
                paths = find_files(name, config.get("split"), allow_gaps=True, all_splits=True, to_copy=True)
                found |= {path if is_remote(path) else os.path.realpath(path) for path in paths}
    return found


def share_source(train: DataConfig, validation: DataConfig) -> None:
    """Makes `validation` take the other side of the training data."""
    validation.override({name: train.get(name) for name in SOURCE_FIELDS})
