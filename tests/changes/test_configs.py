import numpy as np
import pytest

import official_inputs as oi
from tests.support import batches, to_number, write_numbered


def numbers_of(count, **fields):
    config = oi.garden.DataConfig(is_training=True, global_batch_size=4)
    config.override(fields)
    return batches(oi.garden.InputReader(config, parser_fn=to_number, start_step=0).read(), count)


def test_a_config_anneals_a_mixture(tmp_path):
    paths = {"a": write_numbered(tmp_path / "a", [12]), "b": write_numbered(tmp_path / "b", [12], first=100)}
    changes = [
        {"step": 4, "global_batch_size": 8, "weights": {"a": 0}},
        {"step": 2, "weights": {"b": 1}},
        {
            "step": 5,
            "without": [{"path": f"{paths['b']}/part-000", "ordinal": ordinal} for ordinal in range(11)],
        },
    ]
    found = numbers_of(6, input_path=paths, weights={"a": 1, "b": 0}, changes=changes)
    assert [int(np.sum(batch >= 100)) for batch in found] == [0, 0, 2, 2, 8, 8]
    assert sorted(np.concatenate(found[:5])) == [*range(12), *range(100, 112)]
    assert found[5].tolist() == [111] * 8


@pytest.mark.parametrize(
    ("change", "message"), [({"seed": 1}, "needs a step"), ({"step": 1, "seed": 1}, "'seed'")]
)
def test_a_wrong_change_is_named(ten_records, change, message):
    with pytest.raises(ValueError, match=message):
        numbers_of(1, input_path=ten_records, changes=[change])
