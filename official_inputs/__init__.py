"""An exact, resumable and fast input function for Keras, Orbit and Model Garden."""

import lazy_loader

__version__ = "0.1.0"

# The public names are in `__init__.pyi`. Each loads on first use, because importing TensorFlow takes
# seconds and `--help` needs none of it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
