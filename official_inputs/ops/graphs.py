"""What a graph is made of, and sharing its functions."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_PYTHON_OPS = {"EagerPyFunc", "PyFunc", "PyFuncStateless"}


def _nodes_of(graph: tf.compat.v1.GraphDef) -> Iterator[tf.compat.v1.NodeDef]:
    return itertools.chain(graph.node, *(function.node_def for function in graph.library.function))


def calls_python(graph: tf.compat.v1.GraphDef) -> bool:
    """TensorFlow saves or sends such a graph without complaint, and it fails only when it runs."""
    return any(node.op in _PYTHON_OPS for node in _nodes_of(graph))


def added_ops(graph: tf.compat.v1.GraphDef) -> list[str]:
    """The ops that are not TensorFlow's own, such as tensorflow-text's."""
    functions = {function.signature.name for function in graph.library.function}
    ops = {node.op for node in _nodes_of(graph)} - functions
    return sorted(op for op in ops if not op.startswith("_") and not hasattr(tf.raw_ops, op))


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces `function` once in a process for tensors of any size, and not anew for each pipeline.

    It must take every tensor that it uses as an argument.
    """
    traced = tf.function(function, autograph=False)

    def any_size(value: Any) -> Any:
        return tf.TensorSpec([None] * value.shape.rank, value.dtype) if tf.is_tensor(value) else value

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return traced.get_concrete_function(*tf.nest.map_structure(any_size, arguments))(*arguments)

    return call
