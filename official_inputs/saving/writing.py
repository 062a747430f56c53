"""`save`, and the same pipeline as a bare dataset graph."""

import contextlib
import os
import tempfile
from typing import Any

import tensorflow as tf

import official_inputs
from official_inputs.batching import Batches
from official_inputs.compat.tensorflow import owner_of
from official_inputs.errors import as_int
from official_inputs.files.outputs import Destination
from official_inputs.input_fn import InputFn, pipeline_of
from official_inputs.ops.checks import require
from official_inputs.ops.graphs import added_ops, calls_python, serialized
from official_inputs.order.steps import Host
from official_inputs.pipeline import Pipeline
from official_inputs.saving import archive


def save(fn: InputFn, path: str | os.PathLike[str], *, num_replicas: int = 1) -> None:
    """Writes `fn` as one file, with its order, its index, its parser and the parser's tables.

    The file runs for any host and start step, through `load` or with TensorFlow alone, in a process that has
    neither this package nor your parser. The records are not copied: they stay at their absolute paths. Nor
    are files that the parser opens while it runs. `threads` is fixed when saving. Without it, parsing goes by
    the cores of the machine that runs the file.

    **When the data moves or changes.** The saved offsets hold only for the files as they were, so an error
    names a file that differs. A `Stream` has no index, and reads its files as they are now.

    - `save` and `load` compare each file's size and time. A file with a new time, such as a copy, is indexed
      and compared. That notices any other records.
    - Whenever an iterator starts, even with `on_error="skip"`, the graph compares each file's size and last
      record, or of a compressed file its size. That misses an edit that keeps both. The edited records are
      then given as they are now, or fail their checksums.

    Args:
        fn: An `InputFn` with any source, parser and options, but no `service`.
        path: The file to write, on any `tf.io.gfile` file system. It appears whole or not at all. It
            replaces an earlier saved pipeline, and no other file.
        num_replicas: The replicas of all hosts. It is fixed, because the batches' shapes are. Any number of
            hosts that divides it can load the file.

    Raises:
        ValueError: Another file is at `path`. Or the parser or `dataset_fn` calls back into Python
            (`tf.py_function`, `tf.numpy_function`, `from_generator`). Or it uses a table that nothing refers
            to any more: make tables outside the parser's function.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"path={path!r} must name the file to write, such as train.oi.")
    output = Destination(path, "oi.save", option="path", permission=None, is_own=archive.is_pipeline)
    save_pipeline(fn, output, num_replicas)


def save_pipeline(fn: InputFn, output: Destination, num_replicas: int) -> None:
    pipeline = _saveable(fn, output)
    replicas = as_int("num_replicas", num_replicas, minimum=1)
    pipeline.host(tf.distribute.InputContext(1, 0, replicas))  # Checks that the batch can be split.
    module = tf.Module()
    module.dataset = _for_any_host(pipeline, replicas)
    traced = module.dataset.get_concrete_function()
    graph = traced.graph.as_graph_def()
    _refuse_python(graph)
    module.resources = [_owner(each) for each in traced.captured_inputs if each.dtype == tf.resource]
    header = _facts(fn) | {
        "num_replicas": replicas,
        "last_start_step": pipeline.last_start,
        "added_ops": added_ops(graph),
        "files": archive.describe_files(pipeline.indexes()),
    }
    with tempfile.TemporaryDirectory() as folder, output.writing() as path:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(module, folder, signatures={}, options=options)
        archive.pack(header, folder, path)


def save_graph(
    fn: InputFn, output: Destination, context: tf.distribute.InputContext, start_step: int = 0
) -> Any:
    """Writes one host's dataset as the `GraphDef` that `DatasetFromGraph` takes.

    Args:
        fn: The input function.
        output: The file.
        context: The host.
        start_step: Its first step.

    Returns:
        The dataset's element spec.
    """
    pipeline = _saveable(fn, output)
    archive.check_start(start_step, pipeline.last_start)
    dataset = _dataset(pipeline, pipeline.host(context), tf.constant(start_step, tf.int64))
    graph = serialized(dataset)
    _refuse_python(graph)
    for node in [node for node in graph.node if node.op == "InitializeTableFromTextFileV2"]:
        _embed_table(graph, node)
    output.write(graph.SerializeToString())
    return dataset.element_spec


def _embed_table(graph: tf.compat.v1.GraphDef, filling: tf.compat.v1.NodeDef) -> None:
    """Puts a table's entries in place of its text file's path, since that file may move or change."""
    table, path = (next(node for node in graph.node if node.name == name) for name in filling.input[:2])
    types = {name: tf.as_dtype(table.attr[name].type) for name in ("key_dtype", "value_dtype")}
    options = {name: filling.attr[name].i for name in ("key_index", "value_index", "vocab_size", "offset")}
    filled = tf.raw_ops.AnonymousHashTable(**types)
    tf.raw_ops.InitializeTableFromTextFileV2(
        table_handle=filled,
        filename=tf.make_ndarray(path.attr["value"].tensor),
        delimiter=filling.attr["delimiter"].s,
        **options,
    )
    entries = tf.raw_ops.LookupTableExportV2(
        table_handle=filled, Tkeys=types["key_dtype"], Tvalues=types["value_dtype"]
    )
    filling.op, filling.input[1:] = "LookupTableImportV2", []
    filling.ClearField("attr")
    for name, tensor in zip(("Tin", "Tout"), entries, strict=True):
        constant = graph.node.add(name=f"{filling.name}/{name}", op="Const")
        constant.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(tensor))
        constant.attr["dtype"].type = filling.attr[name].type = tensor.dtype.as_datatype_enum
        filling.input.append(constant.name)


@tf.autograph.experimental.do_not_convert
def _dataset(pipeline: Pipeline, host: Host, start_step: tf.Tensor) -> tf.data.Dataset:
    """`host`'s dataset. It first checks the data files, since the saved offsets hold only for these."""

    def checked(rows: Batches) -> Batches:
        if not (indexes := pipeline.indexes()):
            return rows
        return lambda start: archive.files_unchanged(indexes).flat_map(lambda _: rows(start))

    return pipeline.finished(pipeline.batches(host, checked)(start_step), host, start_step)


