"""The flags that describe one input pipeline: files and a parser, or an experiment's config.

A command calls `define_flags`, and then:

    with pipeline_flags.opened(values, arguments) as pipeline:
        fn = pipeline.input_fn
"""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from absl import flags

from official_inputs.cli import experiment_flags
from official_inputs.cli.common_flags import (
    define_image_flags,
    define_path,
    define_split,
    mapping_in,
    require_matches,
)
from official_inputs.formats.images import IMAGE_OPTIONS
from official_inputs.modes import Mode

if TYPE_CHECKING:
    from official_inputs.files.outputs import Destination
    from official_inputs.inspection.pipelines import FilePipeline, PipelineSpec

_BATCH_SIZE = 16  # Small, since an image with its masks can take 50 MB.
_WITH_FILES = (
    "split",
    "parser",
    "params",
    "global_batch_size",
    "seed",
    "rows_per_record",
    "bucket_lengths",
    *IMAGE_OPTIONS,
)


def define_flags(values: flags.FlagValues) -> None:
    here: dict[str, Any] = {"flag_values": values}
    define_split(values)
    flags.DEFINE_string("parser", None, "The name of a registered parser.", **here)
    params = "The parser's options: output_size=64,aug_crop=false, or YAML or JSON, or a file of that."
    define_path(values, "params", params)
    mode = "What the input is for. With --experiment, eval takes its validation data."
    flags.DEFINE_enum("mode", Mode.TRAIN.value, [each.value for each in Mode], mode, **here)
    batch = f"The rows of a step. By default {_BATCH_SIZE}, rounded up to whole records."
    flags.DEFINE_integer("global_batch_size", None, batch, lower_bound=1, **here)
    flags.DEFINE_integer("seed", 0, "Decides the order and the augmentation.", **here)
    flags.DEFINE_integer("rows_per_record", 1, "The rows that each record holds.", lower_bound=1, **here)
    lengths = "Batches sequences by length: such as 16,32,64, or auto to choose them from the data."
    flags.DEFINE_list("bucket_lengths", None, lengths, **here)
    define_image_flags(values)
    experiment_flags.define_flags(values)
    folder = "A run's folder, to take its steps. With --experiment, where that writes its own data."
    define_path(values, "model_dir", folder)


@contextlib.contextmanager
def opened(
    values: flags.FlagValues, arguments: list[str], *, needs_files: bool = True, finds_parser: bool = False
) -> Iterator["PipelineSpec"]:
    """The pipeline that the flags and the files in `arguments` describe. Nothing is read until it is used.

    With `needs_files`, a wrong local path raises at once. With `finds_parser`, data that describes itself
    needs no `--parser`. Without `--model_dir`, the data that an experiment writes for itself is removed at
    the end.
    """
    if values.model_dir and not (values.experiment or arguments):
        yield _of_run(values)
        return
    if not values.experiment:
        _check_with_files(values, arguments, needs_parser=not finds_parser)
        require_matches(*arguments if needs_files else ())
        pipeline = _of_files(values, arguments)
        yield pipeline.with_usual_parser() if finds_parser else pipeline
        return
    _check_with_experiment(values, arguments)
    trains, evaluates = (needs_files and values.mode == mode for mode in (Mode.TRAIN, Mode.EVAL))
    experiment_flags.check_paths(values, trains=trains, evaluates=evaluates)
    from official_inputs.inspection.experiments import ExperimentPipeline

    config = experiment_flags.load_config(values)
    with tempfile.TemporaryDirectory() as temporary:
        yield ExperimentPipeline(config, Mode(values.mode), values.model_dir or temporary)


def destination(
    values: flags.FlagValues, arguments: list[str], command: str, **options: Any
) -> "Destination":
    """The guarded `--output` of a command that reads the pipeline."""
    from official_inputs.inspection import destinations

    settings = values.flag_values_dict() | {"output": None, "input_path": arguments}
    settings["options"] = mapping_in(values, "params")
    settings["convert"] = mapping_in(values, "convert")
    settings["config"] = experiment_flags.load_config(values).as_dict() if values.experiment else {}
    return destinations.destination(values.output, command, settings, overwrite=values.overwrite, **options)


def _of_run(values: flags.FlagValues) -> "PipelineSpec":
    for name in (*experiment_flags.CHANGES, *_WITH_FILES):
        if values[name].present:
            raise flags.Error(f"--{name} would be ignored: --model_dir alone takes the run's own config")
    _check_with_experiment(values, [])
    experiment_flags.import_modules(values)
    from official_inputs.inspection.experiments import ExperimentPipeline
    from official_inputs.predicting.model_folder import stored_config

    return ExperimentPipeline(
        stored_config(values.model_dir), Mode(values.mode), values.model_dir, is_run=True
    )


def _check_with_files(values: flags.FlagValues, arguments: list[str], needs_parser: bool) -> None:
    for name in experiment_flags.CHANGES:
        if values[name].present:
            raise flags.Error(f"--{name} goes with --experiment")
    if not arguments:
        raise flags.Error("Name the files, or give --experiment")
    if values.params and not values.parser and needs_parser:
        raise flags.Error("--params goes with --parser")
    _bucket_lengths(values)


def _bucket_lengths(values: flags.FlagValues) -> list[int] | Literal["auto"]:
    given = values.bucket_lengths or []
    if given == ["auto"]:
        return "auto"
    if not all(length.isdecimal() for length in given):
        raise flags.Error("--bucket_lengths takes whole numbers, such as 16,32,64, or auto")
    return [int(length) for length in given]


def _check_with_experiment(values: flags.FlagValues, arguments: list[str]) -> None:
    if values.mode not in (Mode.TRAIN, Mode.EVAL):
        raise flags.Error(f"An experiment has no input for --mode={values.mode}. Use train or eval")
    data = "train_data" if values.mode == Mode.TRAIN else "validation_data"
    if arguments:
        raise flags.Error(f"With --experiment, give {arguments[0]!r} as --{data}, with a pattern in quotes")
    for name in _WITH_FILES:
        if values[name].present:
            raise flags.Error(
                f"--{name} goes with files. With --experiment, change task.{data} by --params_override"
            )


def _of_files(values: flags.FlagValues, files: list[str]) -> "FilePipeline":
    from official_inputs.inspection.pipelines import FilePipeline

    experiment_flags.import_modules(values)
    rows = values.rows_per_record
    return FilePipeline(
        files=files,
        split=values.split,
        options={name: values[name].value for name in IMAGE_OPTIONS} | mapping_in(values, "convert"),
        parser_name=values.parser,
        params=mapping_in(values, "params"),
        mode=Mode(values.mode),
        global_batch_size=values.global_batch_size or -(-_BATCH_SIZE // rows) * rows,
        seed=values.seed,
        rows_per_record=rows,
        bucket_lengths=_bucket_lengths(values),
        run_folder=values.model_dir,
    )
