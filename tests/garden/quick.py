"""A fixture for modules that build Model Garden's models. Import it, and it applies to all their tests."""

import pytest
import tensorflow.compat.v2 as tf  # The module that tf_keras looks its functions up in.


@pytest.fixture(autouse=True)
def layers_as_written(monkeypatch):
    """tf_keras has AutoGraph rewrite each class of layer, which takes seconds, and these need none of it."""
    unconverted = tf.autograph.experimental.do_not_convert
    monkeypatch.setattr(tf.__internal__.autograph, "tf_convert", lambda call, *_, **__: unconverted(call))
