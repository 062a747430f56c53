"""Keeps TensorFlow from taking the GPU memory that JAX or PyTorch needs. It loads none of the three."""

import os

import wrapt

from official_inputs.compat.devices import have_devices_started
from official_inputs.errors import warn

_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"


def leave_gpu_memory() -> None:
    """With its first op, TensorFlow takes nearly all of each GPU. Importing the package calls this."""
    for framework in ("jax", "torch"):
        wrapt.register_post_import_hook(_allow_growth, framework)


def _allow_growth(_: object) -> None:
    if not have_devices_started():  # Later it has no effect, and would only hide the warning.
        os.environ.setdefault(_GROWTH, "true")


def warn_if_gpu_memory_is_taken() -> None:
    import tensorflow as tf

    gpus = tf.config.get_visible_devices("GPU")
    if os.environ.get(_GROWTH) != "true" and not all(map(tf.config.experimental.get_memory_growth, gpus)):
        warn(
            "TensorFlow may hold most of the GPU's memory. Import official_inputs, and JAX or PyTorch, "
            "before TensorFlow's first op, or begin with tf.config.set_visible_devices([], 'GPU')."
        )
