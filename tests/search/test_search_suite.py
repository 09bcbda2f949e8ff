"""A subset of the search suite. `python -m benchmarks search` runs all of it."""

from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from tests.support.search_suite.cases import CASES
from tests.support.search_suite.check import N_SEEDS, compare_with_oracle, compute_excess

RELEASE_COUNT = 12


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("name", ["heavy_clamping", "waves", "unknown_size", "log_scale"])
def test_the_search_matches_brute_force(name):
    result = compare_with_oracle(name, CASES[name](), RELEASE_COUNT)
    # The suite allows 1% of cases to miss slightly.
    max_misses = stats.binom.ppf(0.99, RELEASE_COUNT, 0.01)
    assert len(result.excess) == RELEASE_COUNT
    assert result.stale_count <= RELEASE_COUNT / 2, "the stored points must be recomputed"
    assert result.excess.max() <= 0.05
    assert np.sum(result.excess > 0.01) <= max_misses
    assert len(result.shortfall) > 0 and np.sum(result.shortfall > 2) <= max_misses


@pytest.mark.slow
@pytest.mark.optimised
def test_the_further_arm_of_a_curved_set_is_found():
    case, options = CASES["banana"](), {"n_seeds": N_SEEDS, "key": 27}
    observed = case.model.simulate(case.truth, key=27)
    assert repro.pvalues(case.model, observed, [[2.448, 6]], parameter="y", **options) > 0.05
    assert repro.confidence_interval(case.model, observed, "y", **options).high >= 6


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 4, 0),
        (0, 2, 0.5),
        (-inf, 2, 0.5),
        (-inf, inf, 0),
        (nan, 4, inf),
        (0, nan, inf),
        (nan, nan, inf),
        (inf, inf, inf),
        (4, 0, inf),
    ],
)
def test_the_check_fails_an_invalid_interval(low, high, expected):
    assert compute_excess(SimpleNamespace(low=low, high=high), 3) == expected
