"""Measurements behind docs/performance.md. Run all as `python -m benchmarks`, or one by its name."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_GCE_CHECK", "true")
