"""Which record stands at a position, and which host takes it? Arithmetic, with no I/O."""
