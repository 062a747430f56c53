import glob

from setuptools import Extension, setup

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

setup(ext_modules=[native_ops])
