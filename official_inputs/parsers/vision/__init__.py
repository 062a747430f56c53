"""Parsers of images and their objects."""
