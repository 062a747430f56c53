"""Times pipelines in turns, so that a change in the machine's speed touches them all alike."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

Pipeline = Callable[[], Iterable[object]]
Key = TypeVar("Key")


class Elsewhere(NamedTuple):
    """A pipeline of another process, which takes its own `batches_per_second` for the given seconds."""

    batches_per_second: Callable[[float], tuple[float, float]]


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A folder for made-up data, which takes their index too."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OFFICIAL_INPUTS_CACHE"] = os.path.join(folder, "index")
        yield folder


def batches_per_second(dataset: Iterable[object], seconds: float) -> tuple[float, float]:
    """For each second of the clock, and of processor time."""
    iterator = iter(dataset)
    # Warming up fills shuffle buffers and lets the autotuner settle.
    _arrivals(iterator, seconds / 3, at_least=2)
    times = np.array(_arrivals(iterator, seconds, at_least=6))
    # Batches that are made side by side arrive in bursts, which sway a fitted line less than a count.
    clock, processor = np.polyfit(np.arange(len(times)), times - times[0], 1)[0]
    return 1 / clock, 1 / processor


def _arrivals(iterator: Iterator[object], seconds: float, at_least: int) -> list[tuple[float, float]]:
    times: list[tuple[float, float]] = []
    while len(times) < at_least or times[-1][0] - times[0][0] < seconds:
        next(iterator)
        times.append((time.perf_counter(), time.process_time()))
    return times


def wait_until_idle() -> None:
    """The buffers fill up again, which must not be charged to the pipeline that is timed next."""
    before = -1.0
    while (now := time.process_time()) - before > 0.005:
        before = now
        time.sleep(0.1)


def _kept_open(dataset: Iterable[object]) -> Iterable[object]:
    """One iterator for all turns, which saves time, unless pauses could mislead an autotuner."""
    import tensorflow as tf  # The other loaders' environment lacks it.

    is_fixed = isinstance(dataset, tf.data.Dataset) and dataset.options().autotune.enabled is False
    return iter(dataset) if is_fixed else dataset


def rates_in_turns(
    pipelines: Mapping[Key, Pipeline | Elsewhere], batch_size: int, *, turns: int, seconds: float
) -> tuple[dict[Key, list[float]], dict[Key, float]]:
    """Each pipeline's examples a second in each turn, and its median processor seconds for an example.

    Only one works at a time.
    """
    datasets = {name: _kept_open(each()) if callable(each) else each for name, each in pipelines.items()}

    def timed(dataset: Iterable[object] | Elsewhere) -> tuple[float, float]:
        wait_until_idle()
        if isinstance(dataset, Elsewhere):
            return dataset.batches_per_second(seconds)
        return batches_per_second(dataset, seconds)

    found = np.array([[timed(each) for each in datasets.values()] for _ in range(turns)])
    rates, costs = batch_size * found[:, :, 0].T, 1 / np.median(batch_size * found[:, :, 1], 0)
    return dict(zip(datasets, rates.tolist(), strict=True)), dict(zip(datasets, costs.tolist(), strict=True))


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 5e-4 else f"{seconds * 1e6:.3g} µs"


def rate(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f}/s"


def ratio(rates: Sequence[float], baseline: Sequence[float]) -> str:
    """The median of the turns' ratios, and their range."""
    ratios = [ours / theirs for ours, theirs in zip(rates, baseline, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_ratios(
    title: str, rates: Mapping[str, Sequence[float]], costs: Mapping[str, float], by_hand: Mapping[str, str]
) -> None:
    """A row for each pipeline. The first is Model Garden's, and `by_hand` names the peer of some of ours."""
    garden = next(iter(rates.values()))
    rows = [
        [
            name,
            rate(own),
            duration(costs[name]),
            "1" if own is garden else ratio(own, garden),
            ratio(own, rates[by_hand[name]]) if name in by_hand else "",
        ]
        for name, own in rates.items()
    ]
    print_table([title, "Rate", "Processor time", "Against Model Garden", "Against hand-written"], rows)
    print()


def print_against(
    title: str, rates: Mapping[str, Sequence[float]], costs: Mapping[str, float], baselines: Sequence[str]
) -> None:
    """A row for each pipeline, and a column of ratios for each of `baselines`."""
    rows = [
        [name, rate(own), duration(costs[name])]
        + ["1" if name == baseline else ratio(own, rates[baseline]) for baseline in baselines]
        for name, own in rates.items()
    ]
    print_table([title, "Rate", "Processor time", *(f"Against: {name}" for name in baselines)], rows)
