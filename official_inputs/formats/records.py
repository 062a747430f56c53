"""Existing records, written anew for speed: resharded, decompressed, and with smaller images.

Usage: official-inputs convert records --input=FILES --output=PREFIX [--short_side=288]

It keeps every record and feature, and their order. Sizes, areas and masks follow the image.
With --tokenize or --ids, it instead writes one feature's text or token ids as `convert text` does.
"""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from official_inputs.files.examples import Example
from official_inputs.files.finding import find_files
from official_inputs.files.framing import begins_like_records, read_file
from official_inputs.files.listing import IMAGE_SUFFIX
from official_inputs.files.storage import is_remote
from official_inputs.files.workers import in_chunks
from official_inputs.formats import options as shared
from official_inputs.formats.batches import PLACE, RECORD, place_of, places
from official_inputs.formats.inputs import first_file
from official_inputs.formats.options import Names, described
from official_inputs.formats.plan import Plan
from official_inputs.problems import Refusal, Report, WrongOptions, option

ALSO_READS = ("jsonl", "text")  # As the files beside damaged records may look.
_BATCH_BYTES, _BATCH_RECORDS = 2**22, 2**13
_OTHER_DATA = re.compile(
    rf"({IMAGE_SUFFIX}|\.(parquet|arrow|feather|jsonl?|ndjson|[ct]sv|txt|xml|ya?ml|tar|tgz))(\.\w{{2,3}})?$",
    re.IGNORECASE,
)
_FILES_TRIED = 8  # A shard may be empty.
_TYPES = {"bytes_list": pa.large_binary(), "float_list": pa.float32(), "int64_list": pa.int64()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(
    shared.LabelOptions,
    shared.TokenOptions,
    shared.TextColumnOptions,
    shared.ShrinkOptions,
    shared.CommonOptions,
):
    label: Names | None = described(None, "With --tokenize: the feature of classes, or of fractions.")
    columns: Names = described((), "With --tokenize or --ids: further features to keep.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecordsPlan(Plan):
    """`kinds` has the kind of list for each feature of the first records, if they are read as columns."""

    kinds: Mapping[str, str]


def recognises(path: str) -> bool:
    try:
        if is_remote(path):  # Each look inside a file there may fetch 64 MiB.
            return not _OTHER_DATA.search(first_file(path) or "")
        return any(map(begins_like_records, find_files(path, allow_gaps=True)[:_FILES_TRIED]))
    except (ValueError, OSError):  # Reading it names the cause.
        return False


def plan(options: Options, report: Report) -> Plan:
    paths = find_files(options.path, options.split, to_copy=True)
    first = next(itertools.chain.from_iterable(map(_chunks, paths)), None)
    if first is None:
        raise Refusal(options.path, "its files hold no record", "Check the path.")
    kinds = {}
    if options.tokenize or options.ids:
        kinds = kinds_in(first)
        if not kinds:
            raise Refusal(options.path, "its records are not tf.train.Examples", "Check the path.")
    elif options.label is not None or options.columns:
        raise WrongOptions(
            f"{option('columns' if options.columns else 'label')} goes with {option('tokenize')}"
        )
    columns = sorted(kinds) or [RECORD]
    return RecordsPlan(options=options, parts=paths, files=paths, columns=columns, noun="record", kinds=kinds)


def kinds_in(records: Sequence[bytes]) -> dict[str, str]:
    """The kind of list of each feature, in those of the records that are `tf.train.Example`s."""
    kinds: dict[str, str] = {}
    for record in records:
        for key, feature in (_features(record) or {}).items():
            if key not in kinds and (kind := feature.WhichOneof("kind")):
                kinds[key] = kind
    return kinds


def _features(record: bytes) -> Any:
    try:
        return Example.FromString(record).features.feature
    except DecodeError:
        return None


def _chunks(path: str) -> Iterator[list[bytes]]:
    return in_chunks(_undamaged(path), _BATCH_RECORDS, _BATCH_BYTES)


def _undamaged(path: str) -> Iterator[bytes]:
    for record in read_file(path):
        if isinstance(record, Exception):
            raise record
        yield record


def read(plan: RecordsPlan, part: str, columns: Collection[str], report: Report) -> Iterator[pa.RecordBatch]:
    done = 0
    for records in _chunks(part):
        batch = pa.record_batch(
            {PLACE: places(f"{part}, record", np.arange(done, done := done + len(records)))}
        )
        if not plan.kinds:
            yield batch.append_column(RECORD, pa.array(records, pa.large_binary()))
            continue
        examples = list(map(_features, records))
        if wrong := [row for row, features in enumerate(examples) if features is None]:
            raise Refusal(place_of(batch, wrong[0]), "it is no tf.train.Example", "Write all records alike.")
        for name in columns:
            is_list = bool(plan.options.ids) and name not in plan.options.columns
            batch = batch.append_column(
                name, _column(batch, examples, name, plan.kinds[name], is_list=is_list)
            )
        yield batch


def _column(batch: pa.RecordBatch, examples: list[Any], name: str, kind: str, *, is_list: bool) -> pa.Array:
    """A feature's lists, or unless it `is_list`, its single values if no record has several."""
    values: list[Any] = []
    ends = [0]
    for row, features in enumerate(examples):
        feature = features[name]
        if stored := getattr(feature, kind).value:
            values += stored[:]
        elif feature.WhichOneof("kind") not in (kind, None):
            cause = f"its {name} is a {feature.WhichOneof('kind')}, and in the first records a {kind}"
            raise Refusal(place_of(batch, row), cause, "Write all records alike.")
        ends.append(len(values))
    flat, lengths = pa.array(values, _TYPES[kind]), np.diff(ends)
    if is_list or lengths.max() > 1:
        return pa.LargeListArray.from_arrays(ends, flat)
    return flat.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0))
