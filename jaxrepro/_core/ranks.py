"""Conversions between Monte Carlo ranks, p-values and significance levels."""

import math
from typing import Any

# Absorbs rounding in a significance level such as 1 - 0.9.
_ALPHA_TOLERANCE = 1e-12


def rank_to_pvalue(rank: Any, n_draws: int) -> Any:
    """The p-value when `rank` of `n_draws` simulated values are as extreme as the observed one."""
    return (1 + rank) / (n_draws + 1)


def compute_min_rank(alpha: float, n_draws: int) -> int:
    """The smallest rank that a test at level `alpha` does not reject."""
    return math.floor(alpha * (n_draws + 1) * (1 + _ALPHA_TOLERANCE))


def compute_min_draws(alpha: float) -> int:
    """The smallest `n_draws` with which a test at level `alpha` can reject."""
    return math.ceil((1 - _ALPHA_TOLERANCE) / alpha) - 1


def is_rejected(pvalue: Any, alpha: float) -> Any:
    """Whether `pvalue` is at most `alpha`."""
    return pvalue <= alpha * (1 + _ALPHA_TOLERANCE)
