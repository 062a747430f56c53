"""Adapters for training frameworks, and the resuming that they share with Model Garden's trainer."""
