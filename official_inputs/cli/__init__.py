"""The `official-inputs` command. Nothing here imports TensorFlow until a command runs."""
