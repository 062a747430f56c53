"""Writes docs/reference from the code, and helps MkDocs. It is no part of the package."""
