"""A whole pipeline as one file, which runs with TensorFlow alone (docs/guides/save-a-pipeline.md)."""
