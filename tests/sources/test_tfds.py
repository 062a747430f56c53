import os
import pathlib
import socket

import fsspec
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import official_inputs as oi
from tests.promises import Run, check_promises
from tests.support import batches, joined, picture, steps

IN_SHARD_ORDER = tfds.ReadConfig(interleave_cycle_length=1)


def examples(numbers):
    return [(n, {"image": np.asarray(picture(n, 8, 8)), "label": n % 3, "about": {"id": n}}) for n in numbers]


FEATURES = {"image": tfds.features.Image(shape=(8, 8, 3)), "label": tfds.features.ClassLabel(num_classes=3)}
FEATURES["about"] = {"id": tfds.features.Scalar(np.int64)}


class ToyPictures(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        return self.dataset_info_from_configs(
            features=tfds.features.FeaturesDict(FEATURES), supervised_keys=("image", "label")
        )

    def _split_generators(self, dl_manager):
        return {"train": examples(range(53)), "validation": examples(range(100, 112))}

    def _generate_examples(self):
        raise NotImplementedError


@pytest.fixture(autouse=True)
def _no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"It contacted {address}."))


@pytest.fixture(scope="module")
def builders(tmp_path_factory):
    made = {shards: ToyPictures(data_dir=tmp_path_factory.mktemp("tfds")) for shards in (1, 5)}
    for shards, builder in made.items():
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=shards))
        assert builder.info.splits["train"].num_shards == shards
    return made


@pytest.mark.parametrize(
    ("shards", "split", "hosts"), [(1, "train", 3), (5, "train[10%:75%]", 1), (5, "validation+train[:30]", 2)]
)
def test_the_examples_are_those_of_as_dataset(builders, shards, split, hosts):
    builder = builders[shards]
    (expected,) = batches(builder.as_dataset(split, read_config=IN_SHARD_ORDER).batch(100))
    fn = oi.InputFn(oi.Tfds("toy_pictures", split, data_dir=builder.data_dir_root), None, "eval", 12)
    given = joined([joined(step) for step in steps(fn, hosts)])
    tf.nest.map_structure(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), given, expected)


@pytest.mark.parametrize(
    "split", ["train[-7:]", "all", tfds.Split.TRAIN, tfds.even_splits("train", 3)[1], "train[1shard]"]
)
def test_other_split_expressions(builders, split):
    builder = builders[5]
    expected = [int(each["about"]["id"]) for each in builder.as_dataset(split, read_config=IN_SHARD_ORDER)]
    decode = builder.info.features.deserialize_example_np
    assert [decode(record)["about"]["id"] for record in oi.Tfds(builder, split)] == expected


def test_info_has_the_names_of_labels_and_of_objects(tmp_path):
    label = tfds.features.ClassLabel(names=["ant", "bee"])
    features = tfds.features.FeaturesDict(
        {"kind": label, "objects": tfds.features.Sequence({"label": label})}
    )
    data = {"train": tf.data.Dataset.from_tensors({"kind": 0, "objects": {"label": [1]}})}
    builder = tfds.dataset_builders.store_as_tfds_dataset("named", "1.0.0", features, data, data_dir=tmp_path)
    info = oi.Tfds(builder, "train").select([0]).info
    assert (info.class_names, info.vocabularies["kind"]) == ({1: "ant", 2: "bee"}, ["ant", "bee"])


def test_promises(builders):
    builder = builders[5]
    records = batches(tf.data.TFRecordDataset(list(map(str, builder.info.splits["train"].filepaths))))
    check_promises(oi.Tfds(builder, "train[7:]"), records[7:], Run(3, 1, 4, 0.4, "eval"))


def test_what_each_kind_of_parser_gets(builders):
    source = oi.Tfds(builders[1], "train", as_supervised=True).holdout(5)[1]

    def first(parser, source=source, **arguments):
        return batches(oi.InputFn(source, parser, "eval", 5, **arguments)())[0]

    images, labels = first(None)
    assert first(lambda image, label: label + 1).tolist() == (labels + 1).tolist()
    assert first(oi.Parser()).tolist() == list(source)
    parsed = first("classification", params={"output_size": 8, "aug_crop": False, "dtype": "uint8"})
    np.testing.assert_array_equal(parsed[0], images)
    assert first("classification")[1].tolist() == labels.tolist()
    for skipped in (["image", "about/id"], "image, label"):
        assert first(None, oi.Tfds(builders[1], "train", skip_decoding=skipped))["image"][0].startswith(
            b"\x89PNG"
        )


