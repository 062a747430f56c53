"""What takes the place of a bad record, and which errors are raised. Their wording is free to change."""

import pathlib
import tempfile

import tensorflow as tf

import official_inputs as oi
from compatibility.case import case
from compatibility.data import numbered
from compatibility.data.numbered import to_number, traced
from compatibility.observing import host, run


def _skipping(source, parser, mode, batch_size=8, **options):
    return oi.InputFn(source, parser, mode, batch_size, on_error="skip", **options)


def _labelled(records):
    return to_number(records), to_number(records) % 3


@case
def training():
    """In batches of two, some have no good record, and take a spare."""
    fns = [_skipping(numbered.unparsable(), traced, "train", 4, shuffle=shuffle) for shuffle in (True, False)]
    return [run(fn, host(0, 2), limit=30) for fn in fns]


@case
def evaluation():
    return run(_skipping(numbered.unparsable(), traced, "eval"), host(0, 2, 4))


@case
def pad_after_a_bad_last_record():
    return {
        "each": run(
            _skipping(numbered.unparsable(), _labelled, "eval", remainder="pad"), host(0, 2, 4), host(1, 2, 4)
        ),
        "batch": run(_skipping(numbered.unparsable(), oi.Parser(batch=_labelled), "eval", remainder="pad")),
        "predict": run(_skipping(numbered.unparsable(), to_number, "predict", remainder="pad")),
    }


@case
def checksums():
    return {
        "train": run(_skipping(numbered.damaged(), traced, "train"), limit=12),
        "pad": run(_skipping(numbered.damaged(), _labelled, "eval", remainder="pad")),
    }


@case
def mix():
    source = oi.Mix([(numbered.unparsable(), 2), (numbered.other(), 1)])
    return run(_skipping(source, traced, "train", start_step=3), host(1, 2), limit=20)


@case
def stream():
    return run(_skipping(oi.Stream(numbered.unparsable()), to_number, "eval"))


@case
def kinds_of_error():
    def raises(kind, action):
        try:
            action()
        except kind:
            return True
        return False

    with tempfile.TemporaryDirectory() as folder:
        cut = pathlib.Path(folder, "cut")
        cut.write_bytes(pathlib.Path(numbered.small(), "part-000").read_bytes()[:-3])
        return {
            "cut file": raises(oi.DataError, lambda: oi.TFRecords(cut)),
            "missing file": raises(oi.DataError, lambda: oi.TFRecords(f"{folder}/missing")),
            "argument": raises(ValueError, lambda: oi.InputFn(numbered.small(), None, "train", 0)),
            "parser": raises(
                tf.errors.OpError, lambda: run(oi.InputFn(numbered.unparsable(), traced, "eval", 8))
            ),
            "checksum": raises(
                tf.errors.OpError, lambda: run(oi.InputFn(numbered.damaged(), None, "eval", 8))
            ),
        }
