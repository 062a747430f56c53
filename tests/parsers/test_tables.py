"""The `features` and `click_logs` parsers."""

import json

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.errors import InputWarning
from official_inputs.parsing.parser import for_sample
from tests.support import batches, example, write_records


def parse(records, name="features", mode="eval", rows=1, sample=None, **params):
    parser = for_sample(oi.make_parser(name, params, mode), lambda: sample or records, rows)
    return parser.batch(tf.constant(records))


def column(values, described, **options):
    return parse([example(x=each) for each in values], schema={"x": described}, **options)["x"]


def listed(tensor):
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def raw(values, dtype):
    return np.array(values, dtype).tobytes()


@pytest.mark.parametrize(
    ("stored", "described", "expected"),
    [
        ([-128, 127], "int8", [-128, 127]),
        ([0, 2**63 - 1], "uint64", [0, 2**63 - 1]),
        ([0, 1], "bool", [False, True]),
        ([3, 4], "float32", [3.0, 4.0]),
        ([0.5, np.inf], "float16", [0.5, np.inf]),
        ([b"a", b""], "string", [b"a", b""]),
        ([[1, 2, 3, 4]], {"type": "int16", "shape": [2, 2]}, [[[1, 2], [3, 4]]]),
        ([[1, 2], []], {"type": "int32", "shape": [-1]}, [[1, 2], [0, 0]]),
        ([[1, 2], [3]], {"type": "uint8", "shape": [-1], "default": 9, "pad_to": 3}, [[1, 2, 9], [3, 9, 9]]),
        ([[b"a"], [b"b", b"c"]], {"type": "string", "shape": [-1], "ragged": True}, [[b"a"], [b"b", b"c"]]),
        ([[1, 2], [3, 4, 5, 6]], {"type": "int64", "shape": [-1, 2]}, [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]),
        ([[1, 2], [3, 4, 5, 6]], {"type": "int64", "shape": [2, -1]}, [[[1, 0], [2, 0]], [[3, 4], [5, 6]]]),
        ([b"ab"], {"type": "uint8", "shape": [2]}, [[97, 98]]),
        ([raw([0.1, 2], "<f8")], {"type": "float64", "shape": [2, 1], "raw": True}, [[[0.1], [2]]]),
        ([raw([2**32 - 1], "<u4")], {"type": "uint32", "raw": True}, [2**32 - 1]),
        ([raw([1, -2], "<i2"), b""], {"type": "int16", "shape": [-1], "raw": True}, [[1, -2], [0, 0]]),
    ],
)
def test_column(stored, described, expected):
    result = column(stored, described)
    assert listed(result) == expected
    assert result.dtype == (described if isinstance(described, str) else described["type"])


@pytest.mark.parametrize("rows", [1, 2])
def test_defaults_stand_in_for_missing_columns(rows):
    schema = {
        "a": {"type": "int8", "shape": [2], "default": [1, 2]},
        "b": {"type": "string", "default": "none"},
        "c": {"type": "int16", "raw": True, "default": -3},
    }
    table = parse([example(other=1)], schema=schema, rows=rows)
    assert {name: listed(x) for name, x in table.items()} == {
        "a": [[1, 2]] * rows,
        "b": [b"none"] * rows,
        "c": [-3] * rows,
    }


