"""From a source and an order to a dataset of serialized records."""
