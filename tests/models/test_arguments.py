"""Summaries, constraints, program sharing and invalid arguments."""

import jax
import numpy as np
import pytest

from jaxrepro import models as m
from jaxrepro import noise

UNIT, LAPLACE = (0, 1), noise.Laplace(scale=1)


def test_the_summary_shows_scales_and_their_calibration():
    summary = repr(m.ClampedNormal(100, (0, 3), noise.ApproxDP(1, 1e-5)))
    assert "noise on mean: Gaussian(scale=0.158277); sensitivity 0.03" in summary
    assert "noise on variance: Gaussian(scale=0.474832); sensitivity 0.09" in summary
    assert "analytic calibration" in summary


def test_the_summary_names_the_assumption_and_the_meaning_of_the_targets():
    assert "Normal(), with mean mu and standard deviation sigma before clamping" in repr(
        m.ClampedNormal(100, UNIT, LAPLACE)
    )
    assert "any shape. The targets describe it after" in repr(m.BoundedMean(100, UNIT, LAPLACE))


def test_two_groups_may_have_their_own_scales():
    summary = repr(m.TwoProportions((10, 20), noise.Laplace(scale=(2, 5))))
    assert "count_1: Laplace(scale=2)" in summary
    assert "count_2: Laplace(scale=5)" in summary


@pytest.mark.parametrize(
    ("model", "inside", "outside"),
    [
        (lambda: m.TwoProportions((10, 20), LAPLACE), [0.7, 0.3], [0.7, 0.4]),
        (lambda: m.GoodnessOfFit(None, [0.5, 0.25, 0.25], LAPLACE), [0.7, 0.3, 9], [0.7, 0.4, 9]),
    ],
)
def test_probabilities_are_constrained(model, inside, outside):
    model = model()
    with jax.enable_x64(True):
        assert model.constraint(np.array(inside))
    with pytest.raises(ValueError, match="constraint"):
        model.simulate(outside)


@pytest.mark.parametrize(
    "build",
    [
        lambda k: m.ClampedNormal(50, (0, k), noise.GDP(k)),
        lambda k: m.Proportion(10**k, noise.DiscreteLaplace(k, clip=(0, k))),
        lambda k: m.Independence(10**k, 2, 3, noise.Gaussian(k)),
        lambda k: m.ClampedPoisson(50, (0, k), noise.PureDP(k)),
        lambda k: m.LinearRegression(50, k, noise.GDP(k)),
    ],
)
def test_new_numbers_share_a_compiled_program(build):
    def get_signature(model):
        return jax.tree.structure(model._trace().simulator), model._trace().seed

    assert get_signature(build(2)) == get_signature(build(9))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: m.ClampedNormal(100, (3, 0), LAPLACE), "clamp is reversed"),
        (lambda: m.ClampedNormal(100, (3, 3), LAPLACE), "clamp must have its low end below"),
        (lambda: m.ClampedNormal(100, (0, np.inf), LAPLACE), "clamp must be finite"),
        (lambda: m.ClampedNormal(10.5, UNIT, LAPLACE), "n must be a whole number"),
        (lambda: m.ClampedNormal(1, UNIT, LAPLACE), "n must be at least 2"),
        (lambda: m.ClampedNormal(10**9, UNIT, LAPLACE), "1,000,000,000.*limit is 10,000,000"),
        (lambda: m.ClampedNormal(None, UNIT, LAPLACE), "Sum and SampleSize"),
        (lambda: m.ClampedNormal(100, UNIT, 0.5), "noise must be a mechanism"),
        (lambda: m.ClampedNormal(100, UNIT, noise.Laplace), "noise must be a mechanism"),
        (lambda: m.ClampedNormal(100, UNIT, [LAPLACE]), r"each statistic \(mean, variance\)"),
        (lambda: m.ClampedNormal(100, UNIT, noise.Laplace((1, 2, 3))), "scale must be one number"),
        (lambda: m.ClampedNormal(100, UNIT, noise.GDP(1, weights=[1])), "weights must have one"),
        (lambda: m.ClampedNormal(100, UNIT, noise.DiscreteLaplace(1)), "for integer statistics"),
        (lambda: m.ClampedNormal(100, UNIT, noise.RandomizedResponse(0.7)), "needs a Count"),
        (lambda: m.ClampedNormal(100, UNIT, noise.ExponentialMechanism(1)), "quantiles only"),
        (lambda: m.ClampedPoisson(100, (0, 1e6), LAPLACE), "limit is 65,534"),
        (lambda: m.LinearRegression(100, -2, LAPLACE), "clamp must be positive"),
        (lambda: m.LogisticRegression(100, 0), "epsilon must be positive"),
        (lambda: m.LogisticRegression(100, 1000), "limit is 100"),
        (lambda: m.TwoProportions(100, LAPLACE), "two groups' sizes"),
        (lambda: m.GoodnessOfFit(100, [0.5, 0.6], LAPLACE), "sum to 1"),
        (lambda: m.Independence(100, 20, 20, LAPLACE), "cells is 400.*limit is 256"),
        (lambda: m.Release(m.Normal, m.Mean(UNIT), 9, LAPLACE), "population must be"),
        (lambda: m.Release(m.Normal(), [], 9, LAPLACE), "statistics must be"),
        (lambda: m.Release(m.Normal(), m.Count(), 9, LAPLACE), "Count needs within"),
        (lambda: m.Release(m.Normal(), m.Histogram(), 9, LAPLACE), "needs edges"),
        (lambda: m.Release(m.Normal(), m.SampleSize(), 9, LAPLACE), "private n"),
        (lambda: m.Release(m.Normal(), m.Sum(UNIT), None, LAPLACE), "needs max_n"),
        (lambda: m.Release(m.Normal(), m.Sum(UNIT), 9, LAPLACE, max_n=20), "max_n bounds"),
        (lambda: m.Release(m.Beta(), m.Quantile(0.5, clamp=UNIT), 9, LAPLACE), "a quantile takes"),
        (lambda: m.Release(m.Beta(), m.Quantile(0.5, clamp=UNIT), 9, noise.GDP(1)), "or ZCDP"),
        (
            lambda: m.Release(m.Beta(), m.Quantile(0.5, clamp=UNIT), 9, noise.PermuteAndFlip(1)),
            "among candidates",
        ),
        (
            lambda: m.Release(m.Bernoulli(), [m.Count()] * 2, 9, noise.RandomizedResponse(0.7)),
            "alone",
        ),
        (lambda: m.TwoGroups(m.Categorical(3)), "use Table"),
        (lambda: m.Categorical(["a", "a"]), "distinct"),
        (lambda: m.Histogram([0, 2, 1]), "strictly increasing"),
        (lambda: m.Histogram([0, 1], closed="both"), "closed must be"),
        (lambda: m.Quantile(50, clamp=UNIT), "q must be from 0 to 1"),
        (lambda: m.Quantile(0.5), "exactly one of clamp and candidates"),
        (lambda: m.Variance(UNIT, ddof=2), "ddof"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
