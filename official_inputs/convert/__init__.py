"""From other formats to TFRecord files."""
