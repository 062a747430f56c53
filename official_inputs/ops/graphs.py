"""What a graph is made of."""

import itertools
from collections.abc import Iterator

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
