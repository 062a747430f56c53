"""The pipeline on the tf.data service: what its workers run, how trainers read it, and its servers."""
