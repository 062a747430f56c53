import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from official.common.dataset_fn import pick_dataset_fn
from official.core import config_definitions, input_reader
from official.vision.configs import image_classification
from official.vision.dataloaders.input_reader import create_combine_fn

import official_inputs as oi
from tests.support import batches, joined, steps, to_number, write_numbered, write_records

pytestmark = pytest.mark.filterwarnings("ignore:No oi.garden.Trainer")

FUNCTIONS = {
    "decoder_fn": lambda record: {"n": to_number(record)},
    "parser_fn": lambda decoded: (decoded["n"], 2 * decoded["n"]),
    "postprocess_fn": lambda inputs, labels: (inputs, labels + 1),
}


def config(files, kind=config_definitions.DataConfig, **fields):
    return kind(default_params={"input_path": files, "global_batch_size": 4, "is_training": False} | fields)


def padded_batches(dataset, input_context):
    return dataset.padded_batch(3)


@pytest.mark.parametrize(
    ("fields", "arguments"),
    [
        ({"drop_remainder": False, "cache": True}, FUNCTIONS),
        (
            {},
            {
                "parser_fn": lambda record: tf.range(to_number(record)),
                "transform_and_batch_fn": padded_batches,
                "postprocess_fn": lambda rows: rows + 1,
            },
        ),
    ],
)
def test_evaluation_on_one_host_equals_model_gardens(tmp_path, fields, arguments):
    data = config(f"{write_numbered(tmp_path, [10], 'GZIP')}/*", **fields)
    arguments = arguments | {"dataset_fn": pick_dataset_fn("tfrecord_compressed")}
    expected = batches(input_reader.InputReader(data, **arguments).read())
    np.testing.assert_equal(batches(oi.garden.InputReader(data, **arguments).read()), expected)


@pytest.mark.parametrize("batches_itself", [False, True])
@pytest.mark.parametrize(("remainder", "count"), [(None, 10), ("drop", 8)])
def test_validation_drops_only_when_asked_by_name(ten_records, remainder, count, batches_itself):
    data = config(ten_records, oi.garden.DataConfig, remainder=remainder, drop_remainder=True)
    batch_fn = (lambda rows, _: rows.batch(4, data.drop_remainder)) if batches_itself else None
    reader = oi.garden.InputReader(data, parser_fn=to_number, transform_and_batch_fn=batch_fn)
    assert joined(batches(reader.read())).tolist() == list(range(count))


def test_training_is_on_our_order(ten_records, caplog):
    data = config([ten_records], is_training=True, seed=5, shuffle_buffer_size=7)
    with (
        caplog.at_level("INFO", "official_inputs"),
        pytest.warns(UserWarning, match="starts at step 0"),
    ):
        given = steps(oi.garden.InputReader(data, parser_fn=to_number).read, hosts=2, limit=5)
    np.testing.assert_equal(
        given, steps(oi.InputFn(ten_records, to_number, "train", 4, seed=5), hosts=2, limit=5)
    )
    assert "shuffle_buffer_size" in caplog.text