@pytest.mark.parametrize(
    ("good", "bad", "described", "message"),
    [
        (1, 128, "int8", "column x has 128 as a value, which is outside the range of int8, -128 to 127"),
        (1, -(2**31) - 1, "int32", "column x has -2147483649"),
        (1, -1, "uint64", "column x has -1"),
        (1, 2, "bool", "column x has 2"),
        (1.0, 1e5, "float16", "column x has 100000.* too large for float16"),
        (1, 1.5, "int64", "Key: x.*types don't match"),
        (1, [1, 2], "int64", "Key: x.*values"),
        (b"ab", b"abc", {"type": "uint8", "shape": [2]}, "column x has 3 bytes, not 2"),
        ([1, 2], [1], {"type": "int64", "shape": [-1, 2]}, "column x has 1 values, not a multiple of 2"),
        ([1], [1, 2], {"type": "int64", "shape": [-1], "pad_to": 1}, "x has 2 values, but pad_to allows 1"),
    ],
)
def test_a_bad_value_is_named(good, bad, described, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        column([good, good, bad], described)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"schema": {"agee": "int32"}}, "no column 'agee'. Did you mean 'age'"),
        ({"schema": {"price": "int32"}}, "'price' is stored as float_list.* float32"),
        ({"schema": {"name": "int16"}}, "'name' is stored as bytes_list.* set raw"),
        ({"schema": {"pair": "int64"}}, "'pair' has 2 values a record.* rows_per_record=2"),
        ({"schema": {"name": {"type": "int32", "raw": True}}}, "'name' has 2 bytes a record.* needs 4"),
        ({"schema": {"age": "integer"}}, "column 'age': type='integer' is unknown"),
        ({"schema": {"age": {"type": "int8", "shap": []}}}, "Did you mean 'shape'"),
        ({"schema": {"age": {"type": "int8", "shape": [-1, -1]}}}, "one may be -1"),
        ({"schema": {"age": {"type": "int8", "rank": 2}}}, "rank=2 needs a shape"),
        ({"schema": {"age": {"type": "int8", "default": 300}}}, "default=300 must be"),
        ({"schema": {"age": {"type": "float32", "default": 0.5}}}, "stored as whole numbers"),
        ({"schema": {"age": {"type": "int8", "ragged": True}}}, "for a shape with a -1"),
        ({"schema": {"age": {"type": "int8", "shape": -1, "ragged": True, "pad_to": 2}}}, "not padded"),
        ({"schema": {"name": {"type": "string", "raw": True}}}, "read as numbers"),
        ({"schema": {"pair": {"type": "int8", "shape": [-1]}}, "rows": 2}, "can't be told apart"),
        ({"schema": ["age"]}, "must be a JSON file, or a dict"),
        ({"schema": {"columns": [{"type": "int8"}]}}, "a dict with a name"),
        ({"schema": {"columns": {}}}, "has no columns"),
        ({"rows": 2}, "'age' has 1 value a record, which rows_per_record=2 doesn't divide"),
        ({"label": "prize"}, "label='prize' is unknown. Did you mean 'price'"),
        ({"label": 3}, "must be a column's name"),
        ({"weight": "price"}, "needs a label"),
        ({"label": "age", "weight": "name"}, "column of numbers"),
        ({"label": "age", "columns": ["age"]}, "No column is left"),
    ],
)
def test_what_does_not_fit_is_refused_at_once(params, message):
    with pytest.raises(ValueError, match=message):
        parse([example(age=3, price=0.5, name=b"ab", pair=[1, 2])], **params)


def test_labels_and_weights():
    records = [example(a=1, b=2, y=3, w=0.5)]
    x, y, w = parse(records, label="y", weight="w")
    assert (sorted(x), listed(y), listed(w)) == (["a", "b"], [3], [0.5])
    x, y = parse(records, label=["y", "b"], columns=["a"])
    assert (list(x), list(y)) == (["a"], ["y", "b"])
    assert list(parse([example(a=1)], mode="predict", schema={"a": "int8", "y": "int8"}, label="y")) == ["a"]


def test_the_found_schema_is_printed_so_that_it_can_be_pinned(capsys):
    records = [example(id=n, box=[0.5] * 4, tags=[b"t"] * (n + 1), columns=1) for n in range(3)]
    found = parse(records)
    printed = json.loads(capsys.readouterr().err.partition(":\n")[2])
    assert printed == {
        "box": {"type": "float32", "shape": [4]},
        "columns": "int64",
        "id": "int64",
        "tags": {"type": "string", "shape": [-1]},
    }
    np.testing.assert_equal(
        *(tf.nest.map_structure(listed, x) for x in (found, parse(records, schema=printed)))
    )
    with pytest.raises(ValueError, match="needs a schema"):
        oi.make_parser("features", {}, "eval").batch(records)


def test_a_found_schema_invents_no_values():
    with (
        pytest.warns(InputWarning, match="Only 1 of the first 2 records have the column 'b'"),
        pytest.raises(tf.errors.InvalidArgumentError, match="Feature: b .* is required"),
    ):
        parse([example(a=1, b=2), example(a=1)])


@pytest.mark.parametrize("as_list", [False, True])
def test_mindspore_schema_file(tmp_path, as_list):
    columns = {
        "small": {"type": "int16", "rank": 0},
        "grid": {"type": "int64", "rank": 2, "shape": [2, 1]},
        "image": {"type": "uint8", "rank": 1, "t_impl": "cvmat"},
    }
    given = [{"name": name, **each} for name, each in columns.items()] if as_list else columns
    path = tmp_path / "schema.json"
    path.write_text(json.dumps({"datasetType": "TF", "numRows": 1, "columns": given}), "utf-8-sig")
    with pytest.warns(InputWarning, match="num_examples=1"):
        table = parse([example(small=-5, grid=[1, 2], image=b"abc")] * 2, schema=path)
    assert [listed(x)[0] for x in table.values()] == [-5, [[1], [2]], [97, 98, 99]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "can't be read"),
        ("// mine\n{}", "is not JSON: line 1 has '// mine"),
        ('{"a": "int8", "a": "int8"}', "'a' is given twice"),
        ('{"version": 2, "columns": {"a": "int8"}}', "version 2"),
    ],
)
def test_a_bad_schema_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "schema.json").write_text(content)
    with pytest.raises(oi.DataError, match=f"schema.json.*{message}"):
        oi.make_parser("features", {"schema": tmp_path / "schema.json"}, "eval")


