"""Model Garden's readers and tasks on this input."""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.data.numbered import to_number, traced
from compatibility.observing import batches, exact_split, host
from compatibility.releases import runs_code_after
from compatibility.upgrades import naming_parser


def _read(fields, **functions):
    defaults = {"input_path": numbered.small(), "global_batch_size": 8, "is_training": True, "seed": 5}
    config = oi.garden.DataConfig(default_params=defaults | fields)
    return batches(oi.garden.InputReader(config, **functions).read(host(1, 2, 4)), 30)


@case
def input_reader():
    functions = {
        "decoder_fn": traced,
        "parser_fn": lambda decoded, seed: (decoded, seed),
        "postprocess_fn": lambda decoded, seeds: (decoded, seeds + 1),
    }
    return {
        "train": _read({}, **functions),
        "eval": _read({"is_training": False, "remainder": "drop"}, **functions),
        "no sharding": _read({"sharding": False}, parser_fn=traced),
    }


@case
def input_reader_with_its_own_batching():
    return _read(
        {},
        decoder_fn=traced,
        parser_fn=lambda decoded, seed: (decoded, seed),
        transform_and_batch_fn=lambda dataset, input_context: dataset.batch(3),
        postprocess_fn=lambda decoded, seeds: (decoded, seeds + 1),
    )


@case
def data_config():
    mix = {"input_path": {"b": numbered.small(), "a": numbered.other()}, "weights": {"a": 1, "b": 3}}
    named = {"input_path": examples.pairs(), **naming_parser("translation"), "params": {"max_seq_length": 8}}
    held = {"is_training": False, "holdout": 0.2, "remainder": "pad", **exact_split()}
    return {
        "mix": _read(mix, parser_fn=traced),
        "holdout": _read(held, parser_fn=to_number),
        "buckets": _read(named | {"bucket_lengths": [4, 8], "bucket_window": 2}),
    }


def _task_inputs(name, files, model, data):
    config = getattr(oi.garden, f"{name}TaskConfig")()
    shared = {"input_path": files, "global_batch_size": 4, "dtype": "float32", **data}
    config.override({"model": model, "train_data": shared, "validation_data": shared})
    task = getattr(oi.garden, f"{name}Task")(config)
    return [
        batches(task.build_inputs(each, host(1, 2)), 4)
        for each in (config.train_data, config.validation_data)
    ]


@case
def classification_task():
    return _task_inputs(
        "Classification",
        examples.photos(),
        {"num_classes": 5, "input_size": [24, 24, 3]},
        {"aug_crop": False},
    )


@case
def retinanet_task():
    model = {"num_classes": 4, "input_size": [128, 128, 3]}
    return _task_inputs("RetinaNet", examples.scenes(), model, {"parser": {"aug_rand_hflip": True}})


@case
def legacy():
    from official.legacy.detection.configs import factory

    def read(mode, *, values=True, **options):
        params = factory.config_generator("retinanet")
        params.retinanet_parser.output_size = [128, 128]
        params.architecture.max_level = 4  # Each level takes a while to trace.
        fn = oi.legacy.InputFn(examples.scenes(), params, mode, 1, **options)
        return batches(fn(host(1, 2)), 4, values=values)

    # The releases left out the example that doesn't fill a step, where today's code names these numbers.
    of_all, of_five = (6, 4) if runs_code_after("bf81cc3") else (-1, 5)
    return {
        "train": read("train", values=False),  # Its augmentation is stateful.
        "eval": read("eval", start_step=1, num_examples=of_all),
        "predict": read("predict", num_examples=of_five),
    }
