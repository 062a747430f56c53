"""From a model folder to answers: `predict`, and `export --format=model`. A module for each task."""
