"""What tasks share: the input function of a data config, and the results of all workers."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf
from official.core.config_definitions import DataConfig
from official.modeling import hyperparams

from official_inputs import cluster
from official_inputs.batching.buckets import Bucket
from official_inputs.garden.changes import with_changes
from official_inputs.garden.data_config import InputFields
from official_inputs.garden.reading import refuse, source_of
from official_inputs.garden.takeover.start_step import dataset_of
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.modes import Mode
from official_inputs.order.steps import Host
from official_inputs.parsing.decoder import Decoded
from official_inputs.service import Service, host_and_port
from official_inputs.service.jobs import is_shared_by_name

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
_ROUND_ROBIN = "enable_round_robin_tf_data_service"
_ORDERED = "ordered_tf_data_service"
_CROSS_TRAINER_CACHE = (
    "enable_shared_tf_data_service_between_parallel_trainers",
    "apply_tf_data_service_before_batching",
)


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
            "Ignored, since the whole data set is shuffled and the buffers size themselves: %s.",
            ", ".join(superseded),
        )
    count = config.get("num_examples")
    fn = InputFn(
        source_of(config),
        parser,
        Mode.TRAIN if config.is_training else Mode.EVAL,
        config.global_batch_size,
        params=params,
        seed=config.seed or 0,
        num_examples=None if count == -1 else count,  # Mask R-CNN's "all".
        remainder=config.get("remainder") or remainder,
        on_error=config.get("on_error", "raise"),
        cache=_cache_of(config),
        native=config.get("native") is not False,
        batching=_bucket_of(config),
        service=service,
        threads=config.get("threads"),
    )
    return with_changes(fn, config)


def _cache_of(config: DataConfig) -> bool | str | Decoded:
    if config.cache == "decoded":
        return Decoded(config.get("cache_short_side") or None, config.get("cache_folder") or None)
    refuse(config, ("cache_short_side", "cache_folder"), "it goes with cache: decoded.")
    return False if config.cache is None else config.cache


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
    if rebatched or not (config.sharding or host.count == 1):
        refuse(config, ("changes",), "here the task's steps are not those of its input.")
    if rebatched:
        reason = "with transform_and_batch_fn the batches are made on the trainer. Turn it off."
        refuse(config, ("enable_tf_data_service",), reason)
    if config.is_training and config.sharding and not is_shared_by_name(pipeline_of(fn).settings):
        cluster.refuse_unsharded(context)
    if config.sharding or host.count == 1:
        return dataset_of(fn, context, rebatched)
    alone = fn.replace(global_batch_size=fn.global_batch_size // host.count, seed=fn.seed + host.index)
    return dataset_of(alone, tf.distribute.InputContext(1, 0, host.local_replicas), rebatched)


def exact_input_fn(config: DataConfig, parser: str, options: dict[str, Any]) -> InputFn:
    """The input function for `config`, which in validation pads the last step in place of dropping it.

    The task has to leave the padding out of its metrics.
    """
    # Padding keeps the static shapes that dropping is for.
    pads = not config.is_training and config.drop_remainder and not config.get("remainder")
    fn = input_fn(config, parser, remainder="pad" if pads else "partial", params=options)
    if pads and (dropped := fn.num_examples % fn.global_batch_size):
        _LOG.info(
            "drop_remainder would leave out %d of %d validation examples, so the last batch is padded.",
            *(dropped, fn.num_examples),
        )
    return fn


def with_params(options: dict[str, Any], config: DataConfig, training: DataConfig) -> dict[str, Any]:
    """A task's `options` with the config's `params`, and those that validation inherits from training."""
    own, inherited = (each.get("params", hyperparams.Config()).as_dict() for each in (config, training))
    if name := min(own.keys() & options.keys(), default=None):
        raise ValueError(
            f"params.{name} is given by the task's config already, as {options[name]}. Remove it."
        )
    is_same_parser = parser_named_in(config) == parser_named_in(training)
    return (inherited if is_same_parser else {}) | options | own


def parser_named_in(config: DataConfig) -> str:
    """The config's `parser_name`, which is empty if it has none."""
    # Model Garden's configs take any key from Python, and a stray one would be ignored.
    is_declared = any(field.name == "parser" for field in dataclasses.fields(config))
    if not is_declared:
        refuse(config, ("parser",), "the field is called parser_name.")
    return config.get("parser_name") or ""


def known_to(kind: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those `options` that are fields of the dataclass `kind`."""
    return {field.name: options[field.name] for field in dataclasses.fields(kind) if field.name in options}


class OwnInputs:
    """A mixin that gives a task `build_inputs`, from the task's own `make_input_fn`."""

    parser_name: ClassVar[str]  # The task's own, for a data config that names none.

    def parser_of(self, data: DataConfig) -> str:
        """The name of the parser that reads `data`."""
        return parser_named_in(data) or self.parser_name

    def make_input_fn(self, data: DataConfig) -> InputFn:
        raise NotImplementedError

    @functools.cached_property
    def _input_fns(self) -> dict[str, InputFn]:
        return {}

    def input_fn(self, data: DataConfig) -> InputFn:
        key = repr(data.as_dict())  # It is asked for on each host, and again after a restore.
        if key not in self._input_fns:
            self._input_fns[key] = self.make_input_fn(data)
        return self._input_fns[key]

    def build_inputs(
        self, params: DataConfig, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        return dataset(params, self.input_fn(params), input_context)


def rows_of_all_workers(rows: Any, fill: int = 0) -> Any:
    """In a validation step, adds the other workers' rows to a structure of `[rows, ...]` tensors.

    A trainer hands a task only the results of its own process's replicas. Afterwards, those hold each row of
    the step once: the first replica has them all. Rows of unequal shape are padded with `fill`.
    """
    strategy, context = tf.distribute.get_strategy(), tf.distribute.get_replica_context()
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return rows  # One process sees all replicas.
    if (own_replicas := len(strategy.extended.worker_devices)) == strategy.num_replicas_in_sync:
        return rows
    columns = tf.nest.flatten(rows)
    shapes = context.all_gather([tf.shape(column, tf.int64)[None] for column in columns], 0)

    def sendable(column: tf.Tensor, shapes: tf.Tensor) -> tf.Tensor:
        missing = tf.unstack(tf.reduce_max(shapes, 0) - tf.shape(column, tf.int64), column.shape.rank)
        # Collectives take few types.
        wide = tf.cast(column, tf.float32 if column.dtype.is_floating else tf.int64)
        return tf.pad(wide, [[0, 0], *([0, each] for each in missing[1:])], constant_values=fill)

    gathered = context.all_gather(list(map(sendable, columns, shapes)), 0)
    is_first = tf.cast(context.replica_id_in_sync_group % own_replicas == 0, tf.int32)
    kept = [
        tf.cast(whole[: is_first * tf.shape(whole)[0]], column.dtype)
        for whole, column in zip(gathered, columns, strict=True)
    ]
    return tf.nest.pack_sequence_as(rows, kept)
