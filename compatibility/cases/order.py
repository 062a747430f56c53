"""The records that step numbers stand for, with each kind of block, lane and window."""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import numbered
from compatibility.observing import facts, host, records_at, run


def _listed(source, *, batch_size=48, seed=3):
    """Steps from all over two epochs and from a far one, without reading any record."""
    fn = oi.InputFn(source, None, "train", batch_size, seed=seed)
    epoch = fn.steps_per_epoch
    steps = (0, 1, epoch // 3, 2 * epoch // 3, max(epoch - 2, 0), epoch - 1, epoch + epoch // 2, 10**9)
    return {"block_bytes": source.block_bytes, **facts(fn), **records_at(fn, *steps)}


def _read(source, context):
    """The steps around the end of the first epoch, as one host reads them."""
    fn = oi.InputFn(source, numbered.traced, "train", 24, seed=3)
    return run(fn.replace(start_step=fn.steps_per_epoch - 2), context)


@case
def one_window():
    source = oi.TFRecords(numbered.small())
    return {f"seed {seed}": _listed(source, batch_size=8, seed=seed) for seed in (0, 1, 2**40)}


@case
def one_record_blocks():
    source = oi.TFRecords(numbered.wide())
    return [_listed(source, batch_size=8), _read(source, host(1, 2))]


@case
def short_blocks():
    source = oi.TFRecords(numbered.many())
    return [_listed(source), _read(source, host(1, 3, 6))]


@case
def each_number_of_lanes():
    sizes = (500, 25_000, 50_000, 100_000, 200_000)
    return {size: _listed(oi.TFRecords(numbered.many(), block_bytes=size)) for size in sizes}


@case
def long_blocks():
    source = oi.TFRecords(numbered.many(), block_bytes=1_500_000)
    return [_listed(source), _read(source, host(3, 4))]


@case
def compressed_blocks():
    source = oi.TFRecords(numbered.many_gzipped())
    return [_listed(source), _read(source, host(0, 2))]


@case
def more_bytes_than_the_pool():
    return {size: _listed(oi.TFRecords(numbered.heavy(), block_bytes=size)) for size in (None, 4 * 2**20)}


@case
def most_blocks_and_lanes():
    return {size: _listed(oi.TFRecords(numbered.countless(), block_bytes=size)) for size in (1, 300_000)}


@case
def evaluation_of_a_large_source():
    fn = oi.InputFn(numbered.many(), numbered.traced, "eval", 1000, start_step=399)
    return [records_at(fn, 250, 600), run(fn, host(1, 2), limit=3)]


@case
def mixtures():
    sources = [numbered.small(), numbered.other(), numbered.wide(), numbered.many(), numbered.heavy()]
    seen = {}
    for weights in ((1, 1), (0.7, 0.2, 0.1), (5, 1, 3, 2, 8)):
        fn = oi.InputFn(oi.Mix(list(zip(sources, weights, strict=False))), None, "train", 64, seed=2)
        seen[str(weights)] = facts(fn) | records_at(fn, 0, 1, 10**7)
    return seen
