import json

import numpy as np
import pytest
import tensorflow as tf
from official.nlp.data.wmt_dataloader import WMTDataConfig, WMTDataLoader

import official_inputs as oi
from official_inputs.parsing.chains import ChainLink
from official_inputs.parsing.parser import for_sample
from tests.sentences import convert_pairs, ids_of, pairs, write_model
from tests.small_tokenizers import like_bert
from tests.support import batches, example, steps, write_records

TWO = [example(inputs=[5, 6, 7, 1], targets=[8, 1]), example(inputs=[9, 1], targets=[3, 4, 1])]
PACKED = example(inputs=[5, 1, 6, 7, 1], inputs_position=[0, 1, 0, 1, 2], inputs_segmentation=[1, 1, 2, 2, 2])


def parse(name, records, mode="train", sample=None, **params):
    parser = for_sample(oi.make_parser(name, params, mode), lambda: sample or records[:1])
    batch = ChainLink(parser.batch)(
        tf.constant(records), record_id=tf.range(len(records), dtype=tf.int64) + 7
    )
    assert {value.dtype for value in batch.values()} == {tf.int32}
    return {key: value.numpy().tolist() for key, value in batch.items()}


@pytest.mark.parametrize(
    ("mode", "params", "expected"),
    [
        ("train", {}, {"inputs": [[5, 6, 7, 1], [9, 1, 0, 0]], "targets": [[8, 1, 0], [3, 4, 1]]}),
        ("predict", {"reverse_translation": True}, {"inputs": [[8, 1, 0], [3, 4, 1]], "unique_id": [7, 8]}),
        (
            "eval",
            {"max_seq_length": 3},
            {"inputs": [[5, 6, 1], [9, 1, 0]], "targets": [[8, 1, 0], [3, 4, 1]], "unique_id": [7, 8]},
        ),
        (
            "predict",
            {"max_seq_length": 5, "static_batch": True},
            {"inputs": [[5, 6, 7, 1, 0], [9, 1, 0, 0, 0]], "unique_id": [7, 8]},
        ),
    ],
)
def test_translation_of_ids(mode, params, expected):
    assert parse("translation", TWO, mode, **params) == expected


def test_prediction_needs_no_targets_and_a_cut_adds_no_end_token():
    assert parse("translation", [example(inputs=[5, 6, 7])], "predict", max_seq_length=2)["inputs"] == [
        [5, 6]
    ]


def test_language_model(tmp_path):
    ids = [[8, 1, 0], [3, 4, 1]]
    assert parse("language_model", TWO) == {"inputs": ids, "targets": ids}
    assert parse("language_model", TWO, shift_inputs=True) == {
        "inputs": [[0, 8, 0], [0, 3, 4]],
        "targets": ids,
    }
    model, records = write_model(tmp_path), [example(text=b"one two")]
    found = parse("language_model", records, "predict", sentencepiece_model_path=model)
    assert found == {"inputs": [ids_of("one two")], "unique_id": [7]}


@pytest.mark.grappler
def test_language_model_in_a_pipeline(tmp_path):
    path, params = write_records(tmp_path / "ids", TWO), {"shift_inputs": True}
    given = batches(oi.InputFn(path, "language_model", "train", 2, params=params, shuffle=False)(), 1)
    np.testing.assert_equal(given, [{"inputs": [[0, 8, 0], [0, 3, 4]], "targets": [[8, 1, 0], [3, 4, 1]]}])


def test_packed_rows_keep_their_examples_apart():
    position, segmentation = [[0, 1, 0, 1, 2, 0]], [[1, 1, 2, 2, 2, 0]]
    assert parse("language_model", [PACKED], shift_inputs=True, max_seq_length=6, static_batch=True) == {
        "inputs": [[0, 5, 0, 6, 7, 0]],
        "targets": [[5, 1, 6, 7, 1, 0]],
        "inputs_position": position,
        "targets_position": position,
        "inputs_segmentation": segmentation,
        "targets_segmentation": segmentation,
    }


def stamped(ids, pad=9, end=9):
    """As with GPT-2, 0 and 1 are text here."""
    return example(inputs=ids, text_format=[2, 5, 0], text_special_ids=[pad, end])


