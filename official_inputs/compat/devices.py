"""Tells whether TensorFlow has started its devices, without importing it."""

import sys


def have_devices_started() -> bool:
    module = sys.modules.get("tensorflow.python.eager.context")
    return bool(getattr(getattr(module, "_context", None), "_initialized", False))
