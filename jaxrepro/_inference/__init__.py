"""The public inference functions and their results."""
