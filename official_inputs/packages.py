"""The packages that a lean install leaves out, and the error that names one."""

import contextlib
from collections.abc import Iterator

_SAME_VERSION = "of the same version as TensorFlow"
_SAME_NAME = ("jax", "lxml", "matplotlib", "pyarrow", "pycocotools", "sentencepiece", "tokenizers", "torch")
# For each module, its package and what else there is to know.
_OPTIONAL = {
    "official": ("tf-models-official", "which needs TensorFlow 2.20"),
    "orbit": ("tf-models-official", "which needs TensorFlow 2.20"),
    "tf_keras": ("tf-keras", _SAME_VERSION),
    "tensorflow_text": ("tensorflow-text", _SAME_VERSION),
    "tensorflow_datasets": ("tensorflow-datasets importlib_resources", ""),
    "distributed": ("distributed", "which is Dask's"),
    "cv2": ("opencv-python-headless", ""),
    "sklearn": ("scikit-learn", ""),
    **{name: (name, "") for name in _SAME_NAME},
}


class MissingPackage(ModuleNotFoundError):
    """Its message says what to install."""


@contextlib.contextmanager
def needed_by(feature: str) -> Iterator[None]:
    """Names `feature` and the way out, if an import inside the block misses an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if isinstance(error, MissingPackage) or module not in _OPTIONAL:
            raise
        packages, remark = _OPTIONAL[module]
        raise MissingPackage(
            f"{feature} needs {packages.split()[0]}, which is not installed. "
            f"Run `pip install {packages}`{remark and ', '}{remark}.",
            name=error.name,
        ) from None
