"""Checks promises 1 to 4 on a source whose records are known."""

import numpy as np

import official_inputs as oi
from tests.support import joined, steps

EPOCHS = 2


def _with_seeds(record, seed, record_id):
    return {"record": record, "seed": seed[0], "number": record_id}


def _rows(step):
    """A step's `(record, seed)` pairs, however they were dealt."""
    columns = joined(step)
    return sorted(zip(columns["record"], columns["seed"], strict=True))


def _can_be_partial(rows, batch, replicas):
    return not 0 < rows % batch < replicas or (rows > batch and batch > replicas)


def check_training(source, records, hosts, replicas_per_host, replica_size, rng):
    replicas = hosts * replicas_per_host
    batch, size = replicas * replica_size, len(records)
    fn = oi.InputFn(source, oi.Parser(each=_with_seeds), "train", batch, seed=int(rng.integers(1000)))
    count = -(-EPOCHS * size // batch)

    # 1: on one host, the rows come in the order of their positions.
    alone = steps(fn, limit=count)
    stream = joined([joined(step) for step in alone])
    for epoch in range(EPOCHS):
        assert sorted(stream["record"][epoch * size : (epoch + 1) * size]) == sorted(records)
    assert [records[number] for number in stream["number"]] == list(stream["record"])

    # 2 and 3: other hosts, from a later step on, give the same steps.
    start = int(rng.integers(count)) if rng.random() < 0.5 else 0
    spread = steps(fn.replace(start_step=start), hosts, replicas_per_host, limit=count - start)
    assert [_rows(step) for step in spread] == [_rows(step) for step in alone[start:]]
    assert {len(part["record"]) for step in spread for part in step} == {replica_size}


def check_one_pass(source, records, hosts, replicas_per_host, replica_size, mode):
    """Promise 4 in evaluation. In training, that a finite run gives each record once an epoch."""
    replicas = hosts * replicas_per_host
    batch, size = replicas * replica_size, len(records)
    remainder = "partial" if _can_be_partial(size, batch, replicas) else "pad"
    parser = oi.Parser(batch=lambda records: (records, records))
    fn = oi.InputFn(source, parser, mode, batch, epochs=1, remainder=remainder)
    given = steps(fn, hosts, replicas_per_host)

    assert len(given) == fn.steps_per_epoch == fn.num_steps == -(-size // batch)
    assert all(len(part[0]) for step in given for part in step)
    columns = joined([joined(step) for step in given])
    real = list(columns[0][columns[2] == 1] if remainder == "pad" else columns[0])
    assert (sorted(real) == sorted(records)) if mode == "train" else (real == list(records))
    assert [len(joined(step)[0]) for step in given[:-2]] == [batch] * (len(given) - 2)


def check_promises(source, records, seed, hosts=None):
    rng = np.random.default_rng(seed)
    topology = (hosts or int(rng.integers(1, 5)), int(rng.integers(1, 4)), int(rng.integers(1, 6)))
    assert len(source) == len(records)
    check_training(source, records, *topology, rng)
    check_one_pass(source, records, *topology, "eval" if rng.random() < 0.7 else "train")
