"""What the manual's reference needs beyond mkdocstrings. It is no part of the package."""
