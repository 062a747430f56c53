"""Keeps our datasets exact at the place where either Keras takes them in.

Keras has no switch for a single dataset, and tells a dataset nothing of its model. So a few of its private
functions are wrapped. For any other data they do what they did.
"""

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
import wrapt

from official_inputs.compat.keras import callers, keras_classes_of


@dataclasses.dataclass(frozen=True)
class StepFacts:
    """What Keras can't see of a dataset.

    Attributes:
        rows: Those of a whole step, over all hosts.
        hosts: How many share each step. The dataset is the share of one.
        short_rows: Those of a last step that is known to be short, or 0.
        may_pad: Whether it may have rows of weight 0 that only fill a step.
    """

    rows: int
    hosts: int = 1
    short_rows: int = 0
    may_pad: bool = False


_known: "weakref.WeakKeyDictionary[Any, StepFacts]" = weakref.WeakKeyDictionary()
_substitutes: "weakref.WeakKeyDictionary[tf.data.Dataset, tf.data.Dataset]" = weakref.WeakKeyDictionary()


def declare(data: Any, facts: StepFacts) -> None:
    """Makes a dataset, or an input function for tf_keras, known as one of ours."""
    _wrap_keras()
    _known[data] = facts


def substitute(given: tf.data.Dataset, other: tf.data.Dataset) -> None:
    """Makes Keras read `other` whenever it is given the declared dataset `given`, which stays as it is."""
    _substitutes[given], _known[other] = other, _known[given]


def keras_would_shard() -> bool:
    """Whether a Keras 3 distribution is set that shards datasets over several processes."""
    distributions = getattr(sys.modules.get("keras"), "distribution", None)
    return _shards(distributions and distributions.distribution())


def _spans_processes(distribution: Any) -> bool:
    return getattr(distribution, "_is_multi_process", False)  # It is public only from Keras 3.15 on.


def _shards(distribution: Any) -> bool:
    return _spans_processes(distribution) and getattr(distribution, "_auto_shard_dataset", True)


@functools.cache
def _wrap_keras() -> None:
    for module, name, wrapper in [
        ("keras.src.trainers.data_adapters.tf_dataset_adapter", "TFDatasetAdapter.__init__", _adapt),
        ("keras.src.trainers.data_adapters", "get_data_adapter", _take_in),
        ("keras.src.backend.jax.distribution_lib", "distribute_data_input", _place),
        ("tf_keras.src.engine.data_adapter", "get_data_handler", _take_in),
    ]:
        wrap = functools.partial(wrapt.wrap_function_wrapper, name=name, wrapper=wrapper)
        wrapt.register_post_import_hook(wrap, module)


def _origins(data: Any) -> Iterator[StepFacts | None]:
    """One for each dataset that `data` was made from, by any stages. None stands for one that isn't ours."""
    if isinstance(data, tf.distribute.DistributedDataset):
        inputs = list(getattr(data, "_datasets", None) or [getattr(data, "_original_dataset", None)])
    elif isinstance(data, tf.data.Dataset) and data not in _known:
        inputs = data._inputs()
    else:
        yield _known.get(data) if callable(data) or isinstance(data, tf.data.Dataset) else None
        return
    for each in inputs or [None]:
        yield from _origins(each)


def _take_in(wrapped: Callable[..., Any], _: Any, arguments: Any, keywords: Any) -> Any:
    _check_metrics()
    if isinstance(data := keywords.get("x"), tf.data.Dataset):  # Each `fit` passes it by name.
        keywords = keywords | {"x": _substitutes.get(data, data)}
        if data in _known and "shuffle" in keywords:  # Keras 3 would warn of its own default.
            keywords["shuffle"] = False
    return wrapped(*arguments, **keywords)


