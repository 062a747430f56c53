"""Times pipelines in turns, so that a change in the machine's speed touches them all alike."""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

Pipeline = Callable[[], Iterable[object]]


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A folder for made-up data, which takes their index too."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OFFICIAL_INPUTS_CACHE"] = os.path.join(folder, "index")
        yield folder


def batches_per_second(dataset: Iterable[object], seconds: float) -> float:
    iterator = iter(dataset)
    # Warming up fills shuffle buffers and lets the autotuner settle.
    _consume(iterator, seconds / 2)
    return _consume(iterator, seconds)


def _consume(iterator: Iterator[object], seconds: float) -> float:
    next(iterator)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        next(iterator)
        count += 1
    return count / elapsed


def rates_in_turns(
    pipelines: Mapping[str, Pipeline], batch_size: int, *, turns: int, seconds: float
) -> dict[str, list[float]]:
    """Each pipeline's examples a second, in each turn. Only one has an iterator at a time."""
    datasets = {name: make() for name, make in pipelines.items()}
    rates: dict[str, list[float]] = {name: [] for name in datasets}
    for _ in range(turns):
        for name, dataset in datasets.items():
            rates[name].append(batch_size * batches_per_second(dataset, seconds))
    return rates


def rate(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f}/s"


def ratio(rates: Sequence[float], baseline: Sequence[float]) -> str:
    """The median of the turns' ratios, and their range."""
    ratios = [ours / theirs for ours, theirs in zip(rates, baseline, strict=True)]
    return f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_ratios(title: str, rates: Mapping[str, Sequence[float]], baselines: Mapping[str, str]) -> None:
    """One row for each pipeline, with its ratio to the pipeline that `baselines` names for it."""
    rows = [
        [name, rate(rates[name]), "1" if name == baseline else ratio(rates[name], rates[baseline])]
        for name, baseline in baselines.items()
    ]
    print_table([title, "Rate", "Against Model Garden"], sorted(rows, key=lambda row: baselines[row[0]]))
