"""Reads all of a pipeline's files, reports all damage, and sums up what is there."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, cast

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, counted, graph_error_cause
from official_inputs.files.record_set import leading_sample
from official_inputs.files.spreading import has_cluster, spread
from official_inputs.inspection.bucket_padding import bucket_summary, bucket_text
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.duplicates import Digests
from official_inputs.inspection.inputs import (
    CheckedFiles,
    Chunk,
    Damage,
    OnDamage,
    read_chunks,
    without_pointer,
)
from official_inputs.inspection.parser_check import ParserCheck
from official_inputs.inspection.pipelines import PipelineSpec
from official_inputs.inspection.statistics import (
    BoxStatistics,
    Classes,
    ImageStatistics,
    MaskStatistics,
    SchemaStatistics,
    Spread,
    image_keys,
)
from official_inputs.inspection.summary_text import summary_text
from official_inputs.problems import WrongOptions
from official_inputs.progress import progress_bar
from official_inputs.sources.opening import IMAGES, Input
from official_inputs.sums import Rules, Summed, add_totals, summed, totals_of
from official_inputs.terminal import printable


def check(pipeline: PipelineSpec, against: Sequence[str], report: OnDamage) -> dict[str, Any]:
    """Gives `report` each damage as it is found, and returns the summary that `check --json` prints."""
    recipe, obstacle = None, None
    try:
        recipe = pipeline.recipe
    except (DataError, tf.errors.OpError) as error:  # An experiment reads its files to make its parser.
        obstacle = _worded(error)
    named = pipeline.inputs()
    inputs = CheckedFiles(named, report)
    other_inputs = CheckedFiles([_other_split(named[0], path) for path in against], report)
    if both := sorted(set(inputs.paths) & set(other_inputs.paths)):
        raise ValueError(
            f"--against names {both[0]}, which is one of the files to check. Narrow the patterns."
        )

    if has_cluster() and (other := next((each for each in named if not each.is_records), None)):
        raise WrongOptions(
            f"--cluster checks records, and {other.path} has none",
            "`convert --cluster` lists what it leaves out.",
        )

    params = recipe.params if recipe else {}
    checker = _Checker(params, inputs.class_names, report)
    chunks = inputs.chunks()
    sample = cast(Sequence[bytes], ())
    if recipe and (recipe.parser.each or recipe.parser.batch):
        # With a cluster, damage among these first records is named by the task that reads them again.
        sample, chunks = _with_sample(read_chunks(inputs.paths, lambda _: None) if has_cluster() else chunks)
        try:
            checker.parser = ParserCheck(recipe, pipeline.mode, sample)
        except ValueError as error:  # It doesn't fit the records, and the summary shows what they hold.
            obstacle = _worded(error)
    if has_cluster():
        checker.add_files(inputs.paths, (recipe, pipeline.mode, list(sample)))
    else:
        checker.add(chunks)

    contents, others = checker.contents, Digests(checker.contents.image_keys)
    if has_cluster() and all(_other_split(named[0], path).is_records for path in against):
        for damage, own in spread(functools.partial(_hashed, contents.image_keys), other_inputs.paths):
            others.extended(own)
            for each in damage:
                report(each)
    else:
        for chunk in other_inputs.chunks():
            others.add(chunk)
    return {
        "files": len(inputs.paths),
        **contents.summary(),
        "masks": checker.masks.summary(),
        "shared": contents.digests.shared_with(others) if against else None,
        "parser": {"failed": checker.failed, "not_tried": obstacle} if checker.parser or obstacle else None,
        "buckets": bucket_summary(pipeline) if checker.parser and not obstacle else None,
    }


class _Checker:
    """Tries the parser and the masks on sound records, and keeps their statistics."""

    def __init__(
        self, params: Mapping[str, Any], class_names: Callable[[], list[str]], report: OnDamage
    ) -> None:
        self._params, self._class_names, self._report = params, class_names, report
        self.contents, self.masks, self.failed = _Contents(params), MaskStatistics(params, class_names), 0
        self.parser: ParserCheck | None = None

    def add(self, chunks: Iterable[Chunk]) -> None:
        for chunk in chunks:
            faults = {index: ("mask", fault) for index, fault in self.masks.misfits(chunk.records)}
            if self.parser:
                for index, cause in self.parser.failures(chunk.records, self.contents.sizes.count):
                    faults[index] = "parser", _worded(cause)
                    self.failed += 1
            for index, (kind, fault) in sorted(faults.items()):
                path, ordinal = chunk.location(index)
                where = path if ordinal is None else f"{path}, record {ordinal}"
                self._report(Damage(kind, path, ordinal, f"{where}: {fault}"))
            self.contents.add(chunk)

    def add_files(self, paths: Sequence[str], parsing: tuple[Any, ...]) -> None:
        """Has a task check each. `parsing` has the arguments of a `ParserCheck`."""
        if self.parser and parsing[-1]:  # All tasks have to take the same shapes for the usual ones.
            list(self.parser.failures(parsing[-1], 0))
        shapes = self.parser.usual_shapes if self.parser else None
        task = functools.partial(
            _checked, self._params, self._class_names(), parsing if self.parser else (), shapes
        )
        for damage, contents, masks, failed in progress_bar(
            "Checking", iterable=spread(task, paths), total=len(paths), unit="file"
        ):
            for each in damage:
                self._report(each)
            summed(self.contents, contents)
            add_totals(self.masks, self.masks.sums, masks)
            self.failed += failed


def _checked(
    params: Mapping[str, Any],
    class_names: list[str],
    parsing: tuple[Any, ...],
    shapes: bytes | None,
    path: str,
) -> tuple[list[Damage], "_Contents", dict[str, Any], int]:
    damage: list[Damage] = []
    checker = _Checker(params, lambda: class_names, damage.append)
    if parsing:
        checker.parser = ParserCheck(*parsing)
        checker.parser.usual_shapes = shapes
    checker.add(read_chunks([path], damage.append))
    return damage, checker.contents, totals_of(checker.masks, checker.masks.sums), checker.failed


def _hashed(keys: Sequence[str], path: str) -> tuple[list[Damage], Digests]:
    damage, digests = list[Damage](), Digests(keys)
    for chunk in read_chunks([path], damage.append):
        digests.add(chunk)
    return damage, digests


def has_failed(summary: Mapping[str, Any], found: int) -> bool:
    return bool(found or (summary["parser"] and summary["parser"]["not_tried"]))


def report_text(summary: Mapping[str, Any], found: int) -> str:
    """What follows the list of the problems that were `found`."""
    buckets = ["\n".join(bucket_text(summary["buckets"]))] if summary["buckets"] else []
    obstacle = summary["parser"] and summary["parser"]["not_tried"]
    text = "\n\n".join([summary_text(summary), *buckets, _verdict(found, bool(summary["parser"]), obstacle)])
    return f"\n{text}" if found else text


def _verdict(found: int, has_parser: bool, obstacle: str | None) -> str:
    damage = f"Found {counted(found, 'problem')}, listed at the top." if found else "Found no damage."
    if obstacle:
        return f"{damage}\nThe parser could not be tried: {printable(obstacle)}"
    if not has_parser:
        return f"{damage} With --parser, each record is decoded too."
    return damage if found else f"{damage} The parser takes every record."


def _other_split(first: Input, path: str) -> Input:
    """Images are compared by their bytes alone. Other rows are equal only if they have the same ids."""
    other = Input(path, classifies=first.classifies, is_multilabel=first.is_multilabel)
    if other.format == IMAGES:
        shared = () if os.path.isdir(other.path) else ("labels", "path_column", "label_column")
        return dataclasses.replace(other, options={name: first.options.get(name) for name in shared})
    return other if other.is_records else dataclasses.replace(other, options={"like": first.fields()})


def _worded(error: Exception) -> str:
    message = graph_error_cause(error.message) if isinstance(error, tf.errors.OpError) else str(error)
    return without_pointer(message).replace("\n", " ")


def _with_sample(chunks: Iterator[Chunk]) -> tuple[Sequence[bytes], Iterator[Chunk]]:
    """A sample of the first records, and an iterator that still gives all chunks.

    `itertools.tee` would hold dozens of chunks at a time.
    """
    taken = []

    def records() -> Iterator[bytes]:
        for chunk in chunks:
            taken.append(chunk)
            yield from chunk.records

    return leading_sample(records()), itertools.chain(taken, chunks)


class _Contents(Summed):
    """Statistics of the sound records. `params` are the parser's options, which may name keys."""

    sums: ClassVar[Rules] = {
        "digests": Digests.extended,
        **dict.fromkeys(["sizes", "_schema", "_classes", "_images", "_boxes"], summed),
    }

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.image_keys = image_keys(params)
        self.sizes, self.digests = Spread(), Digests(self.image_keys)
        self._schema, self._classes = SchemaStatistics(), Classes(params)
        self._images, self._boxes = ImageStatistics(self.image_keys), BoxStatistics()

    def add(self, chunk: Chunk) -> None:
        self.sizes.add(np.fromiter(map(len, chunk.records), np.int64))
        self.digests.add(chunk)
        for table in tables_of(chunk.records):
            for part in (self._schema, self._classes, self._images, self._boxes):
                part.add(table)

    def summary(self) -> dict[str, Any]:
        return {
            "records": self.sizes.count,
            "bytes": int(self.sizes.total),
            "record_bytes": self.sizes.summary(),
            "examples": self._schema.examples,
            "features": self._schema.summary(),
            "feature_lists": sorted(self._schema.feature_lists),
            "sequences": self._schema.sequences(),
            "classes": self._classes.summary(),
            "images": self._images.summary(),
            "boxes": self._boxes.summary(self.sizes.count),
            "duplicates": self.digests.duplicates(),
        }
