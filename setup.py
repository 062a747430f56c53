import configparser
import os

from setuptools import setup


def requirements() -> list[str]:
    """An extra can only add packages, so a variable is the way to ask for fewer."""
    config = configparser.ConfigParser(interpolation=None)
    config.read("setup.cfg", encoding="utf-8")
    core = config["options"]["install_requires"].strip().splitlines()
    is_lean = os.environ.get("OFFICIAL_INPUTS_LEAN", "0") not in ("", "0")
    return core if is_lean else core + config["options.extras_require"]["full"].strip().splitlines()


setup(install_requires=requirements())
