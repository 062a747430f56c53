"""The fixtures, and how TensorFlow is set up in a process that runs tests. `conftest.py` loads it."""

import gc
import os
import sys

import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from official_inputs.compat import tensorflow as private
from official_inputs.order import shuffles
from official_inputs.parsing import parser
from tests.fake_bucket import FakeBucket
from tests.processes import trace_quickly
from tests.support import write_numbered

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def _datasets_are_optimized():
    """Grappler rewrites `log(x + 1)` as `log1p(x)`, which doesn't round a tiny `x` away."""
    rewritable = tf.autograph.experimental.do_not_convert(lambda x: 2 * tf.math.log(x + 1))
    return bool(tf.data.Dataset.from_tensors(1e-10).map(rewritable).get_single_element())


@pytest.fixture(autouse=True, scope="session")
def _tensorflow(request):
    """Builds pipelines as a user's process does if any chosen test is marked `grappler`, or else quicker."""
    as_for_users = any(item.get_closest_marker("grappler") for item in request.session.items)
    if not as_for_users:
        trace_quickly()
        # There are two devices, but only a few tests have a strategy, which is noticed without this.
        private.has_several_devices = lambda: False
    # Datasets keep the optimizer that TensorFlow started with. Models and other functions always go without.
    tf.zeros([])
    if not as_for_users:  # TensorFlow would wrap each eager op in a function, and run all passes on that.
        pywrap_tfe.TFE_ContextSetRunEagerOpAsFunction(context.context()._handle, False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    assert _datasets_are_optimized() == as_for_users, "Did a test module run an op as it was imported?"


def pytest_runtest_logstart():
    # Tracing makes millions of objects, and each collection would go through all that are still there.
    gc.disable()
    gc.freeze()


def pytest_runtest_logfinish():
    gc.collect()  # Traced functions stay registered until then, and slow down each new iterator.


@pytest.fixture(autouse=True, scope="session")
def _own_index_folder(tmp_path_factory):
    os.environ["OFFICIAL_INPUTS_CACHE"] = str(tmp_path_factory.mktemp("index"))


@pytest.fixture(autouse=True)
def _own_parser_registry(monkeypatch):
    monkeypatch.setattr(parser, "_registered", {})


@pytest.fixture(autouse=True)
def _restore_global_state():
    """Training an experiment sets both."""
    yield
    if tf_keras := sys.modules.get("tf_keras"):  # A lean install has none.
        tf_keras.mixed_precision.set_global_policy("float32")
    tf.random.set_seed(None)


@pytest.fixture
def ten_records(tmp_path):
    return write_numbered(tmp_path / "ten", [3, 0, 7])


@pytest.fixture
def small_pool(monkeypatch):
    """Brings lanes and windows down to the size of a test, which would otherwise fit in one window."""
    monkeypatch.setattr(shuffles, "POOL_RECORDS", 96)
    monkeypatch.setattr(shuffles, "LANE_COUNTS", (12, 6))
    monkeypatch.setattr(shuffles, "MAX_OPEN_LANES", 4)


@pytest.fixture(scope="session")
def _fake_bucket():
    return FakeBucket()


@pytest.fixture
def bucket(_fake_bucket, monkeypatch):
    monkeypatch.setattr(shuffles, "REMOTE_BLOCK_BYTES", 2**20)
    _fake_bucket.reset()
    return _fake_bucket


@pytest.fixture
def remote(bucket, tmp_path):
    """An empty bucket of the test's own."""
    return f"gs://{tmp_path.name}"


@pytest.fixture(scope="session")
def two_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
