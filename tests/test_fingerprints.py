import json
import warnings

import pytest

import official_inputs as oi
from official_inputs import fingerprints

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


@pytest.fixture
def train(ten_records):
    return oi.InputFn(ten_records, None, "train", 4)


def test_the_stored_form_is_pinned(train, tmp_path):
    fingerprints.store(train, str(tmp_path), first_step=3)
    assert json.loads((tmp_path / "input_fingerprint.json").read_text()) == STORED
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert fingerprints.compare(train, str(tmp_path)) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps(STORED)[:-9], "is damaged"), (json.dumps({"version": 2}), "newer release")],
)
def test_a_file_that_cannot_be_read_costs_a_warning(train, tmp_path, content, message):
    (tmp_path / "input_fingerprint.json").write_text(content)
    with pytest.warns(UserWarning, match=message):
        assert fingerprints.compare(train, str(tmp_path)) is None
