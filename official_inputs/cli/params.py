"""Reads `--params`."""

from typing import Any

from official_inputs.files.overrides import read_overrides


def read_params(text: str) -> dict[str, Any]:
    return read_overrides(text, "--params")
