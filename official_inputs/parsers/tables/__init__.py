"""Parsers of tables, a batch at a time."""
