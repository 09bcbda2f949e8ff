"""Timings and long studies. Run `python -m benchmarks --help`."""
