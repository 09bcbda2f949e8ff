"""Plots of results. Each function draws on `ax`, or on a new figure, and returns the axes.

They need matplotlib, from the `plot` extra.
"""

from ._forest import forest
from ._null_distribution import null_distribution
from ._releases import simulated_releases
from ._sets import confidence_set, pvalue_curve
from ._sweeps import coverage, power, rejection_map, width

__all__ = [
    "confidence_set",
    "coverage",
    "forest",
    "null_distribution",
    "power",
    "pvalue_curve",
    "rejection_map",
    "simulated_releases",
    "width",
]
