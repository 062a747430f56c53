"""A TensorFlow Datasets split as an indexed source."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from official_inputs.errors import DataError, as_int, check_bool, check_choice
from official_inputs.files.finding import SHARD_NAME, find_files, refuse_unknown_scheme
from official_inputs.files.index import FileIndex
from official_inputs.files.index_folder import load_indexes
from official_inputs.files.local_copies import Folder, copy_path, local_copies
from official_inputs.files.record_set import Part, RecordSet
from official_inputs.files.storage import absolute, needs_copy
from official_inputs.info.data_info import DataInfo
from official_inputs.sources.indexed import IndexedSource


class Tfds(IndexedSource):
    """The examples that TensorFlow Datasets selects for `split`, in the order of its shards.

    A plain function as the parser, or None, gets TFDS's decoded features. Named parsers and `Parser`
    objects get the serialized records. The dataset has to be stored as TFRecord, which is TFDS's default.

    Args:
        name: A name such as "mnist" or "wmt14_translate/de-en:1.0.0", or a `DatasetBuilder`.
        split: One split expression, such as "train[10%:20%]" or "train+validation".
        data_dir: Where TFDS keeps its data. By default `$TFDS_DATA_DIR`, or `~/tensorflow_datasets`.
        skip_decoding: Features to leave encoded, as a list or a comma-separated string. A nested one is
            written "objects/mask".
        as_supervised: Gives `(input, label)` in place of the dict of features.
        download: Whether to download and prepare a dataset that is missing. Any other needs no network.
        index: As for `TFRecords`.
        block_bytes: As for `TFRecords`. Two copies of a dataset have one order if they have one block size.
        local_copy: As for `TFRecords`. Only the shards that `split` needs are copied. With it, `data_dir` may
            be on `s3://`.

    Raises:
        DataError: There is no such dataset, it is not prepared, or its files differ from its description.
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
        index: str | os.PathLike[str] | None = None,
        block_bytes: int | None = None,
        local_copy: str | os.PathLike[str] | None = None,
    ) -> None:
        check_bool("as_supervised", as_supervised)
        check_bool("download", download)
        if block_bytes is not None:
            block_bytes = as_int("block_bytes", block_bytes, minimum=1)
        if isinstance(split, list | tuple | set | dict):
            raise ValueError(
                f"split={split!r} must be one expression. Join them, as in 'train+test', or make two sources."
            )
        builder, original_of = _builder_and_originals(name, data_dir, download, local_copy)
        decode = _decoder_for(builder.info, skip_decoding, as_supervised)
        instructions = _instructions(builder, split)
        paths = sorted({absolute(each.filename) for each in instructions})
        if local_copy is not None:
            originals = list(map(original_of, paths))
            self._originals = dict(zip(local_copies(originals, local_copy), originals, strict=True))
        files = dict(zip(paths, load_indexes(list(self._originals) or paths, index), strict=True))
        parts = [_part(files[absolute(each.filename)], each) for each in instructions]
        super().__init__(RecordSet(parts, block_bytes), f"Tfds {builder.info.full_name} {split}", decode)
        self._info = _info_of(builder.info.features)

    @property
    def info(self) -> DataInfo:
        """The names of `label` or of `objects/label`, and as `vocabularies` those of any other label."""
        return self._info


def _info_of(features: Any) -> DataInfo:
    lists = dict(_class_lists(features, ""))
    # The detection parsers add 1 to TFDS's labels, since 0 is the background.
    if "objects/label" in lists:
        names = enumerate(lists["objects/label"], 1)
    else:
        names = enumerate(lists.get("label", ()))
    columns = [{"name": key, "kind": "class", "values": values} for key, values in lists.items()]
    return DataInfo(names=dict(names), columns=columns)


def _class_lists(feature: Any, key: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, tfds.features.Sequence):
        yield from _class_lists(feature.feature, key)
    elif isinstance(feature, tfds.features.FeaturesDict):
        for name, inner in feature.items():
            yield from _class_lists(inner, f"{key}/{name}" if key else name)
    elif isinstance(feature, tfds.features.ClassLabel) and feature.num_classes:
        yield key, feature.names


def _builder_and_originals(
    name: Any, data_dir: Folder | None, download: bool, local_copy: Folder | None
) -> tuple[tfds.core.DatasetBuilder, Callable[[str], str]]:
    """The builder, and a function from its path of a shard to where that shard lies."""
    if not isinstance(name, str) or not data_dir or not needs_copy(absolute(data_dir)):
        return _prepared_builder(name, data_dir, download), str
    remote = absolute(data_dir).rstrip("/")
    if local_copy is None:
        refuse_unknown_scheme(remote)
    assert local_copy is not None
    # TFDS lacks the scheme too, so it gets a copy of the dataset's descriptions.
    paths = find_files(f"{remote}/{re.split('[/:]', name)[0]}/**", allow_gaps=True, to_copy=True)
    local_copies([path for path in paths if not SHARD_NAME.fullmatch(path)], local_copy)
    local = copy_path(remote, local_copy)
    return _prepared_builder(name, local, download=False), lambda path: remote + path.removeprefix(local)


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


def _instructions(builder: tfds.core.DatasetBuilder, split: Any) -> list[Any]:
    splits = builder.info.splits
    try:
        return splits[split].file_instructions
    except (ValueError, KeyError, AssertionError, TypeError) as error:
        raise ValueError(
            f"split={split!r} is not one of {builder.info.full_name}, which has "
            f"{', '.join(map(str, splits))}. Write it like 'train[:10%]' or 'train+test'. TFDS says: {error}"
        ) from None


def _part(file: FileIndex, instruction: Any) -> Part:
    if file.num_records != instruction.examples_in_shard:
        raise DataError(
            f"{file.path} has {file.num_records:,} records, but dataset_info.json says "
            f"{instruction.examples_in_shard:,}. Delete its folder, and prepare the dataset again."
        )
    return Part(file, range(instruction.skip, instruction.skip + instruction.take))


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
        if as_supervised:
            return tf.nest.map_structure(features.__getitem__, info.supervised_keys)
        return features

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
