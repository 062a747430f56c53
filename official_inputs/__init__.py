"""An exact, resumable and fast input pipeline for Keras, Orbit, Model Garden, JAX and PyTorch."""

import lazy_loader

from official_inputs import gpu_memory as _gpu_memory
from official_inputs import packages as _packages

__version__ = "0.1.0"

_gpu_memory.leave_gpu_memory()  # Here it comes before the ops of every name of ours.

# The public names are in `__init__.pyi`. Each loads on first use, because importing TensorFlow takes
# seconds and `--help` needs none of it.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with _packages.needed_by(f"oi.{name}"):
        return _load(name)
