"""Runs inside the training process, with only the standard library and torch."""
