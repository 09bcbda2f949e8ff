"""Repeating a procedure over simulated releases."""
