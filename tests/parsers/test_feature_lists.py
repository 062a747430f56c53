"""`SequenceExample`s in the `features` parser, with `Bucket`, `check` and `preview`."""

import json

import numpy as np
import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.inspection.previewing import columns_of, example_at
from official_inputs.parsing.parser import for_sample
from tests.cli.support import run_here
from tests.parsers.test_tables import listed, parse, raw
from tests.support import batches, example, write_records


def sequence(context=None, **lists):
    record = tf.train.SequenceExample.FromString(example(**context or {}))
    for key, frames in lists.items():
        stored = (example() if frame == [] else example(x=frame) for frame in frames)
        features = [tf.train.Example.FromString(each).features.feature["x"] for each in stored]
        record.feature_lists.feature_list[key].CopyFrom(tf.train.FeatureList(feature=features))
    return record.SerializeToString()


def column(rows, described, **options):
    records = [sequence(x=frames) if frames is not None else b"" for frames in rows]
    return parse(records, schema={"x": described}, **options)


def of(type_name, *shape, **keys):
    return {"type": type_name, "shape": list(shape), **keys}


LENGTHS = np.random.default_rng(0).integers(1, 30, 48).tolist()
CLIPS = [
    sequence({"id": n}, audio=[[n + 1.0] * 3] * size, words=[n + 1] * (size // 2))
    for n, size in enumerate(LENGTHS)
]


def test_found_feature_lists_equal_tensorflows(capsys):
    expected_context, expected, lengths = tf.io.parse_sequence_example(
        CLIPS,
        {"id": tf.io.FixedLenFeature([], tf.int64)},
        {
            "audio": tf.io.FixedLenSequenceFeature([3], tf.float32),
            "words": tf.io.FixedLenSequenceFeature([], tf.int64),
        },
    )
    x, y = parse(CLIPS, label="words", with_mask=True)
    assert sorted(x) == ["audio", "audio_mask", "id", "words_mask"]
    assert (listed(x["id"]), listed(x["audio"])) == (
        listed(expected_context["id"]),
        listed(expected["audio"]),
    )
    assert listed(y) == listed(expected["words"])
    for key in expected:
        assert listed(x[f"{key}_mask"]) == listed(tf.sequence_mask(lengths[key], dtype=tf.int32))
    printed = json.loads(capsys.readouterr().err.partition("\n")[2])
    assert printed["audio"] == of("float32", -1, 3, feature_list=True)
    assert listed(parse([sequence(x=[[1], [2, 3]])])["x"]) == [[[1, 0], [2, 3]]]


NESTED, EXPLICIT = [[[1], [2, 3]], [[]]], {"feature_list": True}


@pytest.mark.parametrize(
    ("stored", "described", "expected"),
    [
        ([[1, 2], [], None], of("int8", -1), [[1, 2], [0, 0], [0, 0]]),
        ([[1, [], 2], [3]], of("int32", -1, default=-1, pad_to=4), [[1, -1, 2, -1], [3, -1, -1, -1]]),
        ([[b"a", b"b"], [b"c"]], of("string", -1, ragged=True), [[b"a", b"b"], [b"c"]]),
        ([[b"a", []], []], of("string", -1, default="?"), [[b"a", b"?"], [b"?", b"?"]]),
        ([[[1, 2], [3, 4]]], of("float16", 2, 2, 1), [[[[1], [2]], [[3], [4]]]]),
        ([[b"ab", b"cd"], [b"ef"]], of("uint8", -1, 2), [[[97, 98], [99, 100]], [[101, 102], [0, 0]]]),
        ([[raw([1, -2], "<i2"), []]], of("int16", -1, 2, raw=True, default=7), [[[1, -2], [7, 7]]]),
        (NESTED, of("int64", -1, -1, **EXPLICIT), [[[1, 0], [2, 3]], [[0, 0], [0, 0]]]),
        (NESTED, of("int64", -1, -1, ragged=True, **EXPLICIT), NESTED),
        (NESTED[:1], of("int64", -1, -1, pad_to=[None, 3], **EXPLICIT), [[[1, 0, 0], [2, 3, 0]]]),
        (NESTED[:1], of("int64", 2, -1, pad_to=3), [[[1, 0, 0], [2, 3, 0]]]),
        ([[5]], {"type": "int64", **EXPLICIT}, [[5]]),
    ],
)
def test_column(stored, described, expected):
    result = column(stored, described)["x"]
    assert (listed(result), result.dtype) == (expected, described["type"])


@pytest.mark.parametrize(
    ("good", "bad", "described", "message"),
    [
        ([1], [1, 300], of("int8", -1), "column x has 300 as a value"),
        ([1], [1, []], of("int8", -1), "column x has 0 values in a frame, not 1"),
        ([[1, 2]] * 2, [[1], [2, 3, 4]], of("int8", -1, 2), "column x has 1 values in a frame, not 2"),
        ([b"ab"], [b"abc"], of("uint8", -1, 2), "column x has 3 bytes, not 2"),
        ([1], [1, 2], of("int8", -1, pad_to=1), "column x has 2 frames, but pad_to allows 1"),
        ([1, 2], [1], of("int8", 2), "column x has 1 frames, not 2"),
        ([1], [0.5], of("int8", -1), "Feature list: x.*types don't match"),
    ],
)
def test_a_bad_frame_is_named(good, bad, described, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        column([good, good, bad], described)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"schema": {"audi": "float32"}}, "no column 'audi'. Did you mean 'audio'"),
        (
            {"schema": {"audio": of("float32", 3)}},
            r"must begin with the frames.*has 2 frames.*write \[-1, 3\]",
        ),
        ({"schema": {"audio": of("float32", -1)}}, r"3 values a frame, but the shape \[-1\] needs 1"),
        ({"schema": {"audio": of("int8", -1, 3)}}, "stored as float_list"),
        ({"schema": {"audio": of("float32", 2, 3, default=[[1, 2, 3]] * 2)}}, "default must be one value"),
        ({"schema": {"audio": of("float32", -1, 3, pad_to=[2, 3])}}, "a size or None for each -1"),
        ({"schema": {"audio": of("float32", -1, feature_list=False)}}, "it is a feature list"),
        ({"schema": {"id": of("int8", -1, **EXPLICIT)}}, "it is no feature list"),
        ({"columns": ["audio"], "rows": 2}, "can't be told apart"),
        ({"columns": ["id"], "with_mask": True}, "would be ignored"),
        ({"with_mask": True}, "would replace the column 'audio_mask'"),
    ],
)
def test_what_does_not_fit_is_refused_at_once(params, message):
    with pytest.raises(ValueError, match=message):
        parse([sequence({"id": 1, "audio_mask": 1}, audio=[[0.5] * 3] * 2)], **params)


