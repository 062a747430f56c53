import os

from benchmarks.network import enter_own_network

enter_own_network()  # Where that is allowed, no test can reach another machine, or be reached.

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_configure(config):
    # The process that only deals out the tests is spared TensorFlow's import, for which all would wait.
    if hasattr(config, "workerinput") or not config.getoption("numprocesses", None):
        config.pluginmanager.import_plugin("tests.fixtures")
