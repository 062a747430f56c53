"""`export --format=model`: a SavedModel from image files' bytes to answers."""

import contextlib
from typing import Any

import tensorflow as tf
from official.core import export_base

from official_inputs.files.access import scratch_path
from official_inputs.files.storage import gfile
from official_inputs.predicting.image_predictor import ImagePredictor
from official_inputs.predicting.model_folder import open_model
from official_inputs.predicting.request import Request

_OF_SAVED_MODELS = {"saved_model.pb", "fingerprint.pb", "variables", "assets"}


class _Module(export_base.ExportModule):
    """Model Garden's modules for vision decode and normalise in a fixed way, so this has our parser."""

    def __init__(self, predictor: ImagePredictor) -> None:
        preprocess = predictor.preprocess_function()
        # Given the Keras model, saving would trace each of its layers again.
        super().__init__(None, tf.Module(), lambda encoded, model: predictor.serve(preprocess(encoded)))
        self._signature = self.serve.get_concrete_function()
        self.model.weights = list(predictor.model.variables)
        labels = range(predictor.task.task_config.model.num_classes)
        self.class_names = tf.Variable(list(map(predictor.description.name_of, labels)), trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, name="encoded")])
    def serve(self, encoded: tf.Tensor) -> dict[str, tf.Tensor]:
        return self.inference_step(encoded)

    def get_inference_signatures(self, function_keys: dict[str, str]) -> dict[str, Any]:
        return dict.fromkeys(function_keys.values(), self._signature)


def export_model(request: Request) -> dict[str, tf.Tensor]:
    """Writes the SavedModel in place of any earlier one. Returns its symbolic outputs."""
    output = request.output.rstrip("/")
    _refuse_other_files(output)
    predictor, weights = open_model(request)
    if not isinstance(predictor, ImagePredictor):
        raise ValueError(
            f"--format=model is for models of images, and {request.model_dir} holds another kind. Use "
            "`official-inputs predict`."
        )
    module = _Module(predictor)
    weights.restore()
    with scratch_path(output) as temporary:
        try:
            export_base.export(module, ["image_bytes"], temporary, timestamped=False)
            if gfile().exists(output):
                gfile().rmtree(output)
            gfile().rename(temporary, output)
        finally:
            with contextlib.suppress(tf.errors.NotFoundError):
                gfile().rmtree(temporary)
    return module.serve.get_concrete_function().structured_outputs


def _refuse_other_files(output: str) -> None:
    if not gfile().exists(output):
        return
    if gfile().isdir(output):
        names = {name.rstrip("/") for name in gfile().listdir(output)}
        if not names or {"saved_model.pb"} <= names <= _OF_SAVED_MODELS:
            return
    raise ValueError(f"--output={output} exists, and is more than a SavedModel. Choose a new folder.")
