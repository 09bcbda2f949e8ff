"""Regression with a synthesized response."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

from jaxrepro import synthetic
from tests.support.synthetic_oracles import AdaptiveQuadrature, assert_close

PLUGIN, SHARED, FRESH = "plugin", "posterior_shared", "posterior_fresh"
SCHEMES = [(PLUGIN, None), (SHARED, 8), (FRESH, 8)]
TRUTH = np.array([1.0, -2.0, 0.5])
X = np.column_stack([np.ones(7), np.arange(7), np.arange(7) ** 2])


def fit_simulated_release(scheme, exponent, predictors=X, replication=0, m=3):
    noise = np.random.default_rng(replication).normal(scale=2, size=len(predictors))
    y = np.asarray(predictors)[:, :3] @ TRUTH + noise
    options = {"scheme": scheme, "prior_exponent": exponent}
    copies = synthetic.synthesize_response(y, predictors, m=m, key=replication, **options)
    return synthetic.fit_regression(copies, predictors, **options)


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
@pytest.mark.optimised
@pytest.mark.slow
def test_intervals_tests_and_estimates_are_calibrated(assert_rate, assert_mean, scheme, exponent):
    fits = [fit_simulated_release(scheme, exponent, replication=index) for index in range(2000)]
    intervals = [fit.coefficient_intervals(confidence_level=0.8) for fit in fits]
    assert_rate([(interval.low <= TRUTH) & (interval.high >= TRUTH) for interval in intervals], 0.8)
    intervals = [fit.variance_interval(confidence_level=0.8) for fit in fits]
    assert_rate([interval.low <= 4 <= interval.high for interval in intervals], 0.8)
    assert_mean([fit.variance for fit in fits], 4)
    errors = [np.outer(fit.coefficients - TRUTH, fit.coefficients - TRUTH) for fit in fits]
    assert_mean(np.array(errors) - [fit.covariance for fit in fits], 0)

    contrasts = np.array([[1, 1, 0], [0, 1, -3]])
    tests = [fit.test_joint(contrasts, contrasts @ TRUTH, n_draws=19, key=0) for fit in fits]
    for tail in 0.5, 0.1:
        # The p-value decreases in the statistic, so one accurate value checks each quantile.
        index = np.argsort([test.statistic for test in tests])[round(len(tests) * (1 - tail))]
        pvalue = fits[index].test_joint(contrasts, contrasts @ TRUTH, key=0).pvalue
        assert_rate(np.arange(len(tests)) < tail * len(tests), pvalue)


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
def test_an_intercept_alone_is_the_normal_model(simulate_releases, scheme, exponent):
    release = simulate_releases(scheme, 8, 3, 8, exponent, 1)[0]
    options = {"scheme": scheme, "prior_exponent": exponent}
    normal = synthetic.fit_normal(release, n=8, **options)
    regression = synthetic.fit_regression(release, np.ones((8, 1)), **options)
    assert_close(regression.coefficient_intervals().high, normal.mean_interval().high)
    assert_close(regression.standard_errors, normal.mean_se)
    assert_close(regression.test_coefficients(0.3).pvalue, normal.test_mean(0.3).pvalue)
    assert_close(regression.test_joint("x0", 0.3).pvalue, normal.test_mean(0.3).pvalue)


@pytest.mark.parametrize(("n", "p", "m"), [(12, 4, 1), (202, 200, 10)])
def test_joint_pvalue_and_mle_match_adaptive_quadrature(n, p, m):
    predictors = np.random.default_rng(1).normal(size=(n, p))
    fit = fit_simulated_release(PLUGIN, None, predictors, m=m)
    dof, oracle = m * n - p, AdaptiveQuadrature(n - p + 1, 2, None)
    test = fit.test_joint(np.eye(p), np.pad(TRUTH, (0, p - 3)))
    expected = oracle.compute_expectation(
        lambda tau: special.fdtrc(p, dof, test.statistic / (1 + m / tau))
    )
    assert_close(test.pvalue, expected, rtol=1e-8)

    log_tau = np.linspace(-12, 6, 4001)
    tau = np.exp(log_tau)
    prior = stats.chi2.logpdf((n - p) * tau, n - p) + log_tau

    def compute_loss(log_psi):
        weights = -dof / 2 * log_tau - np.exp(log_psi) / tau / 2 - p / 2 * np.log(m + tau)
        return -m * n / 2 * log_psi - special.logsumexp(prior + weights)

    psi = np.exp(optimize.minimize_scalar(compute_loss, bracket=(1, 2), tol=1e-10).x)
    assert_close(fit.maximum_likelihood_variance(), fit.sum_of_squares / psi, rtol=1e-5)


def test_a_simulated_joint_test_records_its_key_and_its_error():
    fit = fit_simulated_release(FRESH, 2)
    first = fit.test_joint(["x1", "x2"], TRUTH[1:], n_draws=999)
    assert (
        fit.test_joint(["x1", "x2"], TRUTH[1:], n_draws=999, key=first.key).pvalue == first.pvalue
    )
    tests = [fit.test_joint(["x1", "x2"], TRUTH[1:], n_draws=999, key=key) for key in range(200)]
    pvalue_sd = np.std([test.pvalue for test in tests])
    assert_close(np.mean([test.pvalue_se for test in tests]), pvalue_sd, rtol=4 / np.sqrt(400))


def test_names_are_kept_and_matched():
    frame = pd.DataFrame(X, columns=["const", "age", "age2"], index=list("abcdefg"))
    wage = pd.Series(np.random.default_rng(0).normal(size=7), index=frame.index, name="wage")
    copies = synthetic.synthesize_response(wage, frame, scheme=PLUGIN, m=2, key=0)
    assert copies[1].index.equals(frame.index)
    fit = synthetic.fit_regression(copies, frame, scheme=PLUGIN, n=7)
    assert_close(fit.coefficients, np.linalg.lstsq(X, np.mean(copies, axis=0))[0])
    title, header, *rows, assumption, _ = fit.summary().splitlines()
    assert "wage" in title
    assert assumption == "Assumed real, not synthesized: const, age, age2."
    assert "std err" in header
    assert [row.split()[0] for row in rows] == ["const", "age", "age2", "Residual"]
    assert fit.coefficient_intervals().names == ("const", "age", "age2")

    expected = fit.test_joint([[0, 1, 0], [0, 0, 1]], [1, 2]).pvalue
    assert_close(fit.test_joint(["age2", "age"], {"age": 1, "age2": 2}).pvalue, expected)
    shuffled = pd.DataFrame({"age2": [0, 1], "const": [0, 0], "age": [1, 0]})
    assert_close(fit.test_joint(shuffled, [1, 2]).pvalue, expected)
    assert expected > 1e-9, "p-values at the resolution would agree for any contrasts"


def test_the_units_of_the_predictors_do_not_matter():
    copies = np.random.default_rng(0).normal(size=(2, 7))
    reference, scaled = (
        synthetic.fit_regression(copies, X * units, scheme=PLUGIN) for units in (1, [1e-9, 1, 1e9])
    )
    assert_close(scaled.test_coefficients().pvalue, reference.test_coefficients().pvalue)
    assert_close(scaled.test_joint(np.eye(3)).pvalue, reference.test_joint(np.eye(3)).pvalue)


@pytest.mark.parametrize("n", [1000, 4097, 20_000])
def test_a_long_table_is_fitted_and_an_exact_fit_is_refused(n):
    rng = np.random.default_rng(0)
    predictors = np.column_stack([np.ones(n), rng.normal(5, 1, (n, 2))])
    y = predictors @ TRUTH + rng.normal(size=n)
    coefficients, squares, *_ = np.linalg.lstsq(predictors, y)
    fit = synthetic.fit_regression(y, predictors, scheme=PLUGIN)
    assert_close([*fit.coefficients, fit.sum_of_squares], [*coefficients, *squares], rtol=1e-10)
    for level in rng.random(20):
        with pytest.raises(ValueError, match="constant or an exact"):
            synthetic.fit_regression(np.full(n, level), predictors, scheme=PLUGIN)


def test_simulated_joint_draws_agree_with_the_pvalue(assert_rate):
    test = fit_simulated_release(FRESH, 2).test_joint(["x1", "x2"], TRUTH[1:], key=0)
    assert_rate(test.null_distribution > test.statistic, test.pvalue)


@pytest.mark.parametrize(("scheme", "exponent"), SCHEMES)
def test_a_contrast_is_a_coefficient_of_the_reparameterized_model(scheme, exponent):
    copies = np.random.default_rng(0).normal(size=(3, 7))
    matrix = np.array([[1, 0, 2], [0, 1, -3], [1, 1, 0]])
    fit, expected = (
        synthetic.fit_regression(copies, predictors, scheme=scheme, prior_exponent=exponent)
        for predictors in (X, X @ np.linalg.inv(matrix))
    )
    assert_close(fit.contrast_intervals(matrix).low, expected.coefficient_intervals().low)
    assert_close(
        fit.test_contrasts(matrix, [0, 1, 0], alternative="less").pvalue,
        expected.test_coefficients([0, 1, 0], alternative="less").pvalue,
    )
