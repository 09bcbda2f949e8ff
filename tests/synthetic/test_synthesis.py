"""Synthesis, Reiter's rule and the comparison of the two kinds of interval."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxrepro import synthetic
from jaxrepro._experiments import synthetic as experiment
from jaxrepro.synthetic._design import build_analysis_design
from jaxrepro.synthetic._synthesis import draw_normal_copies
from tests.support.synthetic_oracles import assert_close

DATA = np.random.default_rng(0).normal(size=12)


@pytest.mark.parametrize("scheme", ["plugin", "posterior_shared", "posterior_fresh"])
def test_synthesis_has_the_distribution_of_an_independent_implementation(simulate_releases, scheme):
    generator = np.random.default_rng(1)
    design = build_analysis_design(scheme, 5, 2, 8, 3.5)
    actual = draw_normal_copies(design, generator.standard_normal((40_000, 5)), generator)
    expected = simulate_releases(scheme, 5, 2, 8, 3.5, 40_000)
    for feature in (
        lambda copies: copies.mean(axis=(1, 2)),
        lambda copies: copies[:, 0].var(axis=1),
        lambda copies: copies[:, 0].mean(axis=1) - copies[:, 1].mean(axis=1),
        lambda copies: copies[:, 0].var(axis=1) / copies[:, 1].var(axis=1),
    ):
        assert stats.ks_2samp(feature(actual), feature(expected)).pvalue > 6e-5


def test_multivariate_copies_have_the_samples_moments(assert_mean):
    data = np.random.default_rng(0).normal(size=(6, 3)) @ np.triu(np.ones((3, 3))) + [1, 2, 3]
    rows = np.vstack(synthetic.synthesize(data, scheme="plugin", m=2, n_synthetic=50_000, key=0))
    assert_mean(rows, data.mean(axis=0))
    centred = rows - data.mean(axis=0)
    assert_mean(centred[:, :, None] * centred[:, None, :], np.cov(data.T))


def test_a_key_repeats_the_copies_and_the_default_does_not():
    def draw_copy(key):
        return synthetic.synthesize(DATA, scheme="posterior", key=key)[0]

    assert np.array_equal(draw_copy(7), draw_copy(jax.random.key(7)))
    assert not np.array_equal(draw_copy(None), draw_copy(None))


def test_a_key_does_not_replay_numpys_stream_for_the_same_seed():
    (copy,) = synthetic.synthesize(DATA, scheme="plugin", key=0)
    assert not np.allclose(stats.zscore(copy), stats.zscore(DATA))


def test_copies_keep_names_but_not_the_confidential_index():
    frame = pd.DataFrame(DATA.reshape(6, 2), columns=["a", "b"], index=list("uvwxyz"))
    tables = synthetic.synthesize(frame, scheme="plugin", m=2, key=0)
    (series,) = synthetic.synthesize(frame["a"], scheme="posterior", n_synthetic=3, key=0)
    assert [list(table.columns) for table in tables] == [["a", "b"]] * 2
    assert list(tables[0].index) == list(range(6))
    assert (series.name, list(series.index)) == ("a", [0, 1, 2])
    assert synthetic.fit_normal(series, scheme="posterior", n=6, prior_exponent=2).name == "a"


def test_reiters_rule_matches_its_formula():
    estimates = pd.DataFrame({"a": [1.0, 2, 3], "b": [5.0, 5, 5]})
    variances = pd.DataFrame({"a": [0.5, 0.25, 0.75], "b": [2.0, 2, 2]})
    combined = synthetic.reiter_interval(estimates, variances, n=10, n_synthetic=20)
    assert_close(combined.dof, [32, np.inf])
    margins = [stats.t.ppf(0.975, 32) * np.sqrt(4 / 3), stats.norm.ppf(0.975) * 2]
    assert_close(combined.high, np.array([2, 5]) + margins)
    assert [line[0] for line in combined.summary().splitlines()[2:]] == ["a", "b"]


@pytest.mark.parametrize(
    ("scheme", "mean", "variance"), [("plugin", 0.918, 0.848), ("posterior_fresh", 0.922, 0.876)]
)
def test_reiters_rule_under_covers_where_the_exact_interval_does_not(scheme, mean, variance):
    design = build_analysis_design(scheme, 10, 2, None, 2)
    results = experiment.simulate_coverage(design, 100_000, np.random.default_rng(0))
    for parameter, reference in ("mean", mean), ("variance", variance):
        exact, reiter = results["exact", parameter], results["Reiter", parameter]
        assert abs(exact.coverage - 0.95) < 4 * exact.coverage_se
        # The reference is itself simulated, with a standard error of 0.001.
        assert abs(reiter.coverage - reference) < 4 * np.hypot(reiter.coverage_se, 0.001)


def test_the_comparison_table_is_complete_and_repeatable():
    table = experiment.run_experiment(50, key=3)
    rows = [line.split() for line in table.split("\n\n")[1].splitlines()[1:]]
    assert [row[4] for row in rows].count("exact") == 39
    assert {row[0] for row in rows if row[4] == "Reiter"} == {"plugin", "posterior_fresh"}
    assert table == experiment.run_experiment(50, key=3)
