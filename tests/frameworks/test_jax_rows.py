"""Which runs a sharded array can take. It needs no JAX: tests/backends has the rest."""

import contextlib
import math

import pytest

import official_inputs as oi
from official_inputs.frameworks.jax import _check_rows


@pytest.mark.parametrize(
    ("mode", "epochs", "size", "has_short_step"),
    [
        ("train", None, 4, False),
        ("train", 1, 4, True),
        ("train", 2, 4, False),
        ("eval", 1, 2, False),
        ("eval", 2, 4, True),  # Each epoch has a remainder of its own.
        ("eval", math.inf, 4, True),
    ],
)
def test_a_run_with_a_short_step_is_refused(ten_records, mode, epochs, size, has_short_step):
    with pytest.raises(ValueError, match="remainder='pad'") if has_short_step else contextlib.nullcontext():
        _check_rows(oi.InputFn(ten_records, None, mode, size, epochs=epochs), pieces=2)
