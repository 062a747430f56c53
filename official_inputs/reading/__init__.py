"""How do a source's bytes become rows? By blocks, from the files or from memory."""
