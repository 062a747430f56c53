"""TensorFlow is told to leave a GPU's memory before any name of ours starts its devices."""

import os
import subprocess
import sys

import pytest

from official_inputs.compat.devices import have_devices_started


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("import torch, official_inputs", "true"),
        ("import official_inputs, jax", "true"),
        ("import official_inputs", "None"),
        ("os.environ['TF_FORCE_GPU_ALLOW_GROWTH'] = 'false'; import official_inputs, torch", "false"),
    ],
)
def test_growth_is_allowed_before_tensorflow_is_even_loaded(tmp_path, program, expected):
    for name in ("jax", "torch"):  # Only their names matter.
        (tmp_path / f"{name}.py").touch()
    code = (
        f"import os, sys; sys.path.insert(0, sys.argv[1]); {program}; "
        "print(os.environ.get('TF_FORCE_GPU_ALLOW_GROWTH'), 'tensorflow' in sys.modules)"
    )
    env = {name: value for name, value in os.environ.items() if name != "TF_FORCE_GPU_ALLOW_GROWTH"}
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path], env=env, text=True)
    assert printed.split() == [expected, "False"]


def test_started_devices_are_noticed():
    assert have_devices_started()  # The fixtures have run an op.
