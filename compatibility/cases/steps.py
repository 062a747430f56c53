"""Hosts, replicas, start steps, epochs and the last step."""

import math

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import numbered
from compatibility.data.numbered import to_number, traced
from compatibility.observing import host, records_at, run


def _fn(mode, batch_size=12, parser=traced, **options):
    return oi.InputFn(numbered.small(), parser, mode, batch_size, **options)


def _labelled(record):
    return to_number(record), to_number(record) % 3


def _weighted(record):
    return *_labelled(record), tf.constant(0.5)


@case
def training():
    return run(_fn("train", seed=7), None, host(0, 2), host(1, 2), host(2, 3, 6), limit=20)


@case
def far_start():
    return run(_fn("train", start_step=10**9, threads=1), host(3, 4))


@case
def serialized_records():
    return run(_fn("predict_with_gt", parser=None, start_step=6))


@case
def partial():
    return run(_fn("eval"), host(0, 2, 4), host(1, 2, 4))


@case
def partial_that_borrows():
    """The last step has one record for four replicas."""
    return run(_fn("eval", 20, start_step=3), host(0, 2, 4), host(1, 2, 4))


@case
def drop():
    return [run(_fn("eval", remainder="drop", epochs=2), host(1, 3)), run(_fn("train", remainder="drop"))]


@case
def pad():
    return {
        "pair": run(_fn("eval", 20, _labelled, remainder="pad"), host(0, 2, 4), host(1, 2, 4)),
        "triple": run(_fn("predict_with_gt", 20, _weighted, remainder="pad", start_step=4)),
        "dict": run(_fn("predict", remainder="pad", start_step=7), host(1, 2)),
    }


@case
def finite_training():
    return {
        remainder: run(_fn("train", parser=_labelled, epochs=2, remainder=remainder), host(1, 2, 4), limit=99)
        for remainder in ("partial", "pad", "drop")
    }


@case
def endless_evaluation():
    return run(_fn("eval", epochs=math.inf, start_step=16), host(1, 2), limit=12)


@case
def shuffle():
    fns = [_fn("eval", shuffle=True, seed=2, epochs=2), _fn("train", shuffle=False, start_step=6)]
    return [run(fn, host(0, 2)) | records_at(fn, 8, 9) for fn in fns]


@case
def num_examples():
    return [run(_fn(mode, num_examples=33), host(1, 2)) for mode in ("train", "eval")]


@case
def cache():
    mixed = oi.Mix([(numbered.small(), 1), (numbered.other(), 2)])
    return {
        "train": run(_fn("train", cache=True, start_step=5), host(1, 2, 4), limit=20),
        "eval": run(oi.InputFn(numbered.gzipped(), traced, "eval", 12, cache=True, epochs=2), host(0, 2)),
        "mix": run(oi.InputFn(mixed, traced, "train", 12, cache=True)),
    }


@case
def keras_does_not_shard_again():
    return _fn("train")(host(1, 2)).options().experimental_distribute.auto_shard_policy.name
