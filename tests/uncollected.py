"""Importing this makes garbage collections rare. They take a fifth of TensorFlow's import, and of tracing."""

import gc

gc.set_threshold(500_000)
