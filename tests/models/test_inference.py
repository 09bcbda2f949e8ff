"""Intervals and tests for extreme releases, and against classical methods."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support.model_oracles import simulate_logistic


def compute_count_interval(count, n, **setting):
    model = models.Proportion(n, noise.DiscreteLaplace(**setting))
    interval = repro.confidence_interval(model, count, "p", key=0)
    return interval.low, interval.high


def test_counts_outside_their_range_give_intervals_at_a_bound():
    low, high = compute_count_interval(-3, 20, scale=2)
    assert low == 0 < high < 0.4
    low, high = compute_count_interval(23, 20, scale=2)
    assert 0.6 < low < high == 1


def test_a_count_with_overwhelming_noise_gives_the_whole_range():
    assert compute_count_interval(10, 20, budget=noise.PureDP(1e-6)) == (0, 1)


def test_a_count_without_noise_is_near_clopper_pearson():
    assert compute_count_interval(7, 20, scale=1e-9) == pytest.approx((0.175, 0.575), abs=0.03)


def test_a_census_count_loses_no_digit():
    n = 331_449_281
    low, high = compute_count_interval(n - 100, n, scale=3)
    # About 100 failures, with a standard deviation of sqrt(100 + 18) for any large n.
    assert (n * (1 - high), n * (1 - low)) == pytest.approx((80, 124), abs=4)


def compute_normal_interval(observed, parameter="mu", unit=1.0, origin=0.0, **options):
    clamp, scale = (origin, origin + 3 * unit), (0.03 * unit, 0.09 * unit**2)
    model = models.ClampedNormal(100, clamp, noise.Gaussian(scale=scale))
    release = origin + observed[0] * unit, observed[1] * unit**2
    return repro.confidence_interval(
        model, release, parameter, depth="mahalanobis", key=0, **options
    )


@pytest.mark.slow
def test_negative_noisy_variances():
    interval = compute_normal_interval((1, -0.05))
    assert (interval.low, interval.high) == pytest.approx((0.92, 1.08), abs=0.03)
    assert compute_normal_interval((1, -0.5)).is_empty


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e6, 0), (1e-6, 0), (1, 1e6)])
@pytest.mark.slow
def test_the_normal_interval_in_any_units(unit, origin):
    interval = compute_normal_interval((1, 0.75), unit=unit, origin=origin)
    ends = (np.array([interval.low, interval.high]) - origin) / unit
    assert ends == pytest.approx((0.54, 1.18), abs=0.04)


@pytest.mark.slow
def test_data_concentrated_at_the_clamps_leave_the_parameters_unbounded():
    sigma, mu = compute_normal_interval((1.5, 2.2), "sigma"), compute_normal_interval((1.5, 2.2))
    assert 3 < sigma.low < 7
    assert (sigma.high, mu.low, mu.high) == (np.inf, -np.inf, np.inf)


def test_goodness_of_fit_without_noise_agrees_with_pearson():
    probabilities, counts = {1: 0.2, 2: 0.3, 3: 0.5}, pd.Series({3: 4900, 1: 2060, 2: 3040})
    model = models.GoodnessOfFit(10_000, probabilities, noise.Gaussian(scale=0))
    test = repro.hypothesis_test(model, counts, model.null, n_seeds=9999, key=0)
    pearson = stats.chisquare([2060, 3040, 4900], [2000, 3000, 5000]).pvalue
    assert test.pvalue == pytest.approx(pearson, abs=4 * np.sqrt(pearson * (1 - pearson) / 9999))


@pytest.mark.slow
def test_independence_finds_association_and_only_that():
    model = models.Independence(1000, ["f", "m"], ["yes", "no"], noise.DiscreteLaplace(scale=2))

    def compute_pvalue(table):
        return repro.hypothesis_test(model, table, model.null, n_seeds=199, key=0).pvalue

    assert compute_pvalue([[60, 140], [240, 560]]) > 0.5
    assert compute_pvalue([[100, 100], [200, 600]]) == 1 / 200
    shuffled = pd.DataFrame([[570, 230], [130, 70]], index=["m", "f"], columns=["no", "yes"])
    assert compute_pvalue(shuffled) == compute_pvalue([70, 130, 230, 570])


def test_bins_closed_on_the_right_give_the_binomial_pvalue():
    histogram = models.Histogram([-np.inf, 4, np.inf], closed="right")
    model = models.Release(models.Poisson(), histogram, 1000, noise.DiscreteLaplace(2))
    means = np.array([3.1, 3.84, 4, 4.17])
    pvalues = repro.pvalues(model, [629, 371], means, n_seeds=999, key=0)
    # Half the difference of the two counts has noise of variance dlaplace.var / 2.
    p = stats.poisson.cdf(4, means)
    deviation = np.sqrt(1000 * p * (1 - p) + stats.dlaplace.var(1 / 2) / 2)
    expected = np.clip(2 * stats.norm.sf(np.abs(629 - 1000 * p) / deviation), 1e-3, None)
    assert np.all(np.abs(pvalues - expected) < 4 * np.sqrt(expected / 999))


def test_the_mann_whitney_pivot_is_one_sided():
    model = models.MannWhitney(30, noise.Laplace(scale=(1e-3, 1e-3)))
    pvalue = repro.pvalues(model, [10, 60], [[0, 10]], depth=model.pivot, n_seeds=3999, key=0)[0]
    # Ties in U are broken by the noise, so the exact p-value lies between these two.
    x = np.arange(20.0)
    low, high = (
        stats.mannwhitneyu(np.r_[[5.5] * 9, last] + np.arange(10) / 100, x, method="exact").pvalue
        for last in (4.5, 5.5)
    )
    error = 4 * np.sqrt(high * (1 - high) / 3999)
    assert low - error < pvalue < high + error


@pytest.mark.slow
def test_a_small_logistic_release_fits_a_slope_of_the_wrong_sign():
    # The published intervals stop near -1 here, and a complete search goes on to the bound.
    observed, witness = [0.676, 1.118, 0.501, 0.368], [-10, 10, 45.7, 12.0]
    model, count = models.LogisticRegression(100, 1), 999
    (pvalue,) = repro.pvalues(model, observed, [witness], depth="mahalanobis", key=0)
    pool = np.vstack(
        [observed, simulate_logistic(np.random.default_rng(0), count, 100, 1, witness)]
    )
    distances = np.sum(np.linalg.svd(pool - pool.mean(axis=0), full_matrices=False)[0] ** 2, axis=1)
    expected = np.mean(distances >= distances[0])
    error = 4 * np.sqrt(expected * (1 - expected) / count)
    assert expected - error > 0.05
    assert pvalue == pytest.approx(expected, abs=np.sqrt(2) * error)
