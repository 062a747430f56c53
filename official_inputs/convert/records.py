"""Existing records written anew: resharded, decompressed, and with smaller images."""

import dataclasses
import re
from collections.abc import Iterator

import tensorflow as tf

from official_inputs.convert import shrunk_examples
from official_inputs.convert.detection import LABEL_MAP_SUFFIX
from official_inputs.convert.shards import Output
from official_inputs.convert.shrinking import Shrinking
from official_inputs.errors import DataError, StorageError
from official_inputs.files.record_set import Records
from official_inputs.files.retrying import patiently
from official_inputs.files.storage import absolute
from official_inputs.files.workers import in_parallel
from official_inputs.info.class_lists import CLASSES_SUFFIX
from official_inputs.parsers.sample import SampleKeys
from official_inputs.parsers.vision.classification import IMAGE_KEYS
from official_inputs.progress import progress_bar
from official_inputs.tokens.text_records import TOKENIZER_SUFFIXES

_SHARD_ENDING = re.compile(r"-\d{5}-of-\d{5}\.tfrecord$")


@dataclasses.dataclass
class Rewritten:
    """What `rewrite_records` did.

    `unchanged` has one line for each record whose image should have changed and could not.
    """

    paths: list[str] = dataclasses.field(default_factory=list)
    images: int = 0
    has_boxes: bool = False
    unchanged: list[str] = dataclasses.field(default_factory=list)


def shards_among(paths: list[str], prefix: str) -> list[str]:
    """Those of `paths` that are named like a converter's shards, `PREFIX-00000-of-0000N.tfrecord`."""
    shards = filter(_SHARD_ENDING.search, paths)
    return [path for path in shards if _SHARD_ENDING.sub("", path) == absolute(prefix)]


def companions_of(paths: list[str]) -> dict[str, bytes]:
    """The class list, label map or tokenizer that a converter wrote beside these shards, by its suffix."""
    prefix, *others = {_SHARD_ENDING.sub("", path) for path in paths}
    found = {}
    for suffix in (CLASSES_SUFFIX, LABEL_MAP_SUFFIX, *TOKENIZER_SUFFIXES):
        if not others and tf.io.gfile.exists(prefix + suffix):
            with tf.io.gfile.GFile(prefix + suffix, "rb") as file:
                found[suffix] = file.read()
    return found


def rewrite_records(
    source: Records,
    output: Output,
    companions: dict[str, bytes],
    shrinking: Shrinking,
    num_shards: int | None,
) -> Rewritten:
    """Writes every record of `source` to `output` in the same order, with its image shrunk if asked."""
    if not len(source):
        raise DataError("The files of --input hold no record. Check the path.")
    rewritten = Rewritten()
    records = _shrunk(source, shrinking, rewritten) if shrinking else source
    shown = progress_bar("Converting", iterable=records, total=len(source), unit="record", delay=1)
    rewritten.paths = output.write(shown, companions, num_shards=num_shards, count=len(source))
    return rewritten


def _shrunk(source: Records, shrinking: Shrinking, rewritten: Rewritten) -> Iterator[bytes]:
    keys = _keys_of_images(source)
    rewritten.has_boxes = any("bbox" in key for key in keys)

    def attempt(record: bytes) -> tuple[bytes, bytes | ValueError]:
        try:
            return record, patiently(
                "A record", lambda: shrunk_examples.shrunk(record, shrinking), was_there=True
            )
        except StorageError:
            raise
        except ValueError as error:
            return record, error

    for number, (record, result) in enumerate(in_parallel(attempt, source)):
        if isinstance(result, ValueError):
            rewritten.unchanged.append(f"{source.name_of(number)}: {result}")
            yield record
        else:
            rewritten.images += result is not record
            yield result
    if len(rewritten.unchanged) == len(source):
        raise DataError(f"No image could be written anew. The first: {rewritten.unchanged[0]}")


def _keys_of_images(source: Records) -> list[str]:
    advice = "Leave out --short_side and --quality to copy the records as they are."
    try:
        keys = sorted(SampleKeys(source.sample).kinds)
    except ValueError:
        raise DataError(f"The records are not tf.train.Examples. {advice}") from None
    if not set(keys) & set(IMAGE_KEYS):
        usual = " or ".join(map(repr, IMAGE_KEYS))
        raise DataError(f"The records have no image in {usual}. They have: {', '.join(keys)}. {advice}")
    return keys
