"""`Groups`: the law of its release, and input that is given by group."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import linalg

from jaxrepro import models as m
from jaxrepro import noise
from tests.support import model_oracles as oracles
from tests.support.bounded_populations import solve_three_points
from tests.support.model_simulation import assert_same_distribution, build_simulator

COUNT, CLAMP, SIZES = 4000, (0, 10), (20, 300, 45)
GROUPS, MOMENTS = m.Groups(m.Bounded(), ["a", "b", "c"]), (m.Mean(CLAMP), m.Variance(CLAMP))
TABLE = pd.DataFrame({"variance": [6, 2, 4], "Mean": [5, 1, 3]}, index=["c", "A", "b"])


def get_scales(model):
    return [mechanism.scale for part in model._calibrations for mechanism in part.mechanisms]


@pytest.mark.optimised
def test_groups_are_independent_samples_with_their_own_parameters():
    rng, thetas = np.random.default_rng(0), np.array([[1, 2, 0.9], [5, 1, 0.5], [7, 3, 0.1]])
    expected = []
    for theta, n in zip(thetas, SIZES, strict=True):
        points, weights = solve_three_points(theta, CLAMP)
        exact = oracles.compute_moments(rng.choice(points, (COUNT, n), p=weights), CLAMP)
        expected.append(rng.laplace(exact, np.array([10, 100]) / n / 10))
    model = m.Release(GROUPS, MOMENTS, SIZES, noise.PureDP(20))
    assert list(model.parameters)[2:5] == ["shape_a", "mean_b", "sd_b"]
    assert_same_distribution(build_simulator(model, COUNT)(thetas.ravel()), np.hstack(expected))
    with jax.enable_x64(True):
        jacobian = jax.jit(model.mean_jacobian)(thetas.ravel())
    blocks = [[[1, 0, 0], [0, 2 * sd, 0]] for sd in thetas[:, 1]]
    assert np.array_equal(jacobian, linalg.block_diag(*blocks))
    with pytest.raises(ValueError, match="sd = 5"):
        model.simulate([1, 2, 0.9, 5, 1, 0.5, 7, 5, 0.1])


def test_groups_of_private_sizes_with_different_mechanisms():
    mechanisms = [noise.Laplace(1)] * 4 + [noise.Gaussian(2)] * 2
    groups, rng = m.Groups(m.Bernoulli(), 3), np.random.default_rng(0)
    model = m.Release(groups, [m.Count(), m.SampleSize()], None, mechanisms)
    exact = np.column_stack([x for n in SIZES for x in (rng.binomial(n, 0.3, COUNT), [n] * COUNT)])
    expected = np.hstack([rng.laplace(exact[:, :4], 1), rng.normal(exact[:, 4:], 2)])
    theta = [x for n in SIZES for x in (0.3, n)]
    assert_same_distribution(build_simulator(model, COUNT)(theta), expected)
    assert model._space.integer == (False, True) * 3


def test_the_null_is_equality_of_the_means():
    model = m.Release(GROUPS, MOMENTS[0], SIZES, noise.GDP(1))
    quantities = pickle.loads(pickle.dumps(model._quantities))
    theta = {"mean_a": 1, "mean_b": 3, "mean_c": 7}
    assert {name: quantities[name](theta) for name in model.null} == {
        "difference_b": 2,
        "difference_c": 6,
    }
    assert m.TwoProportions((5, 6), noise.GDP(1)).null == {"difference": 0}
    assert not hasattr(m.Release(m.Groups(m.LogNormal(), 2), MOMENTS, (5, 6), noise.GDP(1)), "null")


@pytest.mark.parametrize(
    "observed",
    [
        [1, 2, 3, 4, 5, 6],
        np.arange(1, 7).reshape(3, 2),
        TABLE,
        pl.DataFrame({"group": ["c", "a", "b"], "variance": [6, 2, 4], "mean": [5, 1, 3]}),
        TABLE.to_dict("index"),
        {"b": (3, 4), "a": (1, 2), "c": (5, 6)},
        dict(mean_c=5, mean_b=3, mean_a=1, variance_a=2, variance_b=4, variance_c=6),
    ],
)
def test_a_release_is_read_by_group(observed):
    model = m.Release(GROUPS, MOMENTS, SIZES, noise.GDP(1))
    assert model._read_release(observed).tolist() == [1, 2, 3, 4, 5, 6]


def test_sizes_scales_and_single_statistics_are_read_by_group():
    sizes = pd.Series({"c": 45, "a": 20, "b": 300})
    scales = noise.Laplace({"mean_c": 3, "mean_a": 1, "mean_b": 2})
    for mechanism in (scales, noise.Laplace((1, 2, 3)), [*map(noise.Laplace, (1, 2, 3))]):
        model = m.Release(GROUPS, MOMENTS[0], sizes, mechanism)
        assert (model.n, get_scales(model)) == (SIZES, [1, 2, 3])
    assert model._read_release(TABLE["Mean"]).tolist() == [1, 3, 5]
    budget = noise.PureDP(3, weights={"variance": 1, "mean": 2})
    assert get_scales(m.Release(GROUPS, MOMENTS, (10, 20, 50), budget)) == pytest.approx(
        [0.5, 10, 0.25, 5, 0.1, 2]
    )
    reversed_labels = m.Release(
        m.Groups(m.Bounded(), [1, 0]),
        MOMENTS[0],
        pd.Series([7, 9]),
        budget._replace_fields(weights=None),
    )
    assert reversed_labels.n == (9, 7)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: m.Groups(m.Bounded(), 21), "limit is 20"),
        (lambda: m.Groups(m.Bounded(), ["a"]), "at least 2"),
        (lambda: m.Groups(m.Bounded(), ["a", "a"]), "distinct"),
        (lambda: m.Groups(GROUPS, 2), "numeric population"),
        (lambda: m.Release(GROUPS, MOMENTS, (5, 6), noise.GDP(1)), "3 groups' sizes"),
        (lambda: m.Release(GROUPS, MOMENTS, dict(a=5, b=6, d=7), noise.GDP(1)), "match no name"),
        (lambda: m.Release(GROUPS, MOMENTS, SIZES, [noise.GDP(1)] * 4), "one entry for each"),
        (lambda: m.Release(GROUPS, MOMENTS, SIZES, noise.Laplace((1, 2, 3))), "scale must be"),
    ],
)
def test_bad_arguments_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_column_of_another_statistic_is_refused():
    groups = m.Groups(m.Bounded(), ["a", "b"])
    model = m.Release(groups, m.Mean((0, 200)), (50, 80), noise.PureDP(1))
    frame = pd.DataFrame({"group": ["b", "a"], "mean": [50.0, 70.0]})
    assert model._read_release(frame).tolist() == [70, 50]
    with pytest.raises(ValueError, match="column 'sum', but each group releases mean"):
        model._read_release(frame.rename(columns={"mean": "sum"}))
