"""One kind of source and the run's settings, joined: batches of rows, and what can be said of them."""
