"""Periodic releases on an unbounded space, whose confidence sets have many components."""

import numpy as np
import pytest

import jaxrepro as repro
from tests.support.periodic import create_periodic_model, find_accepted_points

N_SEEDS = 200


@pytest.mark.parametrize(
    ("frequency", "trend_noise", "truth"), [(1.0, 0.1, 40.0), (0.9, 0.03, -40.0), (3.0, 0.2, 400.0)]
)
def test_interval_spans_every_component_on_a_fine_grid(frequency, trend_noise, truth):
    model = create_periodic_model(frequency, trend_noise)
    for key in range(4):
        observed, options = model.simulate([truth], key=key), {"n_seeds": N_SEEDS, "key": key}
        accepted = find_accepted_points(frequency, trend_noise, observed, **options)
        interval = repro.confidence_interval(model, observed, "t", **options)
        tolerance = 0.01 * np.ptp(accepted)
        assert interval.low <= accepted.min() + tolerance
        assert interval.high >= accepted.max() - tolerance
        # A component can be narrower than the grid's spacing, so tightness is checked at the ends.
        ends = [witness["t"] for witness in interval.witnesses]
        assert ends == pytest.approx([interval.low, interval.high], abs=tolerance)
        assert np.all(repro.pvalues(model, observed, ends, **options) > 0.05)


@pytest.mark.slow
def test_pvalue_is_maximised_over_every_component_of_the_null():
    model = create_periodic_model(1.0, 0.1)
    for key in range(8):
        observed = model.simulate([40.0], key=key)
        # The targeted depth is one-sided for this null, but two-sided in `pvalues`.
        options = {"n_seeds": N_SEEDS, "key": key, "depth": "mahalanobis"}
        lower = 100 * observed[1] + 15
        grid = np.linspace(lower, lower + 20, 16_384)
        expected = repro.pvalues(model, observed, grid, **options).max()
        test = repro.hypothesis_test(model, observed, {"t": (lower, np.inf)}, **options)
        assert test.pvalue >= expected - 2 / (N_SEEDS + 1)


def test_a_saturating_release_is_not_searched_for_aliases(clamped_normal):
    evaluation_counts = [
        repro.confidence_interval(
            clamped_normal, clamped_normal.simulate([1, 1], key=key), "mu", n_seeds=N_SEEDS, key=key
        ).evaluations
        for key in range(50)
    ]
    # The ordinary sweeps evaluate about 500 candidates, and those for aliases over 1,000 more.
    assert np.quantile(evaluation_counts, 0.9) < 1000