def _check_metrics() -> None:
    """Looks at `validation_data` too, which Keras takes in only after the first epoch."""
    if call := _keras_call():
        model = call["self"]
        compiled = getattr(model, "_compile_metrics", None) or getattr(model, "compiled_metrics", None)
        is_padded = _is_padded(call["x"]) or _is_padded(call.get("validation_data"))
        if is_padded and tf.nest.flatten(getattr(compiled, "_user_metrics", None) or []):
            raise ValueError(
                "remainder='pad' fills the last step with rows of weight 0, but Keras's metrics= ignores "
                "weights and would count them. Give compile those metrics as weighted_metrics=, or leave "
                "remainder at 'partial'."
            )


def _keras_call() -> dict[str, Any] | None:
    """The arguments of the innermost call of a model, unless that is `predict`, which has no metrics."""
    for frame in callers():
        is_keras = frame.f_globals.get("__name__", "").startswith(("keras.", "tf_keras."))
        if is_keras and frame.f_code.co_name in ("fit", "evaluate", "predict"):
            is_model = "Model" in keras_classes_of(frame.f_locals.get("self"))
            return dict(frame.f_locals) if is_model and frame.f_code.co_name != "predict" else None
    return None


def _is_padded(data: Any) -> bool:
    if isinstance(data, tf.data.Dataset) and data not in _known:
        shapes = (getattr(spec, "shape", None) for spec in tf.nest.flatten(data.element_spec))
        if not any(shape and shape[0] for shape in shapes):  # A stage of the user's has taken rows out.
            return False
    return any(each and each.may_pad for each in _origins(data))


def _adapt(wrapped: Callable[..., None], _: Any, arguments: Any, keywords: Any) -> None:
    def adapt(dataset: Any, class_weight: Any = None, distribution: Any = None) -> None:
        origins = list(_origins(dataset)) if distribution else []
        for facts in filter(None, origins):
            _check_rows(facts, distribution)
        shares = [bool(each and each.hosts > 1) for each in origins]
        if _shards(distribution) and any(shares):
            if not all(shares):
                raise ValueError(
                    "This dataset joins one process's share with other data, and Keras would shard both. "
                    "Give the distribution auto_shard_dataset=False, and shard the other data yourself."
                )
            distribution = None  # It would shard the share again, and leave out most of it.
        elif _shards(distribution) and any(origins):
            # Before 3.15, Keras goes by this option, and with ours each process would get every row.
            options = tf.data.Options()
            options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
            dataset = dataset.with_options(options)
        wrapped(dataset, class_weight, distribution)

    adapt(*arguments, **keywords)


def _check_rows(facts: StepFacts, distribution: Any) -> None:
    mesh = distribution.device_mesh
    replicas = mesh.shape[mesh.axis_names.index(distribution.batch_dim_name)]
    if facts.rows % replicas:
        raise ValueError(
            f"global_batch_size={facts.rows} can't be split over the distribution's {replicas} replicas. "
            f"Use a multiple of {replicas}."
        )
    if _spans_processes(distribution) and replicas % facts.hosts:
        raise ValueError(
            f"The distribution's {replicas} replicas can't each lie in one of {facts.hosts} processes, so "
            "some of those need the same rows. Give Keras the whole dataset fn(), which it then shards."
        )
    if _spans_processes(distribution) and facts.short_rows % replicas:
        raise ValueError(
            f"The last step has {facts.short_rows} rows, which Keras can't split over {replicas} replicas "
            "in several processes. Give the InputFn remainder='pad', and compile with weighted_metrics=."
        )


def _place(wrapped: Callable[..., Any], _: Any, arguments: Any, keywords: Any) -> Any:
    """Gives each device all of a short step that JAX can't split, which keeps loss and metrics exact."""
    try:
        return wrapped(*arguments, **keywords)
    except ValueError:
        import jax

        # The innermost `fit`, `evaluate` or `predict` holds the data under this name.
        held = (frame.f_locals["epoch_iterator"] for frame in callers() if "epoch_iterator" in frame.f_locals)
        dataset = next((getattr(each.data_adapter, "_dataset", None) for each in held), None)
        if jax.process_count() > 1 or not any(_origins(dataset)):
            raise
        batch, layout = arguments
        mesh = getattr(layout, "backend_layout", layout).mesh
        return jax.device_put(batch, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))
