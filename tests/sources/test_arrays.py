import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import official_inputs as oi
from tests.support import assert_same_bytes, batches, callbacks_in, joined, steps, write_numbered

RNG = np.random.default_rng(0)
PIXELS, LABELS = RNG.integers(0, 256, (12, 8, 8, 3), np.uint8), np.arange(12) % 3


def frame(rows=12):
    numbers = np.arange(rows)
    return pd.DataFrame(
        {"n": numbers, "half": numbers / 2, "odd": numbers % 2 == 1, "name": [f"é{n}" for n in numbers]}
    )


@pytest.mark.parametrize("form", [lambda x: x, pa.Table.from_pandas, lambda x: x.to_dict("list")])
def test_a_table_comes_as_it_is(form):
    (batch,) = batches(oi.InputFn(oi.Arrays(form(frame())), None, "train", 12, epochs=1)())
    order = batch["n"]
    assert sorted(order) == list(range(12)) != order.tolist()
    assert batch["half"].tolist() == (order / 2).tolist()
    assert (batch["odd"].dtype, batch["odd"].tolist()) == (bool, (order % 2 == 1).tolist())
    assert batch["name"].tolist() == [f"é{n}".encode() for n in order]


def test_mapped_arrays_are_read_in_place_and_have_a_plain_form(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    source = oi.Arrays((np.load(tmp_path / "x.npy", mmap_mode="r"), np.arange(12))).select(range(1, 12))
    fn = oi.InputFn(source, None, "eval", 6, remainder="pad")
    assert callbacks_in(fn()) == {"arrays"}
    pixels, numbers, weights = joined([joined(step) for step in steps(fn, 3)])
    assert np.array_equal(pixels[weights > 0], PIXELS[1:])
    assert numbers[:11].tolist() == list(range(1, 12))
    oi.save(fn, tmp_path / "a.oi")
    assert_same_bytes(batches(oi.load(tmp_path / "a.oi")()), batches(fn()))


def test_built_in_parsers_give_what_they_give_for_the_same_records(tmp_path):
    table = frame().assign(words=[[n] * (n % 3) for n in range(12)])
    for data, parser, params, calls_python in [
        ((PIXELS[..., 0], LABELS), "classification", {"output_size": 6}, False),
        (table, "features", {"columns": ["odd", "half"], "label": "n", "stack": True}, False),
        (table, "features", {"columns": ["words", "name"]}, True),
    ]:
        with tf.io.TFRecordWriter(path := str(tmp_path / f"{parser}{len(params)}")) as writer:
            for record in (source := oi.Arrays(data)):
                writer.write(record)
        fn = oi.InputFn(source, parser, "train", 4, params=params, shuffle=False, native=False)
        assert_same_bytes(batches(fn(), 3), batches(fn.replace(source=path)(), 3))
        assert bool(callbacks_in(fn())) == calls_python
    assert (
        tf.io.decode_png(
            tf.train.Example.FromString(oi.Arrays((PIXELS, LABELS))[5])
            .features.feature["image"]
            .bytes_list.value[0]
        )
        .numpy()
        .tolist()
        == PIXELS[5].tolist()
    )


def test_stack_puts_the_columns_side_by_side():
    data = {"a": np.arange(4), "b": np.arange(8.0).reshape(4, 2), "y": np.ones(4)}
    fn = oi.InputFn(
        oi.Arrays(data), "features", "eval", 4, params={"label": "y", "columns": ["b", "a"], "stack": True}
    )
    ((matrix, _),) = batches(fn())
    assert_same_bytes(matrix, np.column_stack([data["b"], data["a"]]).astype(np.float32))
    with pytest.raises(ValueError, match="the column 'name' is none"):
        fn.replace(source=oi.Arrays(frame()), params={"stack": True})


def test_columns_splits_and_mixtures():
    source, larger = oi.Arrays(frame(40)), oi.Arrays(frame(60))
    held = [each.holdout(0.3)[1].column("n") for each in (source, larger)]
    assert held[1][held[1] < 40].tolist() == held[0].tolist()
    assert [each.column("odd").sum() for _, each in source.folds(4, stratify="odd")] == [5] * 4
    mix = oi.Mix([(source.select(range(9)).balanced("odd"), 1), (oi.Arrays(frame(60)[50:]), 1)])
    fn = oi.InputFn(mix, lambda row: row["n"], "train", 20)
    (found,) = batches(fn(), 1)
    assert sorted(found[found >= 9]) == list(range(50, 60))
    assert np.sum(found[found < 9] % 2) == 5
    assert [index for _, index in fn.records_at(0)] == (found % 50).tolist()


def test_appended_rows_are_added_records_and_any_other_change_shows():
    fn = oi.InputFn(oi.Arrays(frame(8)), oi.Parser(batch=lambda rows: rows["n"]), "train", 4)
    gone = [each for step in range(2) for each in fn.records_at(step) if each[1] == 3]
    found = np.concatenate(
        batches(fn.changed_at(1, source=oi.Arrays(frame(12))).changed_at(2, without=gone)(), 5)
    )
    assert sorted(found[:8]) == list(range(8))
    assert set(found[8:]) == set(range(12)) - {3}
    edited = frame(8)
    edited.loc[5, "half"] = 9
    assert (
        fn.replace(source=oi.Arrays(edited)).fingerprint
        != fn.fingerprint
        == fn.replace(source=oi.Arrays(frame(8))).fingerprint
    )


def test_sequences_are_padded_with_a_value_and_a_mask():
    waves = [np.full((length, 2), length, np.float32) for length in (1, 3, 2, 4)]
    bucket = oi.Bucket([2, 4], pad_value=-80, with_mask=True)
    source = oi.Arrays((waves, np.arange(4)))
    (inputs, labels), _ = batches(oi.InputFn(source, None, "eval", 2, batching=bucket)())
    assert (inputs["inputs"][..., 0].tolist(), labels.tolist()) == ([[1, -80], [2, 2]], [0, 2])
    assert inputs["inputs_mask"].tolist() == [[1, 0], [1, 1]]
    by_key = oi.InputFn(
        oi.Arrays({"a": waves, "b": [[1], [], [2], [3]]}),
        None,
        "eval",
        2,
        batching=oi.Bucket([4], pad_value={"b": -100}),
    )
    assert batches(by_key())[0]["b"].tolist() == [[1, -100, -100, -100], [-100] * 4]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "a has 2, b has 1"),
        (pd.DataFrame({"a": ["x", None]}), "'a' can't be batched.*row 1"),
        (pa.table({"a": [1, None]}), "1 of its values are missing"),
        (pd.DataFrame({"day": pd.to_datetime(["2020-01-01"])}), "'day'.*datetime64"),
        (frame(0), "no row"),
        ("data.csv", "no array"),
    ],
)
def test_what_is_no_table_is_named(data, message):
    with pytest.raises(ValueError, match=message):
        oi.Arrays(data)


