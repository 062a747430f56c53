import configparser
import glob
import os
import sys

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# TensorFlow loads this library, and Python never imports it. It needs no header or library of either.
native_ops = Extension(
    "official_inputs.ops.native._ops",
    sources=sorted(glob.glob("official_inputs/ops/native/*.c")),
    depends=sorted(glob.glob("official_inputs/ops/native/*.h")),
    # A fused multiply and add would round differently from TensorFlow's ops.
    extra_compile_args=["-O3", "-ffp-contract=off", "-fno-fast-math", "-fvisibility=hidden"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # With no compiler, the plain ops do the same work.
)


class BuildKernel(build_ext):
    """On Linux, links with an empty library that has the name of TensorFlow's.

    The kernel then finds its symbols in the real one, which is loaded by then. TensorFlow 2.22 keeps them out
    of the global scope, and putting them there would expose its LLVM and protobuf to JAX and PyTorch.
    """

    def build_extension(self, extension: Extension) -> None:
        if sys.platform == "linux":
            name = "libtensorflow_framework.so.2"
            stand_in = os.path.join(self.build_temp, name)
            empty = ["-x", "c", os.devnull, f"-Wl,-soname,{name}"]
            self.compiler.link_shared_object([], stand_in, extra_postargs=empty)
            extension.extra_link_args = ["-Wl,--no-as-needed", stand_in]
        super().build_extension(extension)


def requirements() -> list[str]:
    """An extra can only add packages, so a variable is the way to ask for fewer."""
    config = configparser.ConfigParser(interpolation=None)
    config.read("setup.cfg", encoding="utf-8")
    core = config["options"]["install_requires"].strip().splitlines()
    is_lean = os.environ.get("OFFICIAL_INPUTS_LEAN", "0") not in ("", "0")
    return core if is_lean else core + config["options.extras_require"]["full"].strip().splitlines()


setup(ext_modules=[native_ops], cmdclass={"build_ext": BuildKernel}, install_requires=requirements())
