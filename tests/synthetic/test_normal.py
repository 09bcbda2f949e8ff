"""The normal model, against simulated releases and adaptive quadrature."""

import math

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from jaxrepro import synthetic
from jaxrepro.synthetic._design import Design
from jaxrepro.synthetic._likelihood import maximize_fresh_likelihood
from tests.support.synthetic_oracles import AdaptiveQuadrature, assert_close

PLUGIN, SHARED, FRESH = "plugin", "posterior_shared", "posterior_fresh"
SCHEMES = [(PLUGIN, None), (SHARED, 2), (FRESH, 2)]


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
@pytest.mark.parametrize(
    ("n", "m", "rows", "replications"),
    [(5, 1, 5, 100_000), (5, 3, 5, 100_000), (8, 4, 2, 100_000), (1000, 2, 1000, 4000)],
)
def test_coverage_equals_the_level(
    simulate_releases, assert_rate, scheme, exponent, n, m, rows, replications
):
    releases = simulate_releases(scheme, n, m, rows, exponent, replications)
    fit = synthetic.fit_normal(releases, scheme=scheme, n=n, prior_exponent=exponent)
    for interval, truth in (
        (fit.mean_interval(), 0),
        (fit.variance_interval(), 1),
        (fit.variance_interval(method="shortest"), 1),
    ):
        assert_rate((interval.low <= truth) & (truth <= interval.high), 0.95)


@pytest.mark.parametrize("scheme", [SHARED, FRESH])
def test_a_barely_proper_posterior_still_covers(simulate_releases, assert_rate, scheme):
    releases = simulate_releases(scheme, 6, 2, 9, -2.2, 100_000)
    fit = synthetic.fit_normal(releases, scheme=scheme, n=6, prior_exponent=-2.2)
    interval = fit.mean_interval(confidence_level=0.8)
    assert_rate((interval.low <= 0) & (interval.high >= 0), 0.8)
    assert_rate(fit.variance_interval(confidence_level=0.8).low > 1, 0.1)
    assert np.isnan(fit.variance).all()
    single = synthetic.fit_normal(releases[0], scheme=scheme, n=6, prior_exponent=-2.2)
    assert "no unbiased variance" in single.summary()


@pytest.mark.parametrize(("scheme", "exponent"), [(PLUGIN, None), (SHARED, 9), (FRESH, 9)])
def test_precision_matches_simulation(simulate_releases, assert_mean, scheme, exponent):
    releases = 3 * simulate_releases(scheme, 20, 3, 7, exponent, 200_000)
    fit = synthetic.fit_normal(releases, scheme=scheme, n=20, prior_exponent=exponent)
    exact = synthetic.precision(scheme, 20, m=3, n_synthetic=7, prior_exponent=exponent, sigma=3)
    assert_mean(fit.mean**2, exact.mean_variance)
    assert_mean(fit.mean_se**2, exact.mean_variance)
    assert_mean(fit.variance, 9)
    assert_mean((fit.variance - 9) ** 2, exact.unbiased_variance)
    for interval, length in (
        (fit.mean_interval(), exact.mean_length),
        (fit.variance_interval(), exact.equal_tailed_length),
        (fit.variance_interval(method="shortest"), exact.shortest_length),
    ):
        assert_mean(interval.high - interval.low, length)
    if scheme == FRESH:
        assert math.isnan(exact.mle_mse)
    else:
        errors = fit.maximum_likelihood().variance - 9
        assert_mean(errors, exact.mle_bias)
        assert_mean(errors**2, exact.mle_mse)


def test_more_released_rows_than_confidential_ones():
    exact = synthetic.precision(PLUGIN, 20, n_synthetic=100, sigma=2)
    assert_close(exact.mean_variance, 4 * (1 / 20 + 1 / 100))
    copy = np.random.default_rng(0).normal(size=100)
    fit = synthetic.fit_normal(copy, scheme=PLUGIN, n=20)
    assert_close(fit.mean_se**2, copy.var(ddof=1) * (1 / 20 + 1 / 100))


