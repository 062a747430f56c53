"""A whole pipeline as one file, which runs with TensorFlow alone (docs/guides/export.md)."""
