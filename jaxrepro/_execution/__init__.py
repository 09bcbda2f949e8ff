"""Batches, devices, progress and compilation."""
