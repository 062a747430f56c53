"""How `Bucket("auto")` chooses its lengths and its window. Part of the stored order format.

It goes by the source and the parser alone, in whole numbers, so every host and every resume choose alike.
"""

import numpy as np
import tensorflow as tf

from official_inputs.batching import Measure
from official_inputs.batching.steps import Steps
from official_inputs.order.shuffles import ceil_div
from official_inputs.order.steps import Host, Run
from official_inputs.reading.reader import Reader
from official_inputs.sources import Source

# Each is a shape to compile for. On Multi30k, a length for every size would pad only a point less.
MOST_LENGTHS = 16

_SAMPLE_EXAMPLES, _FEWEST_SAMPLED, _SAMPLE_BYTES = 16_384, 256, 128 * 2**20
_MEASURED_AT_ONCE = 256
# Audio has nearly as many lengths as examples, and the search is quadratic in those that it tries.
_MOST_CANDIDATES = 512
# A step is padded for its longest example, so no lengths make up for a short window: on Multi30k, 32 steps
# pad at least 12%, and 128 steps 8%. But each host holds a window, and measures it before its first step.
_LONGEST_WINDOW, _SHORTEST_WINDOW, _WINDOW_BYTES = 128, 8, 256 * 2**20


def sampled_lengths(source: Source, run: Run, measure: Measure) -> np.ndarray:
    """The lengths of examples from all over the source, or of what `run` uses of it, without bad ones."""
    # The seed is not the run's. A damaged record is left for the run to name.
    sampling = Run(batch_size=_MEASURED_AT_ONCE, seed=0, limit=run.limit, caches=run.caches, skips=True)
    reader = source._open_briefly(sampling)
    affordable = max(_SAMPLE_BYTES // _record_bytes(source), _FEWEST_SAMPLED)
    count = min(_SAMPLE_EXAMPLES, affordable, reader.counted("Bucket").num_examples)
    found = first_lengths(reader, measure, count)[:count]
    return found[found != tf.int32.max]


def first_lengths(reader: Reader, measure: Measure, count: int) -> np.ndarray:
    """What `measure` gives for the steps that hold the run's first `count` examples."""
    steps = Steps()._open(reader, Host(0, 1, 1), measure)(tf.constant(0, tf.int64))
    found = steps.take(ceil_div(count, reader.run.batch_size)).flat_map(measure)
    return np.concatenate(list(found.as_numpy_iterator()))


def best_lengths(found: np.ndarray, most: int = MOST_LENGTHS) -> list[int]:
    """At most so many lengths that hold all that were `found`, with the least padding."""
    if not len(found):  # Every record is bad, as the run will say.
        return [1]
    found = np.sort(np.maximum(found, 1).astype(np.int64))
    candidates = np.unique(found)
    if len(candidates) > _MOST_CANDIDATES:
        candidates = np.unique(
            found[(np.arange(1, _MOST_CANDIDATES + 1) * len(found) - 1) // _MOST_CANDIDATES]
        )
    held = np.searchsorted(found, candidates, side="right")
    # `added[i, j]` are the cells of a bucket of candidate `j` that follows one of candidate `i`.
    added = (held - held[:, None]) * candidates
    added[np.tril_indices(len(held))] = 2**61
    # `cells[j]` are the fewest for the examples up to candidate `j`, with one more length at each turn.
    cells, before = held * candidates, []
    for _ in range(min(most, len(held)) - 1):
        totals = cells[:, None] + added
        before.append(totals.argmin(axis=0))
        cells = totals.min(axis=0).clip(max=2**61)
    picked = [len(held) - 1]
    for choices in reversed(before):
        picked.append(choices[picked[-1]])
    return candidates[picked[::-1]].tolist()


def lengths_beyond(longest: int, limit: int | None) -> list[int]:
    """Lengths for examples that are longer than any in the sample, up to the parser's `limit`.

    They go 256, 320, 384, 448, 512, 640 and so on, so none passes a power of two, where many models end.
    """
    rounded = {quarters << power >> 2 for power in range(30) for quarters in (4, 5, 6, 7)}
    if limit and limit >= longest:
        rounded = {min(length, limit) for length in rounded}
    return sorted(length for length in rounded if length > longest)


def best_window(source: Source, reader: Reader) -> int:
    """As many steps as memory allows. More than an epoch's would bring an example's repeats together."""
    schedule = reader.counted("Bucket")
    affordable = max(_WINDOW_BYTES // (_record_bytes(source) * schedule.batch_size), _SHORTEST_WINDOW)
    return min(_LONGEST_WINDOW, affordable, ceil_div(schedule.num_examples, schedule.batch_size))


def _record_bytes(source: Source) -> int:
    """The mean size of a record. In a `Mix`, that of the source with the largest."""
    return max(ceil_div(each.extent.total_bytes, len(each)) for each in source._record_sets)
