"""Impossible releases are refused, and rounded copies of possible ones are restored."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrepro as repro
from jaxrepro import models as m
from jaxrepro import noise
from tests.support.model_simulation import build_simulator

EXACT, TENTHS = noise.Laplace(0), np.arange(1, 31) / 10
# Each builder, with a `theta` at which its extreme values are likely.
MODELS = {
    "clipped": (lambda: m.Proportion(20, noise.Laplace(2, clip=(0, np.inf))), [0.1]),
    "discrete": (lambda: m.Proportion(10**8, noise.DiscreteLaplace(2)), [0.5]),
    "fractional clip": (lambda: m.Proportion(9, noise.DiscreteGaussian(2, clip=(1 / 3, 9))), [0.1]),
    "clipped mean": (lambda: m.ClampedExponential(9, (0, 1), noise.Laplace(1, clip=(0.1, 2 / 3))), [1]),
    "within": (lambda: m.ClampedExponential(9, (0, 1), noise.Laplace(1, within=(0, 1))), [1]),
    "randomized": (lambda: m.GoodnessOfFit(20, [0.5, 0.5], noise.RandomizedResponse(0.7)), [0.9]),
    "candidates": (
        lambda: m.Release(m.Exponential(), m.Quantile(0.5, candidates=TENTHS), 9, noise.PureDP(1)),
        [1],
    ),
    "range": (
        lambda: m.Release(m.Exponential(), m.Quantile(0.5, clamp=(0, 3)), 9, noise.PureDP(1)),
        [1],
    ),
    "exact count": (lambda: m.Proportion(20, EXACT), [0.95]),
    "exact bins": (lambda: m.Release(m.Poisson(), m.Histogram([1, 2, 4]), 20, EXACT), [2]),
    "exact moments": (
        lambda: m.Release(m.Poisson(), [m.Mean((1, 3)), m.Variance((1, 3))], 7, EXACT),
        [1.5],
    ),
    "exact normal": (lambda: m.ClampedNormal(4, (0.1, 0.7), EXACT), [0, 5]),
    "Mann-Whitney": (lambda: m.MannWhitney(7, EXACT), [0, 3]),
    "linear": (lambda: m.LinearRegression(3, 0.3, EXACT), [1, 0, 0, 5, 1]),
}  # fmt: skip


@functools.cache
def get_model(name):
    return MODELS[name][0]()


@pytest.mark.parametrize(
    ("name", "observed", "reason"),
    [
        ("clipped", -3, r"count = -3: its mechanism has clip=\(0, inf\)"),
        ("discrete", 12.4, "with DiscreteLaplace noise, count is an integer"),
        ("discrete", 1000.5, "an integer"),
        ("fractional clip", 0, "from 0.333333 to 9"),
        ("within", 1.2, r"within=\(0, 1\)"),
        ("randomized", [10.5, 9.5], "an integer"),
        ("randomized", [11, 10], "must sum to .*20, and they sum to 21"),
        ("randomized", [9, 10], "must sum to n = 20"),
        ("candidates", 0.125, "one of its candidates, of which the nearest is 0.1"),
        ("range", 3.5, "from 0 to 3"),
        ("exact count", 21, "from 0 to 20"),
        ("exact count", -1, "from 0 to 20"),
        ("exact bins", [15, 6], "at most 20"),
        ("exact moments", [1.5, 1], "a multiple of 1/7"),
        ("exact normal", [0.5, -0.01], "variance = -0.01"),
        ("Mann-Whitney", [4, 2], "size = 4"),
        ("linear", [0, 0, -0.01, 0, 0], "x_squared = -0.01"),
    ],
)
def test_impossible_releases_are_refused(name, observed, reason):
    with pytest.raises(ValueError, match=f"cannot produce.*({reason})"):
        repro.pvalues(get_model(name), observed, MODELS[name][1])


@pytest.mark.parametrize("name", MODELS)
def test_simulated_releases_and_their_rounded_copies_are_accepted(name):
    model = get_model(name)
    releases = np.unique(build_simulator(model, 200)(MODELS[name][1]), axis=0)
    is_discrete = name not in (
        "clipped",
        "clipped mean",
        "within",
        "range",
        "exact normal",
        "linear",
    )
    for release in releases:
        np.testing.assert_allclose(model._read_release(release), release, rtol=0, atol=1e-11)
        for copy in (release.round(4), release.astype(np.float32))[: 1 + (name != "discrete")]:
            tolerance = 1e-11 if is_discrete else 1e-4
            np.testing.assert_allclose(model._read_release(copy), release, rtol=0, atol=tolerance)


def test_a_copy_of_a_clip_bound_is_restored_and_other_values_are_kept():
    read_release = get_model("clipped mean")._read_release
    for copy, expected in [
        (np.float32(0.1), 0.1),
        (0.667, 2 / 3),
        (0.66666, 0.66666),
        (0.11, 0.11),
    ]:
        assert read_release(copy) == expected


def test_a_float32_candidate_keeps_its_ties():
    single, double = (
        repro.pvalues(get_model("candidates"), value, [0.2, 0.5, 1], n_seeds=199, key=0)
        for value in (np.float32(0.1), 0.1)
    )
    np.testing.assert_array_equal(single, double)


@pytest.mark.parametrize(
    "convert", [np.float32, lambda x: {"count": np.float32(x)}, lambda x: pd.Series([x], dtype="f4"),
                lambda x: pl.DataFrame({"count": [x]}).cast(pl.Float32)],
)  # fmt: skip
def test_a_float32_count_that_may_have_lost_digits_is_refused(convert):
    assert get_model("discrete")._read_release(convert(2**24 - 1)) == 2**24 - 1
    with pytest.raises(ValueError, match=r"as float32.*2\^24"):
        get_model("discrete")._read_release(convert(2**24))


@pytest.mark.parametrize(
    ("population", "statistics", "n", "parameter", "expected"),
    [
        (m.Normal(), m.Mean((0, 3)), 9, "mu", "release a Variance too, or restrict sigma"),
        (m.TwoGroups(m.Normal()), m.Mean((0, 3)), (9, 9), "difference", "restrict sigma_1 and sigma_2"),
        (m.Normal(), m.Variance((0, 3)), 9, "sigma", "release a Mean too, or restrict mu"),
        (m.Normal(), m.Quantile(0.5, clamp=(0, 3)), 9, "mu", "bounds= that keep the records within (0, 3)"),
        (m.Bernoulli(), m.Count(), None, "p", "release SampleSize() too"),
        (m.Normal(), [m.Mean((0, 3)), m.Variance((0, 3))], 9, "mu", None),
        (m.Bernoulli(), m.Histogram(), None, "n", None),
    ],
)  # fmt: skip
def test_a_model_suggests_what_would_identify_a_parameter(
    population, statistics, n, parameter, expected
):
    suggestion = m.Release(population, statistics, n, noise.PureDP(1))._suggest_identification(
        parameter
    )
    assert suggestion is None if expected is None else expected in suggestion
