"""Pure arithmetic: which record stands at a position, and which host takes it. No I/O."""
