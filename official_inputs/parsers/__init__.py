"""The built-in parsers, one module for each task. A parser knows nothing of hosts or files."""