def _for_any_host(pipeline: Pipeline, replicas: int) -> Any:
    """A `tf.function` from the host and the start step to the dataset. One trace serves all."""
    last = pipeline.last_start

    def dataset(host: tf.Tensor, num_hosts: tf.Tensor, start_step: tf.Tensor) -> tf.data.Dataset:
        count = require(
            num_hosts,
            (num_hosts > 0) & (replicas % tf.maximum(num_hosts, 1) == 0),
            lambda: ["num_hosts=", num_hosts, f" must divide the saved num_replicas={replicas}."],
        )
        index = require(
            host,
            (host >= 0) & (host < count),
            lambda: ["host=", host, " is not one of num_hosts=", count, ". Count them from 0."],
        )
        start = require(
            start_step,
            (start_step >= 0) & (start_step <= last),
            lambda: ["start_step=", start_step, f" must lie from 0 to {last} for this pipeline."],
        )
        # A Stream has no use for the step, but must not pass over a wrong one.
        with tf.control_dependencies([start]):
            own = Host(tf.identity(index), count, replicas)
        return _dataset(pipeline, own, start)

    return tf.function(dataset, input_signature=[tf.TensorSpec([], tf.int64)] * 3, autograph=False)


def _saveable(fn: InputFn, output: Destination) -> Pipeline:
    if not isinstance(fn, InputFn):
        raise ValueError(f"fn={fn!r} must be an oi.InputFn. Give the function itself, not its dataset.")
    pipeline = pipeline_of(fn)
    if pipeline.settings.service:
        raise ValueError(
            "A saved pipeline reads the files by itself, so it can't have a service. Save "
            "fn.replace(service=None), or turn enable_tf_data_service off in the config."
        )
    output.refuse_inputs(file.path for file in pipeline.indexes())
    archive.compare_files(archive.describe_files(pipeline.indexes()))
    return pipeline


def _refuse_python(graph: tf.compat.v1.GraphDef) -> None:
    if calls_python(graph):
        raise ValueError(
            "The pipeline can't be saved, because its parser or dataset_fn calls back into Python, with "
            "tf.py_function, tf.numpy_function or from_generator. Write that part in TensorFlow ops, or do "
            "it once, when the records are written."
        )


def _owner(handle: tf.Tensor) -> Any:
    if (owner := owner_of(handle)) is None:
        raise ValueError(
            "The pipeline can't be saved, because its parser uses a table or another resource whose Python "
            "object is gone. Make it outside the parser's function, and use it from there."
        )
    return owner


def _facts(fn: InputFn) -> dict[str, Any]:
    facts = {"release": official_inputs.__version__, "tensorflow": tf.__version__, "mode": fn.mode.value}
    for name in ("global_batch_size", "seed", "start_step", "num_steps"):
        facts[name] = getattr(fn, name)
    for name in ("num_examples", "steps_per_epoch", "fingerprint"):
        with contextlib.suppress(ValueError):  # A Mix or a Stream doesn't have them all.
            facts[name] = getattr(fn, name)
    if options := fn.input_options:
        mode = options.experimental_replication_mode.value
        facts["input_options"] = options._replace(experimental_replication_mode=mode)._asdict()
    return facts