def test_a_mixture_of_tfds_sources_is_decoded(builders, ten_records):
    train, validation = (oi.Tfds(builders[1], split) for split in ("train", "validation"))
    fn = oi.InputFn(
        oi.Mix([(train, 1), (validation, 1)]), lambda features: features["about"]["id"], "train", 4
    )
    assert (batches(fn(), 1)[0] >= 100).tolist() == [False, True, False, True]
    with pytest.raises(ValueError, match="decode to different structures"):
        fn.replace(source=oi.Mix([(train, 1), (ten_records, 1)]))()


def test_a_missing_dataset_is_prepared_unless_download_is_off(tmp_path):
    with pytest.raises(oi.DataError, match="not prepared in .*download=True"):
        oi.Tfds("toy_pictures", "train", data_dir=tmp_path, download=False)
    assert len(oi.Tfds("toy_pictures", "train", data_dir=tmp_path)) == 53


def test_copies_elsewhere_have_one_order(builders, bucket, remote, tmp_path):
    folder = pathlib.Path(builders[5].data_dir_root)
    fsspec.filesystem("memory").put(str(folder), f"/{tmp_path.name}", recursive=True)
    in_bucket = bucket.put_folder(folder, f"{remote}/tfds")

    def order(data_dir, **options):
        source = oi.Tfds("toy_pictures", "train[:50%]", data_dir=data_dir, **options)
        return oi.InputFn(source, None, "train", 4).fingerprint, list(source)

    local = order(folder, index=tmp_path / "index")
    assert len(os.listdir(tmp_path / "index")) == 3
    assert order(in_bucket) == order(folder, block_bytes=2**20) != local
    for data_dir in (in_bucket, f"memory://{tmp_path.name}"):
        assert order(data_dir, local_copy=tmp_path / "copy") == local
    assert len(list(tmp_path.glob("copy/**/toy*.tfrecord-*"))) == 2 * 3


def test_a_dataset_with_no_code_opens_by_name(tmp_path):
    rows = {"train": tf.data.Dataset.from_tensor_slices({"n": np.arange(5)})}
    features = tfds.features.FeaturesDict({"n": np.int64})
    tfds.dataset_builders.store_as_tfds_dataset("stored", "1.0.0", features, rows, data_dir=tmp_path)
    assert len(oi.Tfds("stored", "train", data_dir=tmp_path, download=False)) == 5
    with pytest.raises(ValueError, match="names no input and label"):
        oi.Tfds("stored", "train", data_dir=tmp_path, as_supervised=True)


def test_another_file_format_is_refused(tmp_path):
    ToyPictures(data_dir=tmp_path).download_and_prepare(file_format="array_record")
    with pytest.raises(oi.DataError, match="stored as array_record.*file_format='tfrecord'"):
        oi.Tfds("toy_pictures", "train", data_dir=tmp_path)


def test_a_shard_that_differs_from_the_metadata_is_named(tmp_path):
    builder = ToyPictures(data_dir=tmp_path)
    builder.download_and_prepare()
    os.truncate(builder.info.splits["train"].filepaths[0], 0)
    with pytest.raises(oi.DataError, match="has 0 records, but dataset_info.json says 53"):
        oi.Tfds(builder, "train")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "toy_picture"}, "no dataset 'toy_picture'"),
        ({"split": "test"}, "split='test' is not one of .*train, validation"),
        ({"split": ["train", "validation"]}, "must be one expression.*'train[+]test'"),
        ({"block_bytes": 0}, "block_bytes=0 must be"),
        ({"data_dir": "s3://bucket/tfds"}, "Pass local_copy="),
        ({"split": "train[10%:20"}, "Write it like"),
        ({"skip_decoding": "imag"}, "Did you mean 'image'"),
    ],
)
def test_mistakes(builders, arguments, message):
    with pytest.raises(ValueError, match=message):
        oi.Tfds(
            **{"name": "toy_pictures", "split": "train", "data_dir": builders[1].data_dir_root} | arguments
        )