@pytest.mark.parametrize(
    ("records", "params", "expected"),
    [
        ([stamped([0, 1, 0, 9]), stamped([0, 9])], {}, [[0, 1, 0, 9], [0, 9, 9, 9]]),
        ([stamped([0, 1, 0, 9]), stamped([0, 9])], {"pad_id": -100}, [[0, 1, 0, 9], [0, 9, -100, -100]]),
        ([stamped([0, 1, 0, 9]), stamped([0, 9])], {"reserve_zero": True}, [[1, 2, 1, 10], [1, 10, 0, 0]]),
        ([stamped([0, 1, 0, 9]), stamped([9])], {"max_seq_length": 2}, [[0, 9], [9, 9]]),
        ([stamped([0, 1, 0, 9])], {"max_seq_length": 2, "reserve_zero": True}, [[1, 10]]),
        ([stamped([0, 9])], {"max_seq_length": 3, "static_batch": True}, [[0, 9, 9]]),
        ([stamped([5, 6, 1], 7, -1), stamped([0], 7, -1)], {"max_seq_length": 2}, [[5, 6], [0, 7]]),
        ([stamped([5, 0, 1], 7, -1), stamped([3], 7, -1)], {"shift_inputs": True}, [[7, 5, 0], [7, 7, 7]]),
        ([example(inputs=[5, 6, 1])], {"max_seq_length": 2, "pad_id": 7}, [[5, 6]]),
        ([example(inputs=[5, 6, 1])], {"max_seq_length": 2, "end_id": -1, "pad_id": 0}, [[5, 6]]),
        ([example(inputs=[5, 6, 4])], {"max_seq_length": 2, "end_id": 4, "pad_id": 4}, [[5, 4]]),
        ([PACKED], {"shift_inputs": True, "pad_id": 9}, [[9, 5, 9, 6, 7]]),
    ],
    ids=lambda value: ",".join(value) if isinstance(value, dict) else "",
)
def test_padding_cutting_and_shifting_go_by_lengths_and_not_by_ids(records, params, expected):
    assert parse("language_model", records, **params)["inputs"] == expected


def test_masks_mark_real_tokens_whatever_their_ids():
    records, mask = [stamped([0, 9, 0, 9]), stamped([0, 9])], [[1, 1, 1], [1, 1, 0]]
    assert parse("language_model", records, with_mask=True, shift_inputs=True, max_seq_length=3) == {
        "inputs": [[9, 0, 9], [9, 0, 9]],
        "targets": [[0, 9, 9], [0, 9, 9]],
        "inputs_mask": mask,
        "targets_mask": mask,
    }
    found = parse("translation", TWO, with_mask=True)
    assert (found["inputs_mask"], found["targets_mask"]) == ([[1] * 4, [1, 1, 0, 0]], [[1, 1, 0], [1] * 3])


@pytest.mark.parametrize(
    ("pad", "end", "params", "mask"),
    [
        (-1, -1, {}, [[1, 1], [1, 0]]),
        (9, 9, {}, [[1, 1], [1, 0]]),
        (7, 9, {}, None),
        (9, 9, {"with_mask": False}, None),
        (9, 9, {"pad_id": -100}, None),
        (-1, -1, {"reserve_zero": True}, None),
    ],
)
def test_there_are_masks_where_the_padding_could_be_text(pad, end, params, mask):
    batch = parse("language_model", [stamped([0, 9], pad, end), stamped([0], pad, end)], **params)
    assert batch.get("inputs_mask") == batch.get("targets_mask") == mask


def test_model_gardens_option_pads_with_zero_and_masks_an_unknown_piece_there(tmp_path, capsys):
    model = write_model(tmp_path, "other.model", unk_id=0, pad_id=2)
    examples = [("one 猫", "eins"), ("six six six six six six", "sechs")]
    source = oi.TFRecords(convert_pairs(capsys, tmp_path, examples, f"--tokenizer={model}", trains=True))
    own, gardens = (
        parse("translation", list(source), **each) for each in ({}, {"sentencepiece_model_path": model})
    )
    assert (own["inputs"][0][-1], gardens["inputs"][0][-1]) == (2, 0)
    assert gardens["inputs_mask"] == (np.array(own["inputs"]) != 2).astype(int).tolist()


