"""Solvers, special functions and array routines."""