def test_a_key_of_both_kinds():
    records = [sequence({"x": 1}, x=[2, 3])]
    for schema in None, {"x": "int8"}:
        with pytest.raises(ValueError, match="both a feature and a feature list 'x'. Choose"):
            parse(records, schema=schema)
    assert listed(parse(records, schema={"x": of("int8", feature_list=False)})["x"]) == [1]
    assert listed(parse(records, schema={"x": of("int8", -1, **EXPLICIT)})["x"]) == [[2, 3]]


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (of("int8", -1, -1, **EXPLICIT), [3, 2]),
        (of("int8", -1, -1, pad_to=[None, 4], **EXPLICIT), [2, 2]),
        (of("int8", 2, -1, ragged=True), [3, 1]),
    ],
)
def test_the_length_is_the_longest_variable_size(described, expected):
    records = [sequence(x=[[1], [2, 3, 4]]), sequence(x=[[1], []])]
    parser = for_sample(oi.make_parser("features", {"schema": {"x": described}}, "eval"), lambda: records)
    assert listed(parser.batch.lengths.measure(tf.constant(records))) == expected


def test_buckets_pad_with_the_default_and_check_foresees_how_much(tmp_path, capsys):
    path = write_records(tmp_path / "clips", CLIPS)
    schema = {"id": "int32", "audio": of("float32", -1, 3), "words": of("int32", -1, default=-1)}
    params = {"schema": schema, "label": "words"}
    fn = oi.InputFn(
        path, "features", "eval", 4, params=params | {"with_mask": True}, batching=oi.Bucket([8, 16, 32])
    )
    given = batches(fn())
    assert sorted(n for x, _ in given for n in x["id"]) == list(range(48))
    for x, words in given:
        for n, audio, mask, row in zip(x["id"], x["audio"], x["audio_mask"], words, strict=True):
            size, left = LENGTHS[n], len(row) - LENGTHS[n]
            assert audio.tolist() == [[n + 1] * 3] * size + [[0] * 3] * left
            assert mask.tolist() == [1] * size + [0] * left
            assert row.tolist() == [n + 1] * (size // 2) + [-1] * (len(row) - size // 2)

    flags = ["--parser=features", f"--params={json.dumps(params)}", "--mode=eval", "--global_batch_size=4"]
    status, out, _ = run_here(capsys, "check", path, *flags, "--bucket_lengths=8,16,32")
    padding = np.concatenate([np.append(x["audio"] == 0, words == -1) for x, words in given]).mean()
    assert status == 0
    assert f"Expect {padding:.1%} padding, with 4 rows a step and a window of 32 steps." in out


def test_check_sums_up_feature_lists(tmp_path, capsys):
    records = [sequence(x=[[0.5, np.nan], [1.0]]), sequence({"id": 1}, x=[b"abc"]), sequence(x=[[2.0]] * 5)]
    out = run_here(capsys, "check", write_records(tmp_path / "a", records))[1]
    assert "no feature" not in out
    assert out.split("\n\n")[2].splitlines() == [
        "Feature list  Type   Records  Frames  Length of a frame  Values",
        "x             bytes  1        1       1                  3 bytes",
        "x             float  2        2 to 5  1 to 2             0.5 to 2, 1 NaN or infinite",
    ]


def test_preview_shows_the_frames():
    records = [sequence(x=[[1, 2]] * n, y=[[0.5] * 40] * n, pictures=[b"\0" * 300] * n) for n in (1, 2)]
    batch = parse(records)
    assert columns_of([example_at(batch, row) for row in range(2)]) == [
        ["pictures", "[<300 bytes> ]", "[<300 bytes> <300 bytes>]"],
        ["x", "[[1 2] [0 0]]", "[[1 2] [1 2]]"],
        ["y", "first 1 from 0.5 to 0.5, last 1 zeros", "from 0.5 to 0.5"],
    ]