@pytest.mark.parametrize(
    ("params", "problem"), [({"eos_id": -1}, "no end token"), ({"pad_id": -1}, "of text")]
)
def test_model_gardens_option_needs_a_model_that_fits(tmp_path, params, problem):
    with pytest.raises(oi.DataError, match=problem):
        parse("translation", TWO, sentencepiece_model_path=write_model(tmp_path, **params))


def test_both_versions_of_the_stamp_mix_but_other_end_tokens_do_not():
    records = [example(inputs=[3, 1], text_format=[1, 5, 0]), stamped([1], 0, 1)]
    assert parse("language_model", records)["inputs"] == [[3, 1], [1, 0]]
    assert parse("language_model", records[::-1])["inputs"] == [[1, 0], [3, 1]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="another tokenizer or --end_token"):
        parse("language_model", [stamped([3, 9]), stamped([3], -1, -1)])


def test_a_bucket_pads_with_the_tokenizers_id_before_later_functions(tmp_path):
    path = write_records(tmp_path / "ids", [stamped([0] * n + [9]) for n in (1, 4, 0, 3)])
    parser = oi.make_parser("language_model", {"with_mask": True}, "eval")
    parser = parser.then(batch=lambda batch: (batch["inputs"][:, :-1], batch["targets_mask"][:, 1:]))
    found = batches(oi.InputFn(path, parser, "eval", 2, batching=oi.Bucket([4, 7]))())
    assert [[part.tolist() for part in batch] for batch in found] == [
        [[[0, 9, 9], [9, 9, 9]], [[1, 0, 0], [0, 0, 0]]],
        [[[0, 0, 0, 9, 9, 9], [0, 0, 0, 0, 9, 9]], [[1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 0, 0]]],
    ]


@pytest.mark.grappler
def test_text_gives_model_gardens_batches(tmp_path):
    records = (example(en=english.encode(), de=german.encode()) for english, german in pairs(8))
    path = write_records(tmp_path / "pairs", records)
    options = {"src_lang": "en", "tgt_lang": "de", "max_seq_length": 8, "static_batch": True}
    options["sentencepiece_model_path"] = write_model(tmp_path)
    config = WMTDataConfig(input_path=path, is_training=False, global_batch_size=4, **options)
    dataset = oi.InputFn(path, "translation", "eval", 4, params=options, remainder="drop")()
    assert dataset.element_spec["inputs"].shape == [4, 8]
    ours = batches(dataset)
    assert [batch.pop("unique_id").tolist() for batch in ours] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    np.testing.assert_equal(ours, batches(WMTDataLoader(config).load()))


@pytest.mark.grappler
def test_a_graph_of_plain_ops_reports_cuts_once_and_names_a_bad_record(tmp_path, capfd):
    path = write_records(tmp_path / "ids", [*TWO * 20, example(targets=[1])])
    params = {"max_seq_length": 3, "sentencepiece_model_path": write_model(tmp_path)}
    dataset = oi.InputFn(path, "translation", "eval", 2, params=params)()
    with pytest.raises(tf.errors.OpError, match="(?s)(?=.*record 40).*inputs is missing or empty"):
        batches(dataset)
    assert capfd.readouterr().err.count("inputs of more than max_seq_length=3 tokens are cut") == 1
    graph = tf.compat.v1.GraphDef.FromString(dataset._as_serialized_graph().numpy())
    ops = {node.op for function in graph.library.function for node in function.node_def}
    ops -= {function.signature.name for function in graph.library.function}
    assert "ParseExampleV2" in ops
    assert [op for op in ops if not hasattr(tf.raw_ops, op) or "Var" in op.replace("Variant", "")] == []


