"""Writes a trained model, or a whole input pipeline, to run with TensorFlow alone.

Usage: official-inputs export --format=model --model_dir=FOLDER --output=FOLDER
       official-inputs export --experiment=NAME --output=FILE [--num_replicas=N]
       official-inputs export FILES... --parser=NAME --output=FILE [--num_replicas=N]

A model of images becomes a SavedModel that takes a vector of image files' bytes.

A pipeline's file holds the index, the parser and its tables. The records stay where they are. oi.load or
tf.saved_model.load runs it for any host and start step. With --format=graphdef it is the bare dataset
graph of one host and start step, for DatasetFromGraph and TensorFlow's standalone C++ runtime.
"""

from typing import TYPE_CHECKING, Any

from absl import flags

from official_inputs.cli import experiment_flags, pipeline_flags
from official_inputs.cli.common_flags import define_overwrite, define_path, refuse_arguments, require_flags
from official_inputs.cli.predict import MODEL_FLAGS, define_model_flags, request_of
from official_inputs.errors import counted
from official_inputs.terminal import quoted, say

if TYPE_CHECKING:
    from official_inputs.files.outputs import Destination
    from official_inputs.input_fn import InputFn

_WITH_GRAPHDEF = ("host", "num_hosts", "start_step")
_WITH_MODEL = (
    "format",
    "output",
    "overwrite",
    "model_dir",
    "experiment",
    "import",
    "verbose",
    *MODEL_FLAGS,
)


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    define_path(values, "output", "The file to write, or for a model, the folder.")
    define_overwrite(values)
    replicas = "The replicas of all hosts, which fixes the batches' shapes. By default one for each host."
    flags.DEFINE_integer("num_replicas", None, replicas, lower_bound=1, **here)
    flags.DEFINE_enum("format", "pipeline", ["pipeline", "graphdef", "model"], "What to write.", **here)
    flags.DEFINE_integer("host", 0, "For a graphdef: its host, counted from 0.", lower_bound=0, **here)
    flags.DEFINE_integer("num_hosts", 1, "For a graphdef: how many hosts there are.", lower_bound=1, **here)
    flags.DEFINE_integer("start_step", 0, "For a graphdef: its first step.", lower_bound=0, **here)
    define_model_flags(values)
    pipeline_flags.define_flags(values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    require_flags(values, "output")
    (_export_model if values.format == "model" else _export_pipeline)(values, arguments)


def _export_model(values: flags.FlagValues, arguments: list[str]) -> None:
    refuse_arguments(arguments)
    require_flags(values, "model_dir")
    for name in values:
        if values[name].present and name not in _WITH_MODEL:
            raise flags.Error(f"--{name} is for a pipeline. With --format=model, --model_dir says it all")
    request = request_of(values)
    experiment_flags.import_modules(values)
    from official_inputs.predicting.serving import export_model

    outputs = export_model(request)
    say(f"Wrote {quoted(values.output)}. It takes `encoded`, a vector of image files' bytes, and returns:")
    say(*(f"  {name}: {x.dtype.name} {x.shape.as_list()}" for name, x in sorted(outputs.items())))


def _export_pipeline(values: flags.FlagValues, arguments: list[str]) -> None:
    replicas = values.num_replicas or values.num_hosts
    _check(values, replicas)
    fn, output = _input_and_output(values, arguments)
    import tensorflow as tf

    from official_inputs.saving.writing import save_graph, save_pipeline

    if values.format == "graphdef":
        context = tf.distribute.InputContext(values.num_hosts, values.host, replicas)
        spec = save_graph(fn, output, context, values.start_step)
        say(f"Wrote {values.output}: host {values.host} of {values.num_hosts}, from step {values.start_step}")
        say(f"Its elements: {spec}")
    else:
        save_pipeline(fn, output, replicas)
        sizes = f"{counted(fn.num_examples, 'example')}, global batch {fn.global_batch_size}"
        say(f"Wrote {values.output}: {fn.mode.value}, {sizes}, for {counted(replicas, 'replica')}")


def _check(values: flags.FlagValues, replicas: int) -> None:
    for name in MODEL_FLAGS:
        if values[name].present:
            raise flags.Error(f"--{name} goes with --format=model")
    for name in _WITH_GRAPHDEF:
        if values[name].present and values.format != "graphdef":
            raise flags.Error(f"--{name} goes with --format=graphdef. Otherwise it is chosen when loading")
    if values.host >= values.num_hosts:
        raise flags.Error(f"--host={values.host} is not one of --num_hosts={values.num_hosts}. Count from 0")
    if replicas % values.num_hosts:
        raise flags.Error(f"--num_replicas={replicas} must be a multiple of --num_hosts={values.num_hosts}")


def _input_and_output(values: flags.FlagValues, arguments: list[str]) -> tuple["InputFn", "Destination"]:
    with pipeline_flags.opened(values, arguments) as pipeline:
        from official_inputs.saving.archive import is_pipeline

        is_own = is_pipeline if values.format == "pipeline" else None
        output = pipeline_flags.destination(values, arguments, "export", is_own=is_own)
        fn = pipeline.input_fn
        if pipeline.rebatched:
            raise ValueError(
                "This task parses and batches by itself, with a transform_and_batch_fn, so its input can't "
                "be exported. Export the files with --parser, or use oi.save."
            )
    if values.experiment and not values.model_dir:
        import tensorflow as tf

        from official_inputs.input_fn import pipeline_of

        if not all(tf.io.gfile.exists(file.path) for file in pipeline_of(fn).indexes()):
            raise flags.Error("This experiment writes its own data. Give --model_dir, where that can stay")
    return fn, output
