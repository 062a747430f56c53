"""The built-in experiments. Importing this registers them with Model Garden."""

from official_inputs.garden.experiments import digits, small_classifier, small_retinanet  # noqa: F401