def test_twenty_columns_of_different_widths_in_records_of_many_rows():
    random = np.random.default_rng(0)
    table = {f"c{width}": random.integers(0, 99, (30, width)) for width in range(2, 22)}
    records = [example(**{k: x[n : n + 10].ravel().tolist() for k, x in table.items()}) for n in (0, 10, 20)]
    np.testing.assert_equal({name: x.numpy() for name, x in parse(records, rows=10).items()}, table)


@pytest.mark.parametrize("stored", [b"abcd", [b"ab", b"cd"]], ids=["joined", "apart"])
def test_raw_rows_of_a_record(stored):
    assert listed(column([stored], {"type": "uint8", "shape": [2]}, rows=2)) == [[97, 98], [99, 100]]


@pytest.mark.grappler
def test_static_shapes_in_a_pipeline(tmp_path):
    path = write_records(tmp_path / "t", [example(a=n, b=[1] * (n + 1), c=b"xy") for n in range(4)])
    schema = {"a": "int8", "b": {"type": "int32", "shape": [-1]}, "c": {"type": "uint8", "shape": [2]}}
    dataset = oi.InputFn(path, "features", "train", 4, params={"schema": schema, "label": "a"})()
    shapes = tf.nest.map_structure(lambda spec: str(spec.shape), dataset.element_spec)
    assert shapes == ({"b": "(4, None)", "c": "(4, 2)"}, "(4,)")
    [(x, y)] = batches(dataset, 1)
    assert x["b"].sum(1).tolist() == (y + 1).tolist()


IDS, VALUES = np.arange(4 * 39).reshape(4, 39), np.arange(4 * 39).reshape(4, 39) / 4


def clicks(rows):
    parts = (x.reshape(4 // rows, -1).tolist() for x in (IDS, VALUES, np.array([0.0, 1, 1, 0])))
    return [example(feat_ids=i, feat_vals=v, label=y) for i, v, y in zip(*parts, strict=True)]


@pytest.mark.parametrize("rows", [1, 2])
def test_click_logs(rows):
    x, y = parse(clicks(rows), "click_logs", rows=rows)
    assert (x["feat_ids"].dtype, x["feat_vals"].dtype, y.dtype) == (tf.int32, tf.float32, tf.float32)
    assert (listed(x["feat_ids"]), listed(x["feat_vals"])) == (IDS.tolist(), VALUES.tolist())
    assert listed(y) == [[0], [1], [1], [0]]


@pytest.mark.grappler
def test_click_logs_in_a_pipeline(tmp_path):
    source = oi.TFRecords(write_records(tmp_path / "t", clicks(2)), rows_per_record=2)
    given = batches(oi.InputFn(source, "click_logs", "eval", 4)())
    np.testing.assert_equal(given, [({"feat_ids": IDS, "feat_vals": VALUES}, [[0], [1], [1], [0]])])


def test_click_logs_for_ranking_models():
    x = parse(clicks(1), "click_logs", "predict", layout="ranking")
    assert listed(x["dense_features"]) == VALUES[:, :13].tolist()
    assert {k: listed(v) for k, v in x["sparse_features"].items()} == {
        str(n): IDS[:, 13 + n].tolist() for n in range(26)
    }


def test_vocab_sizes_give_each_field_its_own_ids():
    options = {"layout": "ranking", "num_fields": 3, "num_dense_features": 1, "vocab_sizes": [2, 3]}
    records = [
        example(feat_ids=ids, feat_vals=[1.0] * 3, label=1) for ids in ([0, 2, 3], [0, 1, 5], [0, 1, 2])
    ]
    x, _ = parse(records[:2], "click_logs", **options)
    assert {k: listed(v) for k, v in x["sparse_features"].items()} == {"0": [1, 0], "1": [0, 2]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="sparse field 1"):
        parse(records, "click_logs", **options)


@pytest.mark.parametrize(("bad", "num_ids"), [(-1, None), (2**31, None), (10, 10)])
def test_an_id_out_of_range_is_named(bad, num_ids):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"feat_ids has {bad} as a value"):
        parse([example(feat_ids=bad, feat_vals=1.0, label=0.0)], "click_logs", num_fields=1, num_ids=num_ids)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, "78 values a record.* set rows_per_record=2"),
        ({"vocab_sizes": [3]}, "would be ignored"),
        ({"layout": "ranking", "vocab_sizes": [3]}, "each of 26 sparse fields"),
        ({"layout": "ranking", "num_fields": 5}, "must be below num_fields=5"),
        ({"num_ids": 2**32}, "more than int32"),
    ],
)
def test_click_log_options_that_do_not_fit(params, message):
    with pytest.raises(ValueError, match=message):
        parse(clicks(2), "click_logs", **params)
