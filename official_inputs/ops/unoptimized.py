"""Datasets whose functions TensorFlow sets up as they are, which makes each new iterator start far sooner.

An iterator sets up every function anew. Usually that means inlining, placing and Grappler, again for each
function around it. A function that is marked for one device, and that calls others directly, gets none of it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from official_inputs.compat import tensorflow as private

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_OPTIMIZED = "as_usual"


def optimized() -> contextlib.AbstractContextManager[Any]:
    """A scope for ops that `unoptimized` leaves alone, with the whole dataset function that runs them.

    A user's code may need another device, and has to round as it does in a saved pipeline.
    """
    return tf.name_scope(_OPTIMIZED)


def unoptimized(make: Callable[[], tf.data.Dataset]) -> tf.data.Dataset:
    """The dataset that `make` returns, in a graph that runs whenever an iterator starts."""
    once = tf.data.Dataset.from_tensors(0)
    if not tf.executing_eagerly() or private.has_remote_workers():  # Only this process gets the copies.
        return once.flat_map(lambda _: make())
    specs = []

    def variant(unused: tf.Tensor) -> tf.Tensor:
        dataset = make()
        specs.append(dataset.element_spec)
        return tf.data.experimental.to_variant(dataset)

    traced = tf.function(variant, autograph=False).get_concrete_function(once.element_spec)
    name, copies = _copies(traced)
    return private.flat_mapped(once, name, copies, traced, specs[0])


def _copies(traced: Any) -> tuple[str, list[Any]]:
    """Copies for one device of the function `traced` and of those that it uses, and the name of the first."""
    library = traced.graph.as_graph_def().library
    library.function.append(traced.function_def)
    functions = {each.signature.name: each for each in library.function}
    copies: list[Any] = []
    callees = {name: list(_callees(function)) for name, function in functions.items()}

    @functools.cache
    def is_left_alone(name: str) -> bool:
        used = (each.name for each in callees[name])
        inlined = (each for each in used if private.DATASET_FUNCTION not in functions[each].attr)
        is_marked = any(_OPTIMIZED in node.name for node in functions[name].node_def)
        return is_marked or any(map(is_left_alone, inlined))

    @functools.cache
    def copy_of(name: str) -> str:
        if is_left_alone(name):
            return name
        function = functions[name]
        for callee in callees[name]:
            original, callee.name = callee.name, copy_of(callee.name)
            functions[callee.name] = functions[original]
        _call_directly(function, functions)
        function.attr[private.ONE_DEVICE].b = True
        if private.DATASET_FUNCTION in function.attr:  # tf.data's own rewrites would fail on an int32 result.
            del function.attr[private.DATASET_FUNCTION]
        function.signature.name = f"{name}_unoptimized"
        copies.append(function)
        return function.signature.name

    return copy_of(traced.function_def.signature.name), copies


def _callees(function: Any) -> Iterator[Any]:
    """The attributes of its nodes that name functions."""
    for node in function.node_def:
        if node.op != "Const":
            for value in node.attr.values():
                yield from [value.func] if value.HasField("func") else value.list.func


def _call_directly(function: Any, functions: dict[str, Any]) -> None:
    """Makes each call an op that is named after its function. Each result then has a name of its own."""
    results = {}
    for node in function.node_def:
        if node.op in _CALLS:
            node.op = node.attr["f"].func.name
            node.ClearField("attr")
            for number, result in enumerate(functions[node.op].signature.output_arg):
                results[f"{node.name}:output:{number}"] = f"{node.name}:{result.name}:0"
    if results:
        for node in function.node_def:
            node.input[:] = [results.get(tensor, tensor) for tensor in node.input]
    function.ret.update({name: results.get(tensor, tensor) for name, tensor in function.ret.items()})
