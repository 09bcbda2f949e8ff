"""Each fast path agrees with a slower one that shares none of its arithmetic."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from jaxrepro import synthetic
from jaxrepro.synthetic._inflated_f import LogInflatedF, build_spectral_form
from tests.support.synthetic_oracles import assert_close

SEEDED = settings(max_examples=30, derandomize=True, deadline=None, database=None)
DOFS = st.floats(0.5, 10).map(lambda exponent: float(round(10**exponent)))


@SEEDED
@given(st.integers(1, 50), DOFS, DOFS, st.none() | DOFS, st.floats(-6, 6))
@example(1, 1.0, 1.0, 1e12, 6.0)
@example(4, 1e9, 30.0, None, 0.0)
@example(1, 1e12, 1e10, None, 0.0)
def test_quadrature_agrees_with_fourier_inversion(rank, residual_dof, dof, divisor_dof, exponent):
    pivot = LogInflatedF(rank, residual_dof, 1.0, 10**exponent, dof, divisor_dof)
    for probability in 1e-10, 0.05, 0.5, 0.999, 1 - 1e-10:
        quantile = pivot.ppf(probability)
        for distribution in pivot, build_spectral_form(pivot):
            assert_close(distribution.cdf(quantile), probability, rtol=0, atol=1e-12)


def test_a_large_array_of_nulls_agrees_with_single_ones():
    fit = synthetic.fit_normal([3, 1, 4, 1, 5, 9], scheme="plugin", n=6)
    nulls = np.linspace(-20, 20, 5000)
    expected = [fit.test_mean(null).pvalue for null in nulls[::500]]
    assert_close(fit.test_mean(nulls).pvalue[::500], expected, rtol=0, atol=1e-12)


@SEEDED
@given(
    st.sampled_from([50, 4096, 4097, 4100, 20_000]),
    st.sampled_from([1, 0.1, 0.03, 1e-3, 1e-6]),
    st.sampled_from([1, 1e-120, 1e120]),
    st.sampled_from(["random", "sorted", "collinear after the first block"]),
)
def test_long_tables_match_one_least_squares_solve(n, noise_sd, scale, arrangement):
    x, z, noise = np.random.default_rng(0).normal(size=(3, n))
    x = np.sort(x) if arrangement == "sorted" else x
    if arrangement.startswith("collinear"):
        z[4096:] = x[4096:]
    predictors, y = np.c_[np.ones(n), x + 3, z], 1 + x - 2 * z + noise_sd * noise
    coefficients, (squares,), *_ = np.linalg.lstsq(predictors, y)
    partial = synthetic.fit_regression(scale * y, scale * predictors, scheme="plugin")
    table = scale * np.c_[y, predictors[:, 1:]]
    full = synthetic.fit_multivariate(table, scheme="plugin", n=n).regress(0)
    for fit, expected in (partial, coefficients), (full, coefficients[1:]):
        assert_close(fit.coefficients, expected, rtol=1e-11)
        assert_close(fit.sum_of_squares, scale**2 * squares, rtol=1e-11 + 1e-14 / noise_sd)


@pytest.mark.parametrize("n", [4097, 20_000])
def test_a_long_table_gives_its_moments_or_is_refused(n):
    rows = np.random.default_rng(0).normal([1e6, 0, -5], [1, 1e-4, 1e4], (n, 3))
    fit = synthetic.fit_multivariate(rows, scheme="plugin", n=n)
    assert_close(fit.mean, rows.mean(axis=0), rtol=1e-10)
    assert_close(fit.covariance, np.cov(rows.T), rtol=1e-9)
    for column in np.full(n, 0.1), rows[:, 2] / 3:
        with pytest.raises(ValueError, match="singular"):
            synthetic.fit_multivariate(np.c_[rows, column], scheme="plugin", n=n)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_missing_value_is_found_in_a_long_strided_table(value):
    rows = np.random.default_rng(0).normal(size=(20_000, 4))
    rows[19_998, 2] = value
    with pytest.raises(ValueError, match=r"X has missing.*\[19998, 1\]"):
        synthetic.fit_regression(rows[:, 0], rows[:, 1:], scheme="plugin")


@pytest.mark.parametrize("shape", [(7000, 1, 10), (3, 2, 1, 40_000)])
def test_a_large_batch_gives_each_releases_moments(shape):
    releases = np.random.default_rng(0).normal(1e3, 1, shape)
    fit = synthetic.fit_normal(releases, scheme="plugin", n=10)
    assert_close(fit.mean, releases.mean(axis=(-2, -1)), rtol=1e-13)
    assert_close(fit.variance, releases.var(axis=(-2, -1), ddof=1), rtol=1e-11)
