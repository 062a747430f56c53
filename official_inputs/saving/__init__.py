"""A whole pipeline as one file, which runs with TensorFlow alone (docs/export.md)."""

from official_inputs.saving.loading import load
from official_inputs.saving.writing import save

__all__ = ["load", "save"]
