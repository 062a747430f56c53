"""Several sources in fixed proportions."""

import copy
import dataclasses
import functools
import itertools
import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from official_inputs.files.finding import Files
from official_inputs.info.data_info import DataInfo, difference, merged, with_classes
from official_inputs.order.mixing import source_seeds
from official_inputs.order.steps import Run
from official_inputs.reading.mixed import MixedReader
from official_inputs.reading.reader import Reader
from official_inputs.sources import Source
from official_inputs.sources.balanced import Balanced
from official_inputs.sources.indexed import IndexedSource
from official_inputs.sources.tfrecords import TFRecords

# For the parser, in all and of each source. It looks at each, which in a large mixture would delay the start.
_SAMPLED_RECORDS, _FEWEST_SAMPLED = 1600, 16


class Mix(Source):
    """Indexed sources in fixed proportions, for endless training.

    The weights hold over every step, not only on average. With two sources, any range of positions is within
    one example of the weights; with up to 4 sources within two, and with up to 8 within three.

    A mixture has no epochs of the whole, and so no `steps_per_epoch`. Each source gives every example once in
    each of its own epochs, on any topology and after a resume. `num_examples` is the sum over the sources
    that are read, and `record_id` runs on from one source to the next.

    Each source holds the records that it is shuffling, which take up to 128 MiB. So a mixture suits hundreds
    of small sources, or tens of large ones. For classes use `source.balanced`, which can also be a source of
    a mixture.

    A label has one meaning in the whole mixture. `Images` and `Converted` sources that number their classes
    differently are mapped by name, unless you gave them their classes, and `info.class_names` has the result.
    Any other difference between the sources' `info` is an error.

    Args:
        sources: Pairs of a source, or anything that `TFRecords` takes, and its weight. Only the weights'
            ratios matter. A source of weight 0 isn't read.
    """

    _is_mixed = True

    def __init__(self, sources: Iterable[tuple[IndexedSource | Balanced | Files, float]]) -> None:
        pairs = list(sources) if isinstance(sources, Iterable) else []
        if not pairs or not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError(
                f"Mix takes a list of pairs, such as [(first, 3), (second, 1)], not {sources!r}."
            )
        for source, weight in pairs:
            if not isinstance(weight, numbers.Real) or not 0 <= weight < math.inf:
                raise ValueError(f"The weight of {source!r} is {weight!r}, but must be a number, 0 or more.")
            if not isinstance(source, IndexedSource | Balanced | os.PathLike | Iterable):
                raise ValueError(
                    f"Mix takes indexed sources, such as TFRecords or Tfds, and {source!r} is none."
                )
        if not any(weight for _, weight in pairs):
            raise ValueError("All weights of the Mix are 0. Give at least one source a weight above 0.")
        self.sources, self._info = _with_common_ids(
            [each if isinstance(each, IndexedSource | Balanced) else TFRecords(each) for each, _ in pairs]
        )
        self.weights = tuple(float(weight) for _, weight in pairs)
        self._record_sets = [records for each in self.sources for records in each._record_sets]
        self._originals = {copy: path for each in self.sources for copy, path in each._originals.items()}
        self._is_split_by_content = any(each._is_split_by_content for each in self.sources)
        # Record numbers run on from one source to the next.
        self._first_numbers = list(itertools.accumulate(map(len, self.sources[:-1]), initial=0))
        if any(each._decoder for each in self.sources):
            self._decoder = self._decode

    @property
    def info(self) -> DataInfo:
        """What its sources have in common, with the classes of all."""
        return self._info

    def _sample(self) -> list[bytes]:
        count = max(_SAMPLED_RECORDS // len(self.sources), _FEWEST_SAMPLED)
        return [record for source in self.sources for record in source._sample()[:count]]

    def _like(self, info: DataInfo) -> "Mix":
        sources = [each._like(info) if difference(info, each.info) else each for each in self.sources]
        return Mix(zip(sources, self.weights, strict=True))

    def _open(self, run: Run) -> Reader:
        if not run.training or run.epochs or run.limit:
            raise ValueError(
                "A Mix has no epochs of the whole, so it is for endless training: use Mode.TRAIN, and leave "
                "epochs and num_examples unset. Evaluate each source by itself."
            )
        read = [source for source, weight in self._weighted() if weight]
        seeds = source_seeds(run.seed, len(read))
        readers = [
            each._open(dataclasses.replace(run, seed=seed)) for each, seed in zip(read, seeds, strict=True)
        ]
        return MixedReader(run, readers, self.weights, self._record_sets)  # type: ignore[arg-type]

    def _with_sources(self, sources: Sequence[Any], weights: Sequence[float]) -> "Mix":
        """A copy that reads the same records through other `sources`."""
        other = copy.copy(self)
        other.sources, other.weights, other._unpacked = tuple(sources), tuple(weights), self
        return other

    def _weighted(self) -> list[tuple[Source, float]]:
        return list(zip(self.sources, self.weights, strict=True))

    @tf.autograph.experimental.do_not_convert
    def _decode(self, record: tf.Tensor, record_id: tf.Tensor) -> Any:
        branches = [functools.partial(each._decoder or tf.identity, record) for each in self.sources]
        firsts = tf.constant(self._first_numbers, tf.int64)
        try:
            return tf.switch_case(tf.searchsorted(firsts, record_id[None], side="right")[0] - 1, branches)
        except (AssertionError, TypeError, ValueError) as error:
            raise ValueError(
                "The sources of this Mix decode to different structures or types, so no one function can "
                "take them all. Use as_supervised=True on each, or an oi.Parser for serialized records."
            ) from error

    def __repr__(self) -> str:
        return f"Mix({list(zip(self.sources, self.weights, strict=True))})"


def _with_common_ids(
    sources: list[IndexedSource | Balanced],
) -> tuple[tuple[IndexedSource | Balanced, ...], DataInfo]:
    """The sources with one meaning for each id, and their info. Those whose ids are fixed set the others'."""
    seen: list[tuple[str, DataInfo]] = [(repr(each), each.info) for each in sources if not each._reopen]
    info = merged(seen)
    for number, source in enumerate(sources):
        if not source._reopen:
            continue
        if difference(info, source.info):
            known, taken = info.class_names, set(info.class_names.values())
            new = [name for name in source.info.class_names.values() if name not in taken]
            names = known | dict(enumerate(new, max(known, default=-1) + 1))
            source = sources[number] = source._like(with_classes(info, names) if new else info)
        seen.append((repr(source), source.info))
        info = merged(seen)
    return tuple(sources), info
