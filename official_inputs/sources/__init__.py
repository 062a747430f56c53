"""What there is to read: files, their index, and the sources made of them."""
