"""Image files: finding them with their labels, and reading them. Nothing here loads TensorFlow early."""
