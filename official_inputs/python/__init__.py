"""Runs a user's Python in worker processes, seeded for each example. Nothing here loads TensorFlow."""
