"""Images and masks to records: they are paired, the masks are surveyed, and their values become labels."""
