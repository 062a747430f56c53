import os

import tests.uncollected  # noqa: F401
from benchmarks.network import enter_own_network

enter_own_network()  # Where that is allowed, no test can reach another machine, or be reached.

os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true")
# TensorFlow reads these as it is imported. It then retries at once, and fetches 1 MiB at a time.
os.environ.update(GCS_RETRY_CONFIG_INIT_DELAY_TIME_US="0", GCS_READ_CACHE_BLOCK_SIZE_MB="1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_configure(config):
    # The process that only deals out the tests is spared TensorFlow's import, for which all would wait.
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        config.pluginmanager.import_plugin("tests.fixtures")
