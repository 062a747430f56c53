"""Text, or ids that are already there, as records of token ids."""
