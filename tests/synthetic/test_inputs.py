"""The forms of input that are accepted, and the errors for those that are not."""

import jax
import numpy as np
import pandas as pd
import pytest

from jaxrepro import synthetic
from jaxrepro.synthetic import constants, synthesize
from tests.support.synthetic_oracles import assert_close

VALUES = [3, 1, 4, 1, 5, 9]
TABLE = np.random.default_rng(0).normal(size=(6, 3))
FRAME = pd.DataFrame(TABLE, columns=["a", "b", "c"])
FRESH = {"scheme": "posterior_fresh", "prior_exponent": 2}


def fit_normal(copies=VALUES, **options):
    return synthetic.fit_normal(copies, **{"scheme": "plugin", "n": 6, **options})


def fit_regression(copies=VALUES, X=TABLE, **options):
    return synthetic.fit_regression(copies, X, **{"scheme": "plugin", **options})


def fit_multivariate(copies=FRAME, **options):
    return synthetic.fit_multivariate(copies, **{"scheme": "plugin", "n": 6, **options})


def combine_estimates(estimates, variances):
    return synthetic.reiter_interval(estimates, variances, n=6, n_synthetic=6)


@pytest.mark.parametrize(
    "copies",
    [
        tuple(VALUES),
        [VALUES],
        np.array(VALUES),
        np.array(VALUES, dtype=np.float32),
        np.array(VALUES)[:, None],
        jax.numpy.array(VALUES),
        pd.Series(VALUES, dtype="Int64"),
        pd.DataFrame({"x": VALUES}),
        [pd.DataFrame({"x": VALUES[:3]}), pd.DataFrame({"x": VALUES[3:]})],
        np.reshape(VALUES, (2, 3)),
    ],
    ids=lambda copies: type(copies).__name__,
)
def test_every_form_of_one_release_gives_one_result(copies):
    interval = fit_normal(copies).mean_interval()
    assert isinstance(interval.low, float)
    assert_close(interval.low, fit_normal().mean_interval().low, rtol=1e-14)


def test_a_batch_matches_separate_fits():
    batch = np.random.default_rng(0).normal(size=(2, 2, 3, 6))
    batched, single = fit_normal(batch, **FRESH), fit_normal(batch[1, 0], **FRESH)
    for get_value in (
        lambda fit: fit.variance_interval().high,
        lambda fit: fit.test_mean(0).pvalue,
        lambda fit: fit.log_likelihood(0, 1),
        lambda fit: fit.maximum_likelihood().mean,
    ):
        assert_close(get_value(batched)[1, 0], get_value(single))


@pytest.mark.parametrize(
    ("create_result", "field", "text"),
    [
        (fit_normal, "mean_se", "plugin, n = 6, 1 copy of 6 rows"),
        (lambda: fit_normal(np.ones((4, 1, 1)) * VALUES), "mean", "batch of releases"),
        (
            lambda: fit_normal().mean_interval(confidence_level=0.9),
            "low",
            "90% interval for the mean",
        ),
        (lambda: fit_normal().test_variance(2), "pvalue", "the variance is 2"),
        (lambda: fit_normal().maximum_likelihood(), "variance", "mean 3.83333"),
        (fit_regression, "coefficients", "Residual variance"),
        (lambda: fit_regression().coefficient_intervals(), "names", "x2"),
        (fit_multivariate, "covariance", "Log generalized variance"),
        (lambda: fit_multivariate().mean_region(), "center", "95% ellipsoid"),
        (lambda: constants("plugin", 10), "psi", "b = 3.433026771"),
        (lambda: synthetic.pivots("plugin", 10), "mean", "the variance's pivot"),
        (lambda: synthetic.precision("plugin", 10), "mle_mse", "expected length"),
        (lambda: combine_estimates([1, 2], [1, 1]), "dof", "approximate 95%"),
    ],
)
def test_results_print_and_convert(create_result, field, text):
    result = create_result()
    assert text in repr(result)
    assert field in result.to_dict()
    assert not any(name.startswith("_") for name in result.to_dict())