def test_without_sharding_each_host_reads_everything(ten_records):
    reader = oi.garden.InputReader(config(ten_records, is_training=True, sharding=False), parser_fn=to_number)
    first, second = np.swapaxes(steps(reader.read, hosts=2, limit=5), 0, 1).reshape(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_weighted_paths_are_a_mixture(tmp_path, ten_records):
    paths = {"few": ten_records, "many": write_numbered(tmp_path / "many", [50], first=100)}
    data = config(
        paths, image_classification.DataConfig, is_training=True, weights={"few": 0.25, "many": 0.75}
    )
    reader = oi.garden.InputReader(data, parser_fn=to_number, combine_fn=create_combine_fn(data))
    assert [sum(batch < 100) for batch in batches(reader.read(), 20)] == [1] * 20


def test_a_filter_leaves_every_host_its_share_and_passes_over_bad_records(tmp_path):
    path = write_records(tmp_path / "a", [b"%d" % n for n in range(12)] + [b"bad"])
    functions = FUNCTIONS | {"filter_fn": lambda number, double: double % 3 != 0}
    reader = oi.garden.InputReader(config(path, oi.garden.DataConfig, on_error="skip"), **functions)
    second_host = batches(reader.read(tf.distribute.InputContext(2, 1, 2)))
    assert [numbers.tolist() for numbers, _ in second_host] == [[4, 5], [10, 11]]


def test_tfds_fields(tmp_path):
    rows = {"train": tf.data.Dataset.from_tensor_slices({"n": np.arange(9)})}
    features = tfds.features.FeaturesDict({"n": np.int64})
    tfds.dataset_builders.store_as_tfds_dataset("counted", "1.0.0", features, rows, data_dir=tmp_path)
    data = config("", tfds_name="counted", tfds_split="train[1:]", tfds_data_dir=str(tmp_path))
    arguments = {"decoder_fn": lambda features: features["n"] + 1}
    given = joined([joined(step) for step in steps(oi.garden.InputReader(data, **arguments).read, hosts=2)])
    expected = tfds.load("counted", split="train[1:]", data_dir=tmp_path, batch_size=-1)["n"] + 1
    np.testing.assert_array_equal(given, expected)


def test_our_config_names_a_parser_and_holds_out(ten_records):
    oi.register_parser("shifted")(
        lambda params, mode: oi.Parser(each=lambda record: to_number(record) + params["by"])
    )
    data = config(ten_records, oi.garden.DataConfig, parser_name="shifted", holdout=2, drop_remainder=False)
    data.override({"params": {"by": 100}})
    (held,) = batches(oi.garden.InputReader(data).read())
    rest = joined(batches(oi.garden.InputReader(data.replace(is_training=True)).read(), 2))
    assert sorted([*held, *rest]) == list(range(100, 110))


@pytest.mark.parametrize(
    ("fields", "arguments", "name"),
    [
        ({}, {"dataset_fn": tf.data.TextLineDataset}, "dataset_fn"),
        ({}, {"filter_fn": bool}, "filter_fn"),
        ({}, {"sample_fn": bool}, "sample_fn"),
        ({}, {"combine_fn": bool}, "combine_fn"),
        ({"enable_tf_data_service": True}, {}, "enable_tf_data_service"),
        ({"tfds_as_supervised": True}, {}, "tfds_as_supervised"),
        ({"tfds_name": "mnist"}, {}, "either input_path or tfds_name"),
        ({"input_path": {"a": "a"}}, {}, "weights must have the keys"),
        ({"parser_name": "classification"}, {"parser_fn": bool}, "parser_name='classification'"),
        ({"remainder": "pad"}, {"transform_and_batch_fn": bool}, "remainder='pad'"),
        ({"params": {"a": 1}}, {}, "would be ignored"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(ten_records, fields, arguments, name):
    with pytest.raises(ValueError, match=name):
        oi.garden.InputReader(config(ten_records, oi.garden.DataConfig, **fields), **arguments)


def test_a_task_that_batches_by_itself_names_and_skips_bad_records(tmp_path):
    path = write_records(tmp_path / "a", [b"1", b"2", b"bad", b"3", b"4"])

    def parse(record):
        ids = tf.range(to_number(record))
        return {"ids": ids, "pair": [1, 2], "ragged": tf.RaggedTensor.from_tensor(ids[None]), "none": None}

    def read(**fields):
        data, unbatched = config(path, oi.garden.DataConfig, **fields), lambda examples, _: examples
        return list(oi.garden.InputReader(data, parser_fn=parse, transform_and_batch_fn=unbatched).read())

    given = read(on_error="skip")
    assert [each["ids"].numpy().tolist() for each in given] == [list(range(n)) for n in (1, 2, 3, 4)]
    assert (given[1]["ragged"].to_list(), given[1]["pair"].numpy().tolist()) == ([[0, 1]], [1, 2])
    with pytest.raises(tf.errors.OpError, match=f"{path}, record 2: the parser fails"):
        read()
