"""The multivariate normal model under plug-in sampling."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxrepro import synthetic
from tests.support.synthetic_oracles import (
    assert_close,
    simulate_independence_in_loop,
    synthesize_tables,
)

MEAN = np.array([1.0, -2.0, 0.0, 5.0])
ROOT = np.array([[2, 0, 0, 0], [1, 1, 0, 0], [-1, 2, 3, 0], [0.5, 0, 1, 0.3]])
COVARIANCE = ROOT @ ROOT.T
SLOPES = COVARIANCE[:2, 2:] @ np.linalg.inv(COVARIANCE[2:, 2:])
N, ROWS = 7, 10
# The two-sided tail probability of four standard errors.
SIGNIFICANCE_LEVEL = 6e-5


def simulate_tables(root, replications):
    """Plug-in releases of ROWS rows from N confidential ones, in NumPy alone."""
    generator = np.random.default_rng(0)
    samples = MEAN + generator.standard_normal((replications, N, 4)) @ root.T
    return synthesize_tables(samples, ROWS, generator)


def fit_release(release, n=N):
    return synthetic.fit_multivariate(release, scheme="plugin", n=n)


def compute_reference_statistics(release, slopes):
    centred = release - release.mean(axis=-2, keepdims=True)
    s, det = centred.mT @ centred, np.linalg.det
    s11, s12, s22 = s[..., :2, :2], s[..., :2, 2:], s[..., 2:, 2:]
    estimate = s12 @ np.linalg.inv(s22)
    residual = s11 - estimate @ s12.mT
    explained = (estimate - slopes) @ s22 @ (estimate - slopes).mT
    return {
        "sphericity": det(s) ** 0.25 / (np.trace(s, axis1=-2, axis2=-1) / 4),
        "independence": det(s) / (det(s11) * det(s22)),
        "wilks": det(residual) / det(residual + explained),
        "determinant_ratio": det(explained) / det(residual),
    }


def run_test(name, model, **options):
    if name == "sphericity":
        return model.test_sphericity(**options)
    if name == "independence":
        return model.test_independence([0, 1], **options)
    return model.test_regression([0, 1], null=SLOPES, statistic=name, **options)


def test_mean_region_and_generalized_variance_cover(assert_rate, assert_mean):
    fits = [fit_release(release) for release in simulate_tables(ROOT, 3000)]
    assert_rate([fit.mean_region(confidence_level=0.8).contains(MEAN) for fit in fits], 0.8)
    assert_mean([fit.covariance for fit in fits], COVARIANCE)
    errors = [fit.log_generalized_variance - np.linalg.slogdet(COVARIANCE)[1] for fit in fits]
    assert (
        stats.kstest(errors, fits[0].log_generalized_variance_pivot().cdf).pvalue
        > SIGNIFICANCE_LEVEL
    )


def test_tests_agree_with_the_region_and_the_interval():
    model = fit_release(simulate_tables(ROOT, 1)[0])
    region = model.mean_region(confidence_level=0.9)
    boundary = region.center + region.root @ region.root[2] / np.linalg.norm(region.root[2])
    assert_close(boundary[2], region.high[2])
    assert_close(model.test_mean(boundary).pvalue, 0.1)
    interval = model.log_generalized_variance_interval(confidence_level=0.9)
    test = model.test_log_generalized_variance([interval.low, interval.high], alternative="greater")
    assert_close(test.pvalue, [0.05, 0.95])


def test_one_variable_is_the_normal_model():
    column = simulate_tables(ROOT, 1)[0][:, :1]
    model, normal = fit_release(column), synthetic.fit_normal(column, scheme="plugin", n=N)
    assert_close(model.mean_region().low, normal.mean_interval().low)
    assert_close(
        math.exp(model.log_generalized_variance_interval().high), normal.variance_interval().high
    )


@pytest.mark.parametrize(
    ("name", "root"),
    [
        ("sphericity", 3 * np.eye(4)),
        ("independence", ROOT * np.kron(np.eye(2), np.ones((2, 2)))),
        ("wilks", ROOT),
        ("determinant_ratio", ROOT),
    ],
)
def test_null_draws_have_the_distribution_of_real_releases(name, root):
    real = simulate_tables(root, 20_000)
    statistics = compute_reference_statistics(real, SLOPES)[name]
    test = run_test(name, fit_release(real[0]), n_draws=19_999, key=0)
    assert_close(test.statistic, statistics[0])
    assert stats.ks_2samp(statistics, test.null_distribution).pvalue > SIGNIFICANCE_LEVEL
    sign = 1 if name == "determinant_ratio" else -1
    as_extreme = np.sum(sign * test.null_distribution >= sign * test.statistic)
    assert test.pvalue == (1 + as_extreme) / 20_000


@pytest.mark.parametrize("name", ["sphericity", "independence", "wilks", "determinant_ratio"])
def test_a_false_null_is_rejected(name):
    data = np.random.default_rng(0).normal(size=(2000, 4)) @ ROOT[::-1].T
    model = fit_release(synthetic.synthesize(data, scheme="plugin", key=0), n=2000)
    assert run_test(name, model, n_draws=99, key=0).pvalue == 0.01


def test_the_benchmarks_loop_draws_the_same_distribution():
    actual = (
        fit_release(simulate_tables(ROOT, 1)[0], n=ROWS)
        .test_independence([0, 1], key=0)
        .null_distribution
    )
    looped = simulate_independence_in_loop(ROWS, 4, 2, 2000, np.random.default_rng(0))
    assert stats.ks_2samp(actual, looped).pvalue > SIGNIFICANCE_LEVEL


def test_the_recorded_key_repeats_a_test():
    model = fit_release(simulate_tables(np.eye(4), 1)[0])
    first, second = model.test_sphericity(n_draws=99), model.test_sphericity(n_draws=99)
    again = model.test_sphericity(n_draws=99, key=first.key)
    assert first.key != second.key
    assert np.array_equal(again.null_distribution, first.null_distribution)


def test_copies_are_stacked_and_variables_matched_by_name():
    release = simulate_tables(ROOT, 1)[0]
    frame = pd.DataFrame(release, columns=list("abcd"))
    reference, labelled = fit_release(release), fit_release([frame[:5], frame[5:]])
    assert labelled.names == ("a", "b", "c", "d")
    assert_close(fit_release(release.reshape(2, 5, 4)).covariance, reference.covariance)
    shuffled = pd.Series(MEAN, index=list("abcd"))[::-1]
    assert_close(labelled.test_mean(shuffled).pvalue, reference.test_mean(MEAN).pvalue)
    slopes = pd.DataFrame(SLOPES, index=["a", "b"], columns=["c", "d"])
    test = labelled.test_regression(["b", "a"], ["d", "c"], null=slopes, key=0)
    assert test.pvalue == run_test("wilks", reference, key=0).pvalue
    pair = labelled.test_independence("d", "a", key=0)
    assert_close(pair.statistic, 1 - frame.corr().loc["a", "d"] ** 2)


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_sixty_variables_in_extreme_units(scale):
    data = np.random.default_rng(0).normal(size=(1000, 60))
    (copy,) = synthetic.synthesize(data, scheme="plugin", key=0)
    reference, scaled = fit_release(copy, n=1000), fit_release(scale * copy, n=1000)
    for test in (
        lambda model: model.test_sphericity(n_draws=99, key=0),
        lambda model: model.test_independence(range(30), n_draws=99, key=0),
        lambda model: model.test_mean(0),
    ):
        assert 0 < test(scaled).statistic < math.inf
        assert_close(test(scaled).statistic, test(reference).statistic)
        assert_close(test(scaled).pvalue, test(reference).pvalue)
    low = reference.log_generalized_variance_interval().low + 120 * math.log(scale)
    assert_close(scaled.log_generalized_variance_interval().low, low)
