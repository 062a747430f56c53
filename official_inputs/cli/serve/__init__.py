"""Runs the servers of a tf.data service."""

# Each is a module like a command's.
SUBCOMMANDS = ("dispatcher", "worker", "local")
