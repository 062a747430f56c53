"""Keeps TensorFlow and Keras 3 from taking what is another's: a GPU's memory, and the sharding of our data.

It looks only at modules that the program has imported.
"""

import os
import sys
from typing import Any

import tensorflow as tf

from official_inputs.errors import warn

_GROWTH = "TF_FORCE_GPU_ALLOW_GROWTH"


def leave_gpu_memory() -> None:
    """With its first op, TensorFlow would take nearly all of each GPU's memory. So this comes before it."""
    if "jax" in sys.modules or "torch" in sys.modules:
        os.environ.setdefault(_GROWTH, "true")


def warn_if_gpu_memory_is_taken() -> None:
    gpus = tf.config.get_visible_devices("GPU")
    if os.environ.get(_GROWTH) != "true" and not all(map(tf.config.experimental.get_memory_growth, gpus)):
        warn(
            "TensorFlow may hold most of the GPU's memory, since it started before JAX or PyTorch was "
            "imported. Import that first, or begin with tf.config.set_visible_devices([], 'GPU')."
        )


def _keras_distribution() -> Any:
    """Keras 3's, if one is set and spans several processes."""
    distributions = getattr(sys.modules.get("keras"), "distribution", None)
    found = distributions and distributions.distribution()
    return found if getattr(found, "num_processes", 1) > 1 else None


def keras_would_shard() -> bool:
    return getattr(_keras_distribution(), "auto_shard_dataset", False)


def keep_keras_from_sharding() -> None:
    """For a dataset that is one host's share. Keras has no switch for a single dataset."""
    if keras_would_shard():
        _keras_distribution().auto_shard_dataset = False
        warn(
            "The Keras distribution's auto_shard_dataset is now False, since this dataset is one process's "
            "share already. Any other dataset needs sharding by you. Pass auto_shard_dataset=False yourself "
            "to silence this."
        )
