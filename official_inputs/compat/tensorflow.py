"""Private names of TensorFlow. Each private module is imported only by the function that needs it."""

import contextlib
import gc
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

# The name of a resource that is shared with no other, and is freed with its handle.
ANONYMOUS_RESOURCE = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# A function's attributes that keep it one node of its caller's graph.
NOT_INLINED = {"_noinline": True}
# A function's attribute that tells that a dataset runs it.
DATASET_FUNCTION = "_tf_data_function"
# With this one, a dataset sets the function up for its own device, as it is.
ONE_DEVICE = "experimental_ints_on_device"


def read_job(address: str, dataset_id: tf.Tensor, spec: Any, **options: Any) -> tf.data.Dataset:
    """Reads a job. The public function joins only datasets with one id, which is fixed when tracing."""
    from tensorflow.python.data.experimental.ops import data_service_ops

    policy = tf.data.experimental.service.ShardingPolicy.DYNAMIC
    return data_service_ops._from_dataset_id(policy, address, dataset_id, spec, **options)


def flat_mapped(
    elements: tf.data.Dataset, name: str, definitions: list[Any], traced: Any, spec: Any
) -> tf.data.Dataset:
    """`flat_map` with the function `name`, whose `definitions` were made from the concrete one `traced`."""
    from tensorflow.python.data.util import structure
    from tensorflow.python.eager import context

    with contextlib.ExitStack() as added:  # The op keeps copies of its own.
        for definition in definitions:
            context.context().add_function_def(definition)
            added.callback(context.remove_function, definition.signature.name)
        variant = tf.raw_ops.FlatMapDataset(
            input_dataset=tf.data.experimental.to_variant(elements),
            other_arguments=traced.captured_inputs,
            f=name,
            output_types=structure.get_flat_tensor_types(spec),
            output_shapes=structure.get_flat_tensor_shapes(spec),
        )
    dataset = tf.data.experimental.from_variant(variant, spec)
    # As in any dataset, this also keeps the graph's tables and Python functions alive.
    dataset._functions = lambda: [types.SimpleNamespace(function=traced)]
    return dataset


def has_remote_workers() -> bool:
    """Whether this process drives others, as for TPU hosts, so that a dataset may run in one of those.

    The list of devices can't tell: under `MultiWorkerMirroredStrategy` it has the other workers' too.
    """
    from tensorflow.python.eager import context

    return context.get_server_def() is not None


@tf.autograph.experimental.do_not_convert
def is_called_by_strategy() -> bool:
    """Whether a strategy or Orbit has called into this package, and not the user's own code.

    Nothing else tells the context of a strategy that knows no other process from one that the user made.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    passed_over = ("official_inputs.", "tensorflow.python.autograph.")
    caller = next((name for name in modules if not name.startswith(passed_over)), "")
    return caller.partition(".")[0] in ("tensorflow", "tf_keras", "orbit")


def safe_for_strategies(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """`dataset`, with one cheap rewrite if a strategy may come to read it.

    TensorFlow's iterator owns a dataset only if it has rewritten it. Otherwise a strategy's iterator that is
    dropped while a batch is on its way frees the dataset too early, and the process crashes.
    """
    if not (tf.distribute.has_strategy() or is_called_by_strategy() or has_several_devices()):
        return dataset
    options = tf.data.Options()
    options.experimental_optimization.noop_elimination = True
    return dataset.with_options(options)


def has_several_devices() -> bool:
    return len(tf.config.list_logical_devices()) > 1


def children_of(folder: str) -> list[str]:
    """The names in `folder`. `gfile.listdir` first asks `isdir`, which takes any failure for a no."""
    from tensorflow.python.lib.io import _pywrap_file_io

    return _pywrap_file_io.GetChildren(folder)


def port_of(server: Any) -> int:
    """The port of a dispatcher or worker. A worker has no public way to tell it."""
    return server._server.bound_port()


def graphs_in(dataset: tf.data.Dataset) -> Iterator[tf.compat.v1.GraphDef]:
    """The graphs of a dataset's functions. Unlike serializing it, this works while tracing too."""
    yield from (function.function.graph.as_graph_def() for function in dataset._functions())
    for source in dataset._inputs():
        yield from graphs_in(source)


def owner_of(handle: tf.Tensor) -> Any:
    """The table or variable behind a captured handle, or None. A SavedModel has to be handed each."""
    return getattr(handle, "_parent_trackable", lambda: None)()


def register_callback(name: str, function: Callable[..., Any]) -> None:
    """Lets a `PyFunc` op call `function`. `tf.numpy_function` would name it by a count of this process."""
    from tensorflow.python.ops import script_ops

    script_ops._py_funcs._funcs[name] = function


def stop_iterators() -> None:
    """Gives each iterator on a CPU an empty dataset, which waits until the threads of its own have ended."""
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator
    from tensorflow.python.data.ops.multi_device_iterator_ops import OwnedMultiDeviceIterator

    def empty(spec: Any) -> tf.Tensor:
        never = tf.autograph.experimental.do_not_convert(
            lambda _: tf.experimental.Optional.empty(spec).get_value()
        )
        return tf.data.experimental.to_variant(tf.data.Dataset.range(0).map(never))

    gc.unfreeze()
    kinds = {OwnedIterator: "_iterator_resource", OwnedMultiDeviceIterator: "_multi_device_iterator_resource"}
    for each in gc.get_referrers(*kinds):
        handle = getattr(each, kinds[type(each)], None) if type(each) in kinds else None
        if handle is None or tf.is_symbolic_tensor(handle) or "CPU" not in handle.device:
            continue
        with tf.init_scope(), tf.device(handle.device), contextlib.suppress(tf.errors.OpError):
            if type(each) is OwnedIterator:
                tf.raw_ops.MakeIterator(dataset=empty(each.element_spec), iterator=handle)
            else:
                tf.raw_ops.MultiDeviceIteratorInit(
                    dataset=empty(each.element_spec), multi_device_iterator=handle, max_buffer_size=1
                )
