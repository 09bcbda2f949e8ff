"""Errors, validation, labels, keys and formatting."""
