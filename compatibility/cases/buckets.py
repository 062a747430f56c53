"""How a `Bucket` regroups its windows."""

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples, numbered
from compatibility.observing import host, run
from compatibility.upgrades import run_without_weight


def _pairs(mode, source=None, lengths=(4, 8, 12, 16), **options):
    bucket = oi.Bucket(lengths, window=3)
    return oi.InputFn(source or examples.pairs(), "translation", mode, 8, batching=bucket, **options)


@case
def training():
    return run(_pairs("train", seed=4, start_step=5), host(1, 2, 4), limit=24)


@case
def evaluation():
    return run(_pairs("eval"), host(1, 2, 4))


@case
def pad():
    return run_without_weight(_pairs("eval", remainder="pad", params={"max_seq_length": 10}), host(1, 2, 4))


@case
def mix():
    source = oi.Mix([(examples.pairs(), 2), (examples.other_pairs(), 1)])
    return run(_pairs("train", source, start_step=4), host(0, 2), limit=12)


@case
def too_long_and_skipped():
    return run(_pairs("train", lengths=(4, 8, 14), on_error="skip"), host(0, 2), limit=12)


@case
def own_parser_and_default_window():
    def sequence(record, seed):
        number = numbered.to_number(record)
        return tf.range(1 + (number + seed[0] % 3) % 9), number

    parser = oi.Parser(each=sequence, batch=lambda rows, seed: (rows[0] + seed[0] % 5, rows[1]))
    fn = oi.InputFn(
        numbered.small(), parser, "train", 4, epochs=2, remainder="pad", batching=oi.Bucket([3, 6, 9])
    )
    return run(fn, host(1, 2), limit=99)


@case(after="3cec985")
def lengths_chosen_by_themselves():
    fn = oi.InputFn(examples.pairs(), "translation", "train", 8, batching=oi.Bucket("auto"), start_step=3)
    return run(fn, host(1, 2), limit=16)
