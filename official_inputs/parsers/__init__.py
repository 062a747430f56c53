"""The built-in parsers, one for each task."""
