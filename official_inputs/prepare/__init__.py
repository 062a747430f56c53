"""What becomes of a format's batches? The steps that all formats share, and the one writer."""
