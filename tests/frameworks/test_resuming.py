import json

import pytest
import tensorflow as tf

import official_inputs as oi
from official_inputs.batching import buckets
from official_inputs.frameworks.resuming import resume
from official_inputs.input_fn import pipeline_of
from tests.support import example, write_records

# A file of version 1, for `ten_records`. It has to keep matching in every later release.
STORED = {
    "version": 1,
    "fingerprint": "b0c556579fd0202f",
    "facts": {
        "order version": 1,
        "seed": 0,
        "global_batch_size": 4,
        "records": "65d9e7ddb0022422",
        "num_examples": 10,
        "block_bytes": 2432,
        "steps in each pass": None,
    },
    "first_step": 3,
}
CURSOR = {
    "facts": {"records": "65d9e7ddb0022422", "num_examples": 10, "block_bytes": 2432},
    "seed": 0,
    "position": 0,
    "info": "29a8d32dcfdd0592",
    "inventory": "65d9e7ddb0022422",
    "earlier": None,
}
STAGE = {
    "step": 0,
    "position": 0,
    "batch_size": 4,
    "origin": 0,
    "cursors": [CURSOR],
    "shares": None,
    "batching": {},
}


@pytest.fixture
def train(ten_records):
    return oi.InputFn(ten_records, None, "train", 4)


def refusal_of(fn, folder, steps_done):
    """The message, after which the run goes on with the change allowed."""
    path = folder / "input_fingerprint.json"
    before = path.read_bytes() if path.exists() else None
    try:
        resume(fn, str(folder), steps_done)
    except ValueError as error:
        assert path.read_bytes() == before
        resume(fn, str(folder), steps_done, allow_change=True)
        return str(error)
    return ""


def test_the_stored_form_is_pinned(train, tmp_path):
    assert resume(train, str(tmp_path), 0, first_step=3) == 3
    assert json.loads((tmp_path / "input_fingerprint.json").read_text()) == STORED | {"stage": STAGE}
    (tmp_path / "input_fingerprint.json").write_text(json.dumps(STORED))
    assert refusal_of(train, tmp_path, 5) == ""
    assert resume(train, str(tmp_path), 5) == 8


def test_a_file_of_an_earlier_release_takes_a_new_batch_size_but_no_new_records(train, ten_records, tmp_path):
    (tmp_path / "input_fingerprint.json").write_text(json.dumps(STORED))
    write_records(f"{ten_records}/part-999", [b"10"])
    with pytest.raises(ValueError, match="the records are not the same"):
        resume(train.replace(source=ten_records), str(tmp_path), 5)
    assert resume(larger := train.replace(global_batch_size=8), str(tmp_path), 5) == 8
    assert larger.records_at(8) == train.records_at(8) + train.records_at(9)
    assert json.loads((tmp_path / "input_fingerprint.json").read_text())["version"] == 2


def test_a_checkpoint_is_compared_with_the_input_that_made_it(train, tmp_path):
    restarts = [
        # The seed, the restored step, and the refusal.
        (0, 0, None),
        (1, 10, "seed was 0, and is 1"),
        (1, 10, "seed was 0, and is 1"),  # Killed before its first checkpoint.
        (0, 10, None),  # The change is undone.
        (1, 20, "seed was 0, and is 1"),
        (1, 30, None),  # This checkpoint is the changed input's own.
        (2, 40, "seed was 1, and is 2"),
        (0, 20, None),  # Back to an older checkpoint.
        (2, 0, None),  # A new run in the same folder.
        (2, 10, None),
    ]
    for seed, step, expected in restarts:
        found = refusal_of(train.replace(seed=seed), tmp_path, step)
        assert expected in found if expected else not found, (seed, step)


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps(STORED)[:-9], "is damaged"), ("[]", "is damaged"), ('{"version": 3}', "newer release")],
)
def test_a_file_that_cannot_be_read_is_refused(train, tmp_path, content, message):
    path = tmp_path / "input_fingerprint.json"
    path.write_text(content)
    with pytest.raises(ValueError, match=f"{message}.*allow_changed_input=True"):
        resume(train, str(tmp_path), 5, first_step=2)
    assert path.read_text() == content
    assert resume(train, str(tmp_path), 5, first_step=2, allow_change=True) == 7
    assert (path.read_text() == content) == (message == "newer release")


@pytest.fixture
def pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "_DIGEST_EXAMPLES", 64)  # One epoch shows all that 64 would.
    records = (example(inputs=[2] * (n % 40) + [1], targets=[3, 1]) for n in range(64))
    return write_records(tmp_path / "pairs", records)


def bucketed(pairs, parser, **arguments):
    return oi.InputFn(pairs, parser, "train", 8, batching=oi.Bucket([8, 16, 64], window=4), **arguments)


def test_a_bucket_refuses_another_max_seq_length_under_the_same_fingerprint(pairs, tmp_path):
    long, short = (bucketed(pairs, "translation", params={"max_seq_length": n}) for n in (64, 16))
    assert long.fingerprint == short.fingerprint
    resume(long, str(tmp_path), 0)
    assert "max_seq_length was 64, and is 16" in refusal_of(short, tmp_path, 5)

    path = tmp_path / "input_fingerprint.json"  # As the first release wrote it.
    path.write_text(json.dumps({name: json.loads(path.read_text())[name] for name in STORED}))
    assert refusal_of(long, tmp_path, 5) == ""
    assert "parser" in json.loads(path.read_text())


def test_a_bucket_refuses_any_parser_that_gives_other_lengths(pairs, tmp_path):
    def cut_to(limit, value):
        return bucketed(
            pairs, lambda record: tf.fill([tf.minimum(tf.strings.length(record) - 30, limit)], value)
        )

    resume(cut_to(64, 1), str(tmp_path), 0)
    assert refusal_of(cut_to(64, 2), tmp_path, 5) == ""
    assert "the parser gives other lengths" in refusal_of(cut_to(16, 1), tmp_path, 5)


@pytest.mark.parametrize(
    ("batch", "stays_quick"),
    [
        (None, True),
        (lambda batch: batch, True),
        (lambda batch: (batch, batch["targets"]), True),
        (lambda batch: batch["targets"], False),
        (lambda batch: {name: ids[:, :8] for name, ids in batch.items()}, False),
    ],
)
def test_then_keeps_the_quick_lengths_unless_it_may_change_them(pairs, batch, stays_quick):
    fn = bucketed(pairs, oi.make_parser("translation", {}, "train").then().then(batch=batch))
    assert (pipeline_of(fn).parsing.stacker.lengths_at_once is not None) == stays_quick
