"""The parsers of tables and of text, in each mode."""

import official_inputs as oi
from compatibility.case import case
from compatibility.data import examples
from compatibility.observing import host, run

_SCHEMA = {
    "age": "int32",
    "income": {"type": "float16", "default": -1},
    "city": "string",
    "visits": {"type": "int32", "shape": [-1], "pad_to": 6},
    "tags": {"type": "string", "shape": [-1], "ragged": True},
    "thumbnail": {"type": "uint8", "shape": [2, 3], "raw": True},
    "sold": "bool",
    "weight": "float32",
}


def _run(source, parser, mode, **params):
    return run(oi.InputFn(source, parser, mode, 8, params=params), host(1, 2))


def _each_mode(source, parser, **params):
    return {mode.value: _run(source, parser, mode, **params) for mode in oi.Mode}


@case
def features():
    return _each_mode(examples.table(), "features", schema=_SCHEMA, label="sold", weight="weight")


@case
def features_with_a_found_schema():
    return _run(examples.table(), "features", "eval", columns=["age", "city", "visits", "tags"])


@case
def click_logs():
    return _each_mode(examples.clicks(), "click_logs")


@case
def several_rows_a_record():
    source = oi.TFRecords(examples.clicks_in_fours(), rows_per_record=4)
    return {
        "ranking": _run(source, "click_logs", "train", layout="ranking"),
        "features": _run(source, "features", "eval", label="label"),
    }


@case
def translation():
    return _each_mode(examples.pairs(), "translation")


@case
def translation_of_static_shape():
    return _run(
        examples.pairs(),
        "translation",
        "train",
        max_seq_length=9,
        static_batch=True,
        reverse_translation=True,
    )


@case
def language_model():
    shifted = _run(examples.pairs(), "language_model", "train", text_key="inputs", shift_inputs=True)
    return _each_mode(examples.pairs(), "language_model") | {"shifted": shifted}
