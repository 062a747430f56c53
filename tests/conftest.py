import gc
import os

from benchmarks.network import enter_own_network

enter_own_network()  # Where that is allowed, no test can reach another machine, or be reached.

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import pytest
import tensorflow as tf
import tf_keras

from official_inputs.order import geometry
from official_inputs.parsers import registry
from tests.support import write_numbered

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
# Datasets keep the optimizer that TensorFlow started with. Only models and other functions go without.
tf.zeros([])
tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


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
    monkeypatch.setattr(registry, "_registered", {})


@pytest.fixture(autouse=True)
def _restore_global_state():
    """Training an experiment sets both."""
    yield
    tf_keras.mixed_precision.set_global_policy("float32")
    tf.random.set_seed(None)


@pytest.fixture
def grappler():
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


@pytest.fixture
def ten_records(tmp_path):
    return write_numbered(tmp_path / "ten", [3, 0, 7])


@pytest.fixture
def small_pool(monkeypatch):
    """Brings lanes and windows down to the size of a test, which would otherwise fit in one window."""
    monkeypatch.setattr(geometry, "POOL_RECORDS", 96)
    monkeypatch.setattr(geometry, "LANE_COUNTS", (12, 6))
    monkeypatch.setattr(geometry, "MAX_STREAMED_LANES", 4)


@pytest.fixture(scope="session")
def two_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
