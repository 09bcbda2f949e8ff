"""An independent NumPy synthesis, and comparisons at the scale of Monte Carlo error."""

import math

import numpy as np
import pytest

# A correct result deviates by this many standard errors once in 16,000 comparisons.
STANDARD_ERRORS = 4


def _simulate_releases(scheme, n, m, rows, exponent, replications, seed=0):
    generator = np.random.default_rng(seed)
    sample = generator.standard_normal((replications, 1, n))
    mean, variance = sample.mean(-1, keepdims=True), sample.var(-1, ddof=1, keepdims=True)
    if scheme != "plugin":
        draws = (replications, m if scheme == "posterior_fresh" else 1, 1)
        variance = variance * (n - 1) / generator.chisquare(n + exponent - 3, draws)
        mean = generator.normal(mean, np.sqrt(variance / n))
    return generator.normal(mean, np.sqrt(variance), (replications, m, rows))


def _assert_rate(events, expected):
    error = math.sqrt(expected * (1 - expected) / len(events))
    assert np.all(np.abs(np.mean(events, axis=0) - expected) < STANDARD_ERRORS * error)


def _assert_mean(values, expected):
    error = np.std(values, axis=0) / math.sqrt(len(values))
    assert np.all(np.abs(np.mean(values, axis=0) - expected) < STANDARD_ERRORS * error)


@pytest.fixture
def simulate_releases():
    """Releases from a standard normal population, of shape (replications, m, rows)."""
    return _simulate_releases


@pytest.fixture
def assert_rate():
    return _assert_rate


@pytest.fixture
def assert_mean():
    return _assert_mean
