"""Choosing a release's settings before any budget is spent."""
