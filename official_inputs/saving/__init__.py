"""A whole pipeline as one file, which runs with TensorFlow alone (docs/export.md)."""