REFUSALS = [
    (lambda: fit_normal([0.1] * 7), "release is constant"),
    (lambda: fit_normal([VALUES, [2] * 6], **FRESH), "A copy is constant"),
    (lambda: fit_normal(1e-200 * np.array(VALUES)), "Rescale"),
    (lambda: fit_normal([1, np.nan, 2]), r"missing or infinite values, first at position \[1\]"),
    (lambda: fit_normal([VALUES, [1, 2, 3, 4, 5, np.inf]]), r"copies\[1\] has missing or infinite"),
    (lambda: fit_normal([1, None, 2]), "missing"),
    (lambda: fit_normal(pd.Series([1, pd.NA, 2], dtype="Int64")), "missing"),
    (lambda: fit_normal(pd.Series(["a", None, "b"])), "not numeric"),
    (lambda: fit_multivariate(FRAME.convert_dtypes().mask(FRAME < 0)), "missing"),
    (lambda: fit_normal(np.ma.masked_equal(VALUES, 9)), "missing"),
    (lambda: fit_normal(["1", "2"]), "real numbers"),
    (lambda: fit_normal([]), "empty"),
    (lambda: fit_normal([1.0]), "at least 2 are needed in all"),
    (lambda: fit_normal([[1.0], [2.0]], **FRESH), "at least 2 are needed in each copy"),
    (lambda: fit_normal([VALUES, VALUES[1:]]), "one shape"),
    (lambda: fit_normal(FRAME), "one variable"),
    (lambda: fit_normal([TABLE, TABLE]), "one variable"),
    (lambda: fit_normal(TABLE), "Transpose"),
    (lambda: fit_normal(n=1), "n must be at least 2"),
    (lambda: fit_normal(n=6.5), "n must be a whole number"),
    (lambda: fit_normal(scheme="bootstrap"), "'plugin', 'posterior_shared' or 'posterior_fresh'"),
    (lambda: fit_normal(scheme="posterior"), "needs prior_exponent"),
    (lambda: fit_normal(prior_exponent=2), "has no prior"),
    (
        lambda: fit_normal([VALUES] * 2, scheme="posterior", prior_exponent=2),
        "ambiguous for 2 copies",
    ),
    (lambda: fit_normal(scheme="posterior", n=2, prior_exponent=1), r"n \+ prior_exponent > 3"),
    (lambda: fit_normal().mean_interval(confidence_level=95), "Did you mean 0.95"),
    (lambda: fit_normal().mean_interval(confidence_level=1 - 1e-13), "away from 0 and 1"),
    (lambda: fit_normal().variance_interval(method="short"), "'equal_tailed' or 'shortest'"),
    (lambda: fit_normal().test_mean(0, alternative="both"), "'two-sided', 'less' or 'greater'"),
    (lambda: fit_normal().test_variance(0), "null must be positive"),
    (lambda: fit_normal().log_likelihood(0, -1), "variance must be positive"),
    (lambda: constants("posterior", 10, m=2), "ambiguous"),
    (lambda: constants("plugin", 10**11), "limit is 10,000,000,000"),
    (lambda: constants("posterior", 5, prior_exponent=-2 + 1e-6), "tails are too heavy"),
    (lambda: synthetic.pivots("plugin", 5).mean.ppf(1), "q must be between"),
    (lambda: synthesize([2, 2, 2], scheme="plugin"), "data is constant"),
    (lambda: synthesize(VALUES, scheme="plugin", m=10**9), "limit is 1,000,000,000"),
    (lambda: synthesize(TABLE, scheme="posterior"), "need scheme='plugin'"),
    (lambda: synthesize(TABLE[:3], scheme="plugin"), "confidential rows must be at least 4"),
    (lambda: fit_regression(VALUES[1:]), "has 5 rows, but X has 6"),
    (lambda: fit_regression(X=TABLE[:, [0, 1, 1]]), "full column rank"),
    (lambda: fit_regression(X=np.eye(6)), "more rows than columns"),
    (lambda: fit_regression(TABLE @ [1, 2, 3]), "exact linear function"),
    (lambda: fit_regression(pd.Series(VALUES)[::-1], FRAME), "different indexes"),
    (lambda: fit_regression(scheme="posterior", prior_exponent=-1), r"n \+ prior_exponent > 5"),
    (lambda: fit_regression().test_joint([[1, 0, 0], [2, 0, 0]]), "linearly independent"),
    (lambda: fit_regression().test_joint([0, 1, 2]), "names or a matrix"),
    (lambda: fit_regression(X=FRAME).test_joint("d"), "Expected some of 'a', 'b', 'c'"),
    (lambda: fit_regression([VALUES] * 2, **FRESH).maximum_likelihood_variance(), "fresh draws"),
    (lambda: fit_multivariate(scheme="posterior"), "need scheme='plugin'"),
    (lambda: fit_multivariate(n=3), "must exceed 3"),
    (lambda: fit_multivariate(FRAME.assign(c=FRAME.a - FRAME.b)), "singular"),
    (lambda: fit_multivariate(FRAME.assign(c=0.1)), "singular"),
    (lambda: fit_multivariate([FRAME, FRAME[["b", "a"]]]), "no value for 'c'"),
    (lambda: fit_multivariate().test_mean([0, 0]), "one value for each"),
    (lambda: fit_multivariate().test_sphericity(n_draws=10), "at least 19"),
    (lambda: fit_multivariate().test_independence("a", ["a", "b"]), "share a variable"),
    (lambda: fit_multivariate().test_independence([0, 1, 2]), "at least one variable"),
    (lambda: fit_multivariate().test_regression("a", null=np.eye(2)), r"shape \(1, 2\)"),
    (lambda: fit_multivariate().test_regression([0, 1], statistic="determinant_ratio"), "as many"),
    (lambda: combine_estimates([1], [1]), "copies must be at least 2"),
    (lambda: combine_estimates([1, 2], [1, -1]), "negative"),
    (lambda: combine_estimates(FRAME, FRAME[["b", "a"]] ** 2), "variances has no value"),
    (lambda: fit_normal(1e200 * np.array(VALUES)), "beyond float64's range"),
    (lambda: fit_regression(X=TABLE * [1, 1, 1e200]), "A predictor.*Rescale"),
    (lambda: fit_regression(n=5), r"X has 6 rows but n = 5.*fit_multivariate"),
    (lambda: fit_regression().contrast_intervals([[0, 0, 0]]), "row of zeros"),
    (lambda: fit_regression().test_joint(np.tri(4, 3)), "linearly independent"),
    (lambda: fit_multivariate().regress(["a", "b"]), "response must be one variable"),
    (lambda: fit_multivariate().regress("a", ["a", "b"]), "response and predictors must not"),
    (lambda: fit_multivariate().regress("a", ["b", "b"]), "none twice"),
    (lambda: fit_multivariate().regress("a", []), "predictors must list at least one"),
    (lambda: fit_multivariate().regress("a").test_contrasts("intercept"), "match no name"),
    (lambda: fit_multivariate(1e-170 * TABLE).regress(0), "Rescale"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_bad_input_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("options", "missing"), [({"n": 6}, "scheme"), ({"scheme": "plugin"}, "n")]
)
@pytest.mark.parametrize("fit", [synthetic.fit_normal, synthetic.fit_multivariate])
def test_the_scheme_and_n_have_no_default(fit, options, missing):
    with pytest.raises(TypeError, match=f"'{missing}'"):
        fit(TABLE, **options)
