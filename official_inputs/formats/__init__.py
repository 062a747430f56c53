"""What is in these files? One module for each format, with no TensorFlow."""
