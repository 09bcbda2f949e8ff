"""Regression on rows in which every column is synthetic."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from statsmodels.regression.linear_model import OLS

from jaxrepro import synthetic
from tests.support.synthetic_oracles import (
    assert_close,
    compute_slope_cutoff,
    compute_slope_tail,
    draw_regression_samples,
    fit_least_squares,
    synthesize_tables,
)

SLOPES = np.array([1.0, -0.5, 0.0])
CONTRASTS = np.array([[1.0, 1.0, 0.0], [0.0, 1.0, -3.0]])


def fit_slopes(copies, n):
    return synthetic.fit_multivariate(copies, scheme="plugin", n=n).regress(0)


def draw_table(rows, p):
    return np.random.default_rng(0).normal(size=(rows, p + 1))


def compute_cutoff(n, rows, p, level=0.95):
    """The half-width of the library's first interval, over `sqrt(RSS * inv(Sxx)[0, 0])`."""
    table = draw_table(rows, p)
    slopes, squares, inverse = fit_least_squares(table)
    high = fit_slopes(table, n).coefficient_intervals(confidence_level=level).high
    return (high - slopes)[0] / np.sqrt(squares * inverse[0, 0])


def simulate_full_releases(distribution, n, rows, count):
    generator = np.random.default_rng(0)
    samples = draw_regression_samples(distribution, n, SLOPES, 2 * count, generator)[:count]
    assert len(samples) == count
    return synthesize_tables(samples, rows, generator)


@pytest.mark.parametrize(
    ("n", "rows", "p", "expected"), [(12, 12, 3, 1.296), (40, 400, 2, 0.349), (30, 8, 4, 1.992)]
)
def test_cutoffs_match_simulated_reference_values(n, rows, p, expected):
    # The references have a Monte Carlo error of 0.2%.
    assert_close(compute_cutoff(n, rows, p), expected, rtol=0.002)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
@pytest.mark.parametrize(
    ("n", "rows", "p"),
    [
        (12, 12, 3),
        (40, 400, 2),
        (30, 8, 4),
        (3, 3, 1),
        (3, 50_000, 1),
        (10**6, 4, 2),
        (10**5, 10**5, 5),
    ],
)
def test_cutoffs_match_adaptive_quadrature(n, rows, p, level):
    expected = compute_slope_cutoff(n, rows, p, level) / np.sqrt(rows - 1 - p)
    assert_close(compute_cutoff(n, rows, p, level), expected, rtol=1e-8)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 6), st.integers(2, 300), st.integers(2, 300), st.integers(1, 6))
def test_joint_pvalues_match_least_squares_and_adaptive_quadrature(p, extra_n, extra_rows, rank):
    n, rows, rank = p + extra_n, p + extra_rows, min(rank, p)
    table, contrasts = draw_table(rows, p), np.random.default_rng(1).normal(size=(rank, p))
    reference = OLS(table[:, 0], np.c_[np.ones(rows), table[:, 1:]]).fit()
    statistic = reference.f_test(np.c_[np.zeros(rank), contrasts]).fvalue
    fit = fit_slopes(table, n)
    assert_close(fit.coefficients, reference.params[1:], rtol=1e-8)
    assert_close(fit.test_coefficients().statistic, reference.tvalues[1:], rtol=1e-8)
    test = fit.test_joint(contrasts)
    assert_close(test.statistic, statistic, rtol=1e-8)
    assert_close(test.pvalue, compute_slope_tail(statistic, n, rows, p, rank), rtol=1e-8)


@pytest.mark.parametrize("distribution", ["binary", "skewed"])
@pytest.mark.parametrize(
    ("n", "m", "rows"), [(12, 1, 6), (30, 5, 2), (8, 1, 40), (12, 5, 12), (40, 1, 400)]
)
def test_coverage_equals_the_level(assert_rate, distribution, n, m, rows):
    """The library's cut-offs are read from one fit, and applied in NumPy to 20,000 releases."""
    releases = simulate_full_releases(distribution, n, m * rows, 20_000)
    slopes, squares, inverse = fit_least_squares(releases)
    fit = fit_slopes(releases[0].reshape(m, rows, 4), n)
    assert_close(fit.coefficients, slopes[0], rtol=1e-7)
    for matrix, intervals in (
        (np.eye(3), fit.coefficient_intervals()),
        (CONTRASTS, fit.contrast_intervals(CONTRASTS)),
    ):
        scales = np.sqrt(squares[:, None] * np.vecdot(matrix @ inverse, matrix))
        cutoffs = (intervals.high - intervals.low) / 2 / scales[0]
        assert_rate(np.abs((slopes - SLOPES) @ matrix.T) <= cutoffs * scales, 0.95)
    for method in "equal_tailed", "shortest":
        interval, ratio = fit.variance_interval(method=method), squares / squares[0]
        assert_rate((ratio * interval.low <= 4) & (ratio * interval.high >= 4), 0.95)
    for matrix in np.eye(3), CONTRASTS:
        errors, test = (slopes - SLOPES) @ matrix.T, fit.test_joint(matrix, matrix @ SLOPES)
        precision = np.linalg.inv(matrix @ inverse @ matrix.T)
        statistics = np.vecdot(errors, np.matvec(precision, errors)) / squares
        statistics *= (m * rows - 4) / len(matrix)
        assert_close(test.statistic, statistics[0], rtol=1e-7)
        assert_rate(statistics <= test.pivot_distribution.ppf(0.95), 0.95)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "rows"), [(40, 16), (20, 60)])
