"""Comparisons of confidence intervals."""

import numpy as np


def get_endpoints(interval):
    return np.array([interval.low, interval.high])


def assert_endpoints_close(actual, expected):
    """Finite, and equal to within the search's tolerance of 1% of the width."""
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.01 * np.ptp(expected))
