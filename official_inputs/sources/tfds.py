"""A TensorFlow Datasets split as an indexed source."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from official_inputs.errors import DataError, check_bool, check_choice
from official_inputs.files.access import absolute
from official_inputs.files.index import load_indexes
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.sources.indexed import IndexedSource


class Tfds(IndexedSource):
    """The examples that TensorFlow Datasets selects for `split`, in the order of its shards.

    A plain function as the parser, or None, gets TFDS's decoded features. Named parsers and `Parser`
    objects get the serialized records.

    Args:
        name: A name such as "mnist" or "wmt14_translate/de-en:1.0.0", or a `DatasetBuilder`.
        split: Any split expression, such as "train[10%:20%]" or "train+validation".
        data_dir: Where TFDS keeps its data. By default `$TFDS_DATA_DIR`, or `~/tensorflow_datasets`.
        skip_decoding: Features to leave encoded, as a list or a comma-separated string. A nested one is
            written "objects/mask".
        as_supervised: Gives `(input, label)` in place of the dict of features.
        download: Whether to download and prepare the dataset when it is missing.
    """

    def __init__(
        self,
        name: str | tfds.core.DatasetBuilder,
        split: Any,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        skip_decoding: str | Sequence[str] = (),
        as_supervised: bool = False,
        download: bool = True,
    ) -> None:
        check_bool("as_supervised", as_supervised)
        check_bool("download", download)
        builder = _prepared_builder(name, data_dir, download)
        decode = _decoder_for(builder.info, skip_decoding, as_supervised)
        super().__init__(RecordSet(_parts(builder, split)), f"Tfds {builder.info.full_name} {split}", decode)


def _prepared_builder(
    name: Any, data_dir: str | os.PathLike[str] | None, download: bool
) -> tfds.core.DatasetBuilder:
    if isinstance(name, tfds.core.DatasetBuilder):
        if data_dir is not None:
            raise ValueError(f"data_dir={data_dir!r} would be ignored: a builder has its own. Leave it out.")
        builder = name
    elif isinstance(name, str):
        try:
            builder = tfds.builder(name, data_dir=absolute(data_dir) if data_dir else None)
        except tfds.core.registered.DatasetNotFoundError:
            raise DataError(
                f"TensorFlow Datasets has no dataset {name!r}, and none is prepared under that name in "
                f"{data_dir or tfds.core.utils.file_utils.get_default_data_dir()}. "
                "Check the name and data_dir."
            ) from None
    else:
        raise ValueError(f"name={name!r} must be a dataset's name or a tfds.core.DatasetBuilder.")
    if not builder.is_prepared():
        if not download:
            raise DataError(
                f"{builder.info.full_name} is not prepared in {builder.data_dir}. Check data_dir, or pass "
                "download=True to prepare it."
            )
        builder.download_and_prepare(file_format=None if builder.info.file_format else "tfrecord")
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise DataError(
            f"{builder.data_dir} is stored as {builder.info.file_format.value}, and only TFRecord files "
            "can be read. Prepare it in another data_dir with download_and_prepare(file_format='tfrecord')."
        )
    return builder


def _parts(builder: tfds.core.DatasetBuilder, split: Any) -> list[Part]:
    splits = builder.info.splits
    try:
        instructions = splits[split].file_instructions
    except (ValueError, KeyError, AssertionError, TypeError) as error:
        raise ValueError(
            f"split={split!r} is not one of {builder.info.full_name}, which has "
            f"{', '.join(map(str, splits))}. Write it like 'train[:10%]' or 'train+test'. TFDS says: {error}"
        ) from None
    paths = sorted({absolute(each.filename) for each in instructions})
    files = dict(zip(paths, load_indexes(paths, None), strict=True))
    parts = []
    for each in instructions:
        file = files[absolute(each.filename)]
        if file.num_records != each.examples_in_shard:
            raise DataError(
                f"{file.path} has {file.num_records:,} records, but dataset_info.json says "
                f"{each.examples_in_shard:,}. Delete {builder.data_dir} and prepare the dataset again."
            )
        parts.append(Part(file, range(each.skip, each.skip + each.take)))
    return parts


def _decoder_for(
    info: tfds.core.DatasetInfo, skip_decoding: str | Sequence[str], as_supervised: bool
) -> Callable[[tf.Tensor], Any]:
    if as_supervised and not info.supervised_keys:
        raise ValueError(
            f"as_supervised=True, but {info.full_name} names no input and label. Pick them in a parser "
            f"function, from: {', '.join(info.features.keys())}."
        )
    decoders: dict[str, Any] = {}
    names = skip_decoding.split(",") if isinstance(skip_decoding, str) else skip_decoding
    for name in filter(None, map(str.strip, names)):
        _skip(name, info.features, decoders)

    def decode(record: tf.Tensor) -> Any:
        features = info.features.deserialize_example(record, decoders=decoders or None)
        return (
            tf.nest.map_structure(features.__getitem__, info.supervised_keys) if as_supervised else features
        )

    return tf.autograph.experimental.do_not_convert(decode)


def _skip(name: str, features: Any, decoders: dict[str, Any]) -> None:
    """Adds `name` to TFDS's nested dict of decoders. A feature's own name may hold a slash."""
    keys = list(features.keys()) if hasattr(features, "keys") else []
    outer, _, inner = name.partition("/")
    if name not in keys and outer in keys and inner:
        _skip(inner, features[outer], decoders.setdefault(outer, {}))
        return
    check_choice("skip_decoding", name, keys)
    decoders[name] = tfds.decode.SkipDecoding()