def test_moments_that_do_not_exist_are_not_given_as_numbers():
    no_second, no_first, no_root = (synthetic.precision("posterior", n) for n in (5, 3, 2))
    assert no_second.unbiased_variance == no_second.mle_mse == math.inf
    assert_close(no_second.mean_variance, (3 * 5 + 2 - 7) / (5 * (5 + 2 - 5)))
    assert no_first.mean_variance == no_first.shortest_length == no_first.mle_mse == math.inf
    assert math.isnan(no_first.unbiased_variance)
    assert no_first.mean_length < no_root.mean_length == math.inf


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
def test_tests_reject_exactly_outside_the_intervals(simulate_releases, scheme, exponent):
    release = simulate_releases(scheme, 9, 2, 9, exponent, 1)[0]
    fit = synthetic.fit_normal(release, scheme=scheme, n=9, prior_exponent=exponent)
    for test, interval in (
        (fit.test_mean, fit.mean_interval(confidence_level=0.9)),
        (fit.test_variance, fit.variance_interval(confidence_level=0.9)),
    ):
        endpoints = [interval.low, interval.high]
        assert_close(test(endpoints).pvalue, 0.1)
        assert_close(test(endpoints, alternative="greater").pvalue, [0.05, 0.95])
        assert_close(test(endpoints, alternative="less").pvalue, [0.95, 0.05])
    extreme = fit.test_mean(1e30)
    assert extreme.pvalue == extreme.resolution > 0
    assert "p-value < 1e-" in extreme.summary()


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES[:2])
def test_pooled_likelihood_and_its_maximum(simulate_releases, scheme, exponent):
    release = simulate_releases(scheme, 7, 2, 5, exponent, 1)[0]
    fit = synthetic.fit_normal(release, scheme=scheme, n=7, prior_exponent=exponent)
    oracle = AdaptiveQuadrature(7, 10, exponent)
    for mean, variance in (0, 1), (3, 0.2), (-40, 900), (0.2, 0.01):
        density = oracle.compute_joint_pdf(
            (fit.mean - mean) / math.sqrt(variance), fit.sum_of_squares / variance
        )
        assert_close(fit.log_likelihood(mean, variance), math.log(density / variance**1.5))
    estimate = fit.maximum_likelihood()
    search = optimize.minimize_scalar(lambda y: -fit.log_likelihood(estimate.mean, math.exp(y)))
    assert_close(estimate.variance, math.exp(search.x), rtol=1e-6)


def integrate_fresh_log_likelihood(release, n, exponent, mean, variance):
    rows, nu = release.shape[1], n + exponent - 3
    h = n * rows / (n + rows)
    x = mean + math.sqrt(variance / n) * np.linspace(-14, 14, 701)
    log_u = math.log(variance * (n - 1)) + math.sqrt(2 / (n - 1)) * np.linspace(-14, 14, 701)
    u = np.exp(log_u)[:, None]
    logs = stats.chi2.logpdf(u, n - 1, scale=variance) + np.log(u)
    logs = logs + stats.norm.logpdf(x, mean, math.sqrt(variance / n))
    for copy in release:
        squares = rows * copy.var()
        logs += math.log(h / math.pi) / 2 + special.gammaln((nu + rows) / 2)
        logs -= special.gammaln(nu / 2) + special.gammaln((rows - 1) / 2)
        logs += nu / 2 * np.log(u) + (rows - 3) / 2 * math.log(squares)
        logs -= (nu + rows) / 2 * np.log(u + squares + h * (copy.mean() - x) ** 2)
    scaled = np.exp(logs - logs.max())
    return logs.max() + math.log(integrate.trapezoid(integrate.trapezoid(scaled, x), log_u))


@pytest.mark.parametrize(("n", "rows"), [(5, 5), (20_000, 4), (30, 300)])
def test_fresh_likelihood_and_its_maximum(simulate_releases, n, rows):
    release = 50 + 4 * simulate_releases(FRESH, n, 3, rows, 2, 1)[0]
    fit = synthetic.fit_normal(release, scheme=FRESH, n=n, prior_exponent=2)
    estimate = fit.maximum_likelihood()
    for point in (50, 16), (53, 5), (estimate.mean, estimate.variance):
        expected = integrate_fresh_log_likelihood(release, n, 2, *point)
        assert_close(fit.log_likelihood(*point), expected, rtol=0, atol=1e-8)
    steps = np.array([-1e-3, 0, 1e-3])
    neighborhood = fit.log_likelihood(
        estimate.mean + steps[:, None], estimate.variance * (1 + steps)
    )
    assert neighborhood.argmax() == 4


def test_the_fresh_search_gives_the_pooled_estimate_for_one_copy():
    design = Design(FRESH, n=10, m=1, n_synthetic=10, prior_exponent=2.0)
    actual = maximize_fresh_likelihood(design, np.array([3.0]), np.array([7.0]))
    assert_close(actual, [3, 7 / 10.063789203], rtol=1e-8)


@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e-6), (0, 1e6)])
@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
def test_results_are_affine_equivariant(simulate_releases, scheme, exponent, shift, scale):
    release = simulate_releases(scheme, 5, 3, 5, exponent, 1)[0]
    reference, transformed = (
        synthetic.fit_normal(copies, scheme=scheme, n=5, prior_exponent=exponent)
        for copies in (release, shift + scale * release)
    )
    assert_close(
        (transformed.mean_interval().low - shift) / scale, reference.mean_interval().low, 1e-7
    )
    expected = scale**2 * reference.maximum_likelihood().variance
    assert_close(transformed.maximum_likelihood().variance, expected, rtol=1e-7)
