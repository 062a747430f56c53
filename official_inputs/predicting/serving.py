"""`export --format=model`: a SavedModel from image files' bytes to answers."""

from typing import Any

import tensorflow as tf
from official.core import export_base

from official_inputs.ops.as_converted import stretched
from official_inputs.predicting.image_predictor import ImagePredictor
from official_inputs.predicting.model_folder import open_model
from official_inputs.predicting.outputs import destination_of
from official_inputs.predicting.request import Request


class _Module(export_base.ExportModule):
    """Model Garden's modules for vision decode and normalise in a fixed way, so this has our parser."""

    def __init__(self, predictor: ImagePredictor) -> None:
        preprocess, bits = predictor.preprocess_function(), predictor.bits

        def answer(encoded: tf.Tensor, model: Any) -> dict[str, tf.Tensor]:
            if bits != 16:
                encoded = tf.map_fn(lambda each: stretched(each, bits), encoded)
            return predictor.serve(preprocess(encoded))

        # Given the Keras model, saving would trace each of its layers again.
        super().__init__(None, tf.Module(), answer)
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
    """Writes the SavedModel. Returns its symbolic outputs."""
    predictor, weights = open_model(request)
    if not isinstance(predictor, ImagePredictor):
        raise ValueError(
            f"--format=model is for models of images, and {request.model_dir} holds another kind. Use "
            "`official-inputs predict`."
        )
    output = destination_of(request, "export", is_folder=True)
    module = _Module(predictor)
    weights.restore()
    with output.writing() as folder:
        export_base.export(module, ["image_bytes"], folder, timestamped=False)
    return module.serve.get_concrete_function().structured_outputs