@pytest.mark.parametrize(
    ("records", "params", "message"),
    [
        ([TWO[0], example(targets=[1])], {}, "inputs is missing or empty"),
        ([example(inputs=[2**31])], {}, "an id outside 0 to 2147483647"),
        ([example(inputs=[4, -1])], {}, "an id outside"),
        ([PACKED, TWO[0]], {}, "inputs_position is missing"),
        ([PACKED], {"max_seq_length": 4}, "longer than max_seq_length=4"),
        ([example(inputs=1, text_format=[1, n, 0]) for n in (1, 2)], {}, "another tokenizer"),
    ],
    ids=["missing", "too high", "negative", "unpacked", "packed too long", "two vocabularies"],
)
def test_a_bad_record_is_an_error(records, params, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        parse("translation", records, "predict", **params)


@pytest.mark.parametrize(
    ("record", "params", "message"),
    [
        (example(en=b"a", de=b"b"), {}, "Set src_lang to one of 'de', 'en'"),
        (example(en=b"a", de=b"b"), {"src_lang": "en", "tgt_lang": "de"}, "Set sentencepiece_model_path"),
        (example(inputs=1.5), {}, "stored as float_list"),
        (example(inputs=1, targets=1, text_format=[3, 0, 0]), {}, "Upgrade official_inputs"),
        (TWO[0], {"static_batch": True}, "needs max_seq_length"),
        (TWO[0], {"max_seq_length": 0}, "at least 2"),
        (TWO[0], {"src_lang": False}, "put no in quotes"),
        (TWO[0], {"sentencepiece_model_path": 3}, "must be a path"),
        (TWO[0], {"sentencepiece_model_path": "a", "tokenizer": "b"}, "each name a tokenizer"),
        (TWO[0], {"pad_id": 2**31}, "must fit in int32"),
        (TWO[0], {"pad_id": 3, "reserve_zero": True}, "has no use"),
        (example(input_ids=1, input_spans=1), {}, "Their parser is text_classification"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_options_that_dont_fit_are_named(record, params, message):
    with pytest.raises(ValueError, match=message):
        parse("translation", [record], **params)


def test_ids_are_checked_against_a_given_model(tmp_path):
    model = write_model(tmp_path)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"an id outside 0 to \d\d\."):
        parse("language_model", [example(inputs=[900])], sentencepiece_model_path=model)
    with pytest.raises(ValueError, match="ids of another vocabulary"):
        parse("language_model", [example(inputs=1, text_format=[1, 5, 0])], sentencepiece_model_path=model)


def test_a_tokenizer_json_may_begin_with_a_blank_line(tmp_path):
    (path := tmp_path / "tokenizer.json").write_text("\n" + json.dumps(like_bert(), indent=2))
    assert parse("language_model", [example(inputs=[2, 3])], tokenizer=path)["inputs"] == [[2, 3]]


def test_converted_pairs_arrive_once_in_buckets_that_the_replicas_share(capsys, tmp_path):
    examples = pairs(64)
    files = convert_pairs(capsys, tmp_path, examples)
    fn = oi.InputFn(files, "translation", "train", 8, epochs=1, batching=oi.Bucket([8, 16, 64], window=4))
    found, widths = [], set()
    for step in steps(fn, replicas_per_host=2):
        (width,) = {value.shape[1] for batch in step for value in batch.values()}
        widths.add(width)
        rows = (row for batch in step for row in zip(batch["inputs"], batch["targets"], strict=True))
        found += [[np.trim_zeros(ids).tolist() for ids in row] for row in rows]
    assert sorted(found) == sorted(ids_of(list(pair)) for pair in examples)
    assert len(widths) > 1


def test_a_bucket_tokenizes_once_to_the_same_batches(tmp_path):
    records = [example(text=b"one two " * (n % 7)) for n in range(30)]
    files = write_records(tmp_path / "a", [*records[:20], b"no example", *records[20:]])
    params = {"sentencepiece_model_path": write_model(tmp_path), "reserve_zero": True}
    parser = for_sample(oi.make_parser("language_model", params, "eval"), lambda: records[:1])
    records = tf.constant(records)
    annotated = parser.batch.lengths.annotated(records)
    swapped = tf.strings.regex_replace(annotated, "one two", "two one")  # Only the ids are read now.
    np.testing.assert_equal(
        *(parser.batch(each, record_id=0)["inputs"].numpy() for each in (records, swapped))
    )

    fn = oi.InputFn(files, parser, "eval", 4, batching=oi.Bucket([8, 64]), on_error="skip", num_examples=20)
    expected = parser.batch(records, record_id=0)["inputs"].numpy()
    for count in (20, 31):
        rows = [
            pair
            for each in batches(fn.replace(num_examples=count)())
            for pair in zip(each["unique_id"], each["inputs"], strict=True)
        ]
        found = [np.trim_zeros(ids).tolist() for _, ids in sorted(rows, key=lambda pair: pair[0])]
        assert found == [np.trim_zeros(ids).tolist() for ids in expected[:count]]
