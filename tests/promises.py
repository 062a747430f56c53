"""Checks *exactly once*, *any topology*, *resume at once* and *exact evaluation* on known records."""

import math
from typing import NamedTuple

import official_inputs as oi
from tests.support import joined, steps, steps_from

EPOCHS = 2


class Run(NamedTuple):
    """How a source is dealt out, and where that resumes."""

    hosts: int
    replicas_per_host: int
    replica_size: int
    start: float  # As a part of the run's steps, so above 0.5 training resumes in its second epoch.
    mode: str  # Of the single pass.
    singly: bool = False  # Each host calls the InputFn, as in a user's program, and traces for itself.

    @property
    def replicas(self):
        return self.hosts * self.replicas_per_host

    @property
    def batch(self):
        return self.replicas * self.replica_size


def _with_seeds(record, seed, record_id):
    return {"record": record, "seed": seed[0], "number": record_id}


def _rows(step):
    """A step's `(record, seed)` pairs, however they were dealt."""
    columns = joined(step)
    return sorted(zip(columns["record"], columns["seed"], strict=True))


def _listed(given):
    return [[[column.tolist() for column in part] for part in step] for step in given]


def _can_be_partial(rows, batch, replicas):
    return not 0 < rows % batch < replicas or (rows > batch and batch > replicas)


def check_training(source, records, run):
    size = len(records)
    fn = oi.InputFn(source, oi.Parser(each=_with_seeds), "train", run.batch, seed=size + run.batch)
    count = -(-EPOCHS * size // run.batch)
    start = math.ceil(run.start * count)
    stop = max(count, start + count // 3 + 1)

    # On one host, the rows come in the order of their positions.
    alone = steps(fn, limit=stop)
    stream = joined([joined(step) for step in alone])
    for epoch in range(EPOCHS):
        assert sorted(stream["record"][epoch * size : (epoch + 1) * size]) == sorted(records)
    assert [records[number] for number in stream["number"]] == list(stream["record"])

    # Other hosts, from a later step on, give the same steps.
    spread = steps(
        fn.replace(start_step=start), run.hosts, run.replicas_per_host, stop - start, singly=run.singly
    )
    assert [_rows(step) for step in spread] == [_rows(step) for step in alone[start:]]
    assert {len(part["record"]) for step in spread for part in step} == {run.replica_size}


def check_one_pass(source, records, run):
    """*Exact evaluation*. In training, that a finite run gives each record once an epoch."""
    batch, size, topology = run.batch, len(records), (run.hosts, run.replicas_per_host)
    remainder = "partial" if _can_be_partial(size, batch, run.replicas) else "pad"
    parser = oi.Parser(batch=lambda records: (records, records))
    fn = oi.InputFn(source, parser, run.mode, batch, epochs=1, remainder=remainder)
    start = int(run.start * fn.num_steps)
    if run.singly or not start:
        given = steps(fn, *topology, singly=run.singly)
    else:
        given, resumed = steps_from(fn, (0, start), *topology)
        assert _listed(resumed) == _listed(given[start:])

    assert len(given) == fn.steps_per_epoch == fn.num_steps == -(-size // batch)
    assert all(len(part[0]) for step in given for part in step)
    columns = joined([joined(step) for step in given])
    real = list(columns[0][columns[2] == 1] if remainder == "pad" else columns[0])
    assert (sorted(real) == sorted(records)) if run.mode == "train" else (real == list(records))
    assert [len(joined(step)[0]) for step in given[:-2]] == [batch] * (len(given) - 2)


def check_promises(source, records, run):
    assert len(source) == len(records)
    check_training(source, records, run)
    check_one_pass(source, records, run)
