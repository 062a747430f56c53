"""Inspecting and hashing a dataset's graph, and tracing a function once for all pipelines."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

_PYTHON_OPS = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}
_IMPURE = re.compile(
    "PyFunc|Variable|^Resource[GS]|^Rng|^Stateful(?!Part)|^ReadFile|^MatchingFiles|^Timestamp|^IteratorGet"
    "|^(TextLine|TFRecord|FixedLengthRecord|CSV)Dataset"
)
# Each process names its datasets and resources as it goes, and has devices and a global seed of its own.
_ATTRIBUTES_OF_THE_PROCESS = {"metadata", "shared_name", "config_proto", "executor_type", "seed", "seed2"}


def _nodes_of(graph: tf.compat.v1.GraphDef) -> Iterator[tf.compat.v1.NodeDef]:
    return itertools.chain(graph.node, *(function.node_def for function in graph.library.function))


def calls_python(graph: tf.compat.v1.GraphDef) -> bool:
    """Whether `graph` has an op that calls Python.

    TensorFlow saves or sends such a graph without complaint, and it fails only when it runs.
    """
    return any(node.op in _PYTHON_OPS for node in _nodes_of(graph))


def impure_ops(graph: tf.compat.v1.GraphDef) -> list[str]:
    """The ops whose results may differ between two calls with the same arguments."""
    nodes = _nodes_of(graph)  # Each op with a generator of its own has a second seed.
    return sorted({node.op for node in nodes if "seed2" in node.attr or _IMPURE.search(node.op)})


def added_ops(graph: tf.compat.v1.GraphDef) -> list[str]:
    """The ops that are not TensorFlow's own, such as tensorflow-text's."""
    functions = {function.signature.name for function in graph.library.function}
    ops = {node.op for node in _nodes_of(graph)} - functions
    return sorted(op for op in ops if not op.startswith("_") and not hasattr(tf.raw_ops, op))


def serialized(dataset: tf.data.Dataset) -> tf.compat.v1.GraphDef:
    """The graph of a dataset that was made eagerly, with the contents of its tables."""
    stored = tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset),
        external_state_policy=tf.data.experimental.ExternalStatePolicy.IGNORE.value,
        strip_device_assignment=True,
    )
    return tf.compat.v1.GraphDef.FromString(stored.numpy())


def computation_digest(dataset: tf.data.Dataset) -> str:
    """A hash of the ops, constants and tables of `dataset`, which is the same in every process.

    `Dataset.fingerprint` won't do: it misses what tables hold, and changes with the names of branches.
    """
    graph = serialized(dataset)
    functions = {function.signature.name: function for function in graph.library.function}

    def of_nodes(arguments: Sequence[Any], nodes: Sequence[Any], results: Sequence[str]) -> str:
        numbers = {each.name: number for number, each in enumerate([*arguments, *nodes])}

        def source(tensor: str) -> tuple[int, str]:
            name, _, output = tensor.partition(":")
            return numbers[name], output

        described = [
            (
                of_function(node.op),
                [source(tensor) for tensor in node.input if not tensor.startswith("^")],
                [(name, of_attribute(node.attr[name])) for name in sorted(node.attr) if _matters(name)],
            )
            for node in nodes
        ]
        return hashlib.sha256(repr([described, list(map(source, results))]).encode()).hexdigest()

    def of_attribute(value: Any) -> Any:
        called = [value.func] if value.HasField("func") else value.list.func
        return [of_function(each.name) for each in called] or value.SerializeToString(deterministic=True)

    @functools.cache
    def of_function(name: str) -> str:
        if (function := functions.get(name)) is None:
            return name  # An op.
        results = [function.ret[result.name] for result in function.signature.output_arg]
        return of_nodes(function.signature.input_arg, function.node_def, results)

    return of_nodes([], graph.node, [])


def _matters(attribute: str) -> bool:
    return not attribute.startswith("_") and attribute not in _ATTRIBUTES_OF_THE_PROCESS


def traced_once(function: Callable[..., Any], attributes: dict[str, Any] | None = None) -> Callable[..., Any]:
    """Traces `function` once in a process for tensors of any size, and not anew for each pipeline.

    It must take every tensor that it uses as an argument.
    """
    traced = tf.function(function, autograph=False, experimental_attributes=attributes)

    def any_size(value: Any) -> Any:
        return tf.TensorSpec([None] * value.shape.rank, value.dtype) if tf.is_tensor(value) else value

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return traced.get_concrete_function(*tf.nest.map_structure(any_size, arguments))(*arguments)

    return call
