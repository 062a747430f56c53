"""Functions of tensors that parsers are built from."""