def test_bare_data_is_told_about_its_source(tmp_path):
    for data in (frame(), {"age": [1]}, (PIXELS, LABELS)):
        with pytest.raises(ValueError, match=r"Pass oi\.Arrays"):
            oi.InputFn(data, None, "train", 2)
    mix = oi.Mix([(oi.Arrays(frame(2)), 1), (write_numbered(tmp_path, [2]), 1)])
    (records,) = batches(oi.InputFn(mix, None, "train", 4)(), 1)
    assert set(records) == {*mix.sources[0], *mix.sources[1]}


def test_recipes_for_images():
    fn = oi.InputFn(
        oi.Arrays(PIXELS),
        "classification",
        "train",
        12,
        shuffle=False,
        params={"output_size": 8, "dtype": "uint8", "pad_crop": 2, "views": 2},
    )
    (views,) = batches(fn(), 1)
    assert views.shape == (12, 2, 8, 8, 3)
    assert not np.array_equal(views[:, 0], views[:, 1])
    for image, own in zip(PIXELS, views, strict=True):
        padded = np.pad(image, [(2, 2), (2, 2), (0, 0)])
        crops = [
            padded[y : y + 8, x : x + 8][:, ::flip] for y in range(5) for x in range(5) for flip in (1, -1)
        ]
        assert all(any(np.array_equal(view, crop) for crop in crops) for view in own)
    assert_same_bytes(batches(fn.replace(native=False)(), 1), [views])

    params = {"output_size": 8, "dtype": "uint8", "pad_crop": 2, "with_label": False}
    assert np.array_equal(*batches(fn.replace(mode="eval", params=params)()), PIXELS)
    first, second = batches(fn.replace(mode="predict", epochs=2, params=params | {"augment": True})())
    assert not np.array_equal(first, second)