def test_the_variance_and_the_covariance_are_unbiased(assert_mean, n, rows):
    fits = [fit_slopes(release, n) for release in simulate_full_releases("binary", n, rows, 6000)]
    assert_mean([fit.variance for fit in fits], 4)
    errors = np.array([fit.coefficients for fit in fits]) - SLOPES
    assert_mean(errors[:, :, None] * errors[:, None] - [fit.covariance for fit in fits], 0)


def test_the_variance_interval_matches_adaptive_quadrature():
    n, rows, p = 9, 25, 2
    fit = fit_slopes(draw_table(rows, p), n)
    interval = fit.variance_interval()
    for endpoint, expected in (interval.high, 0.025), (interval.low, 0.975):
        product = (n - 1) * fit.sum_of_squares / endpoint
        probability = integrate.quad(
            lambda b, x=product: stats.chi2.pdf(b, n - 1 - p) * stats.chi2.cdf(x / b, rows - 1 - p),
            0,
            200,
            epsabs=1e-11,
            epsrel=1e-11,
        )[0]
        assert_close(probability, expected, rtol=1e-8)


def test_tests_reject_exactly_outside_the_intervals():
    fit = fit_slopes(draw_table(20, 3), 11)
    intervals = fit.coefficient_intervals(confidence_level=0.9)
    assert_close(fit.test_coefficients(intervals.low).pvalue, 0.1)
    assert_close(fit.test_coefficients(intervals.low, alternative="greater").pvalue, 0.05)
    high = fit.contrast_intervals(CONTRASTS, confidence_level=0.9).high
    assert_close(fit.test_contrasts(CONTRASTS, high, alternative="less").pvalue, 0.05)
    assert_close(fit.test_joint(CONTRASTS[:1], high[:1]).pvalue, 0.1)
    assert_close(fit.test_variance(fit.variance_interval().low).pvalue, 0.05)


def test_the_joint_test_agrees_with_the_simulated_wilks_test(assert_rate):
    model = synthetic.fit_multivariate(draw_table(15, 3), scheme="plugin", n=9)
    simulated = model.test_regression(0, n_draws=49_999, key=0)
    exact = model.regress(0).test_joint(np.eye(3))
    assert_rate(simulated.null_distribution <= simulated.statistic, exact.pvalue)


def test_unused_columns_and_the_column_order_do_not_matter():
    frame = pd.DataFrame(draw_table(20, 4), columns=["age", "y", "unused", "income", "visits"])
    model = synthetic.fit_multivariate([frame[:10], frame[10:]], scheme="plugin", n=12)
    fit = model.regress("y", ["income", "age"])
    expected = fit_slopes(frame[["y", "income", "age"]].to_numpy(), 12)
    assert (fit.response, fit.names) == ("y", ("income", "age"))
    assert_close(fit.coefficient_intervals().low, expected.coefficient_intervals().low)
    assert_close(fit.variance_interval().low, expected.variance_interval().low)
    assert model.regress("y").names == ("age", "unused", "income", "visits")


def test_the_summary_gives_no_number_for_the_intercept():
    frame = pd.DataFrame(draw_table(20, 2), columns=["y", "<b>age", "income"])
    fit = fit_slopes(frame, 12)
    title, _, *rows, assumption, note = fit.summary().splitlines()
    assert title == "Regression of y (plugin, n = 12, 1 copy of 20 rows)"
    assert [row.split()[0] for row in rows] == ["<b>age", "income", "Residual"]
    assert_close(float(rows[1].split()[-1]), fit.coefficient_intervals().high[1], rtol=1e-5)
    assert "every column is synthetic" in assumption
    assert "intercept" in note
    assert not any(character.isdigit() for character in note)
    assert "&lt;b&gt;age" in fit._repr_html_()


def test_the_smallest_release_has_intervals_but_no_finite_standard_errors():
    fit = fit_slopes(draw_table(4, 2), 12)
    assert np.isinf(fit.standard_errors).all()
    assert np.isfinite(fit.coefficient_intervals().high).all()


def test_fit_regression_refuses_a_fully_synthetic_file_of_another_size():
    release = simulate_full_releases("skewed", 40, 400, 1)[0]
    with pytest.raises(ValueError, match=r"400 rows but n = 40.*regress"):
        synthetic.fit_regression(release[:, 0], release[:, 1:], scheme="plugin", n=40)
