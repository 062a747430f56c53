"""Reads all of a pipeline's files, reports all damage, and sums up what is there."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from official_inputs.errors import DataError, counted, graph_error_cause
from official_inputs.files.record_set import leading_sample
from official_inputs.inspection.bucket_padding import bucket_summary, bucket_text
from official_inputs.inspection.columns import tables_of
from official_inputs.inspection.duplicates import Digests
from official_inputs.inspection.inputs import CheckedFiles, Chunk, Damage, OnDamage, without_pointer
from official_inputs.inspection.parser_check import ParserCheck
from official_inputs.inspection.pipelines import PipelineSpec
from official_inputs.inspection.statistics import (
    BoxStatistics,
    Classes,
    ImageStatistics,
    MaskStatistics,
    Schema,
    Spread,
    image_keys,
)
from official_inputs.inspection.summary_text import summary_text
from official_inputs.sources.opening import IMAGES, Input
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

    params = recipe.params if recipe else {}
    contents, masks, parser_check = _Contents(params), MaskStatistics(params, inputs.class_names), None
    chunks = inputs.chunks()
    if recipe and (recipe.parser.each or recipe.parser.batch):
        sample, chunks = _with_sample(chunks)
        try:
            parser_check = ParserCheck(recipe, pipeline.mode, sample)
        except ValueError as error:  # It doesn't fit the records, and the summary shows what they hold.
            obstacle = _worded(error)
    failed = 0
    for chunk in chunks:
        faults = {index: ("mask", fault) for index, fault in masks.misfits(chunk.records)}
        for index, cause in (
            parser_check.failures(chunk.records, contents.sizes.count) if parser_check else ()
        ):
            faults[index], failed = ("parser", _worded(cause)), failed + 1
        for index, (kind, fault) in sorted(faults.items()):
            path, ordinal = chunk.location(index)
            where = path if ordinal is None else f"{path}, record {ordinal}"
            report(Damage(kind, path, ordinal, f"{where}: {fault}"))
        contents.add(chunk)

    others = Digests(contents.image_keys)
    for chunk in other_inputs.chunks():
        others.add(chunk)
    return {
        "files": len(inputs.paths),
        **contents.summary(),
        "masks": masks.summary(),
        "shared": contents.digests.shared_with(others) if against else None,
        "parser": {"failed": failed, "not_tried": obstacle} if parser_check or obstacle else None,
        "buckets": bucket_summary(pipeline) if parser_check and not obstacle else None,
    }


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


class _Contents:
    """Statistics of the sound records. `params` are the parser's options, which may name keys."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.image_keys = image_keys(params)
        self.sizes, self.digests = Spread(), Digests(self.image_keys)
        self._schema, self._classes = Schema(), Classes(params)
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
