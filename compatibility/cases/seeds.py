"""The seeds and other arguments that a parser's functions get.

Of a chain, the seeds of the first function and of the first later one that takes a seed are compared.
"""

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.data.numbered import to_number, traced
from compatibility.observing import host, run


def _run(parser, mode="train", **options):
    return run(oi.InputFn(numbered.small(), parser, mode, 8, seed=11, **options), host(1, 2), limit=3)


def _with_seed(value, seed):
    return {"before": value, "seed": seed}


def _without_seed(value):
    return {"before": value}


@case
def each_and_batch():
    return {
        "batch": _run(oi.Parser(batch=traced)),
        "both": _run(oi.Parser(each=traced, batch=_with_seed)),
        "both in evaluation": _run(oi.Parser(each=traced, batch=_with_seed), "eval"),
        "a seed with a default": _run(lambda record, seed=7: (to_number(record), seed)),
    }


@case
def chains_of_each():
    first = oi.Parser(each=traced)
    return {
        "two seeds": _run(first.then(each=_with_seed)),
        "none between": _run(first.then(each=_without_seed).then(each=_with_seed)),
        "none after": _run(first.then(each=_with_seed).then(each=_without_seed)),
        "none before": _run(oi.Parser(each=to_number).then(each=_with_seed)),
        "no function before": _run(oi.Parser().then(each=traced).then(each=_with_seed)),
    }


@case
def chains_of_batch():
    first = oi.Parser(batch=traced)
    return {
        "two seeds": _run(first.then(batch=_with_seed)),
        "none between": _run(first.then(batch=_without_seed).then(batch=_with_seed)),
        "after each": _run(
            oi.Parser(each=traced).then(each=_with_seed, batch=_with_seed).then(batch=_with_seed)
        ),
    }


@case
def built_in_parser_extended():
    def add_noise(image, label, seed, record_id):
        return image + tf.random.stateless_normal(image.shape, seed), label, record_id

    parser = oi.make_parser("classification", {"output_size": 16, "aug_crop": False}, "train").then(
        each=add_noise
    )
    return run(oi.InputFn(examples.photos(), parser, "train", 4))


@case
def registered_parser():
    @oi.register_parser("compatibility")
    def factory(params, mode, sample, rows_per_record):
        given = [params["offset"], int(mode == oi.Mode.TRAIN), len(sample), int(sample[-1]), rows_per_record]
        return oi.Parser(each=lambda record: (to_number(record), tf.constant(given)))

    return _run("compatibility", params={"offset": 100})
