"""Parsers of token ids and text."""
