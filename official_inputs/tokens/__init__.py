"""Tokenizers, and the names in records of token ids. Converters and parsers share them."""
