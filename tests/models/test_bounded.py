"""`Bounded()` against record-by-record simulation, and its coverage outside the family."""

import pickle

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models as m
from jaxrepro import noise
from tests.support import model_oracles as oracles
from tests.support.bounded_populations import (
    compute_central_moments,
    match_three_points,
    solve_three_points,
)
from tests.support.model_simulation import assert_same_distribution, build_simulator

COUNT, CLAMP, LAPLACE = 4000, (-2, 8), noise.Laplace(scale=1)


def sample_population(rng):
    size = rng.integers(4, 9)
    return rng.uniform(*CLAMP, size), rng.dirichlet(np.full(size, 0.5))


@pytest.mark.optimised
@pytest.mark.parametrize("seed", range(8))
def test_the_matching_member_has_the_law_of_its_records(seed):
    rng = np.random.default_rng(seed)
    population, n = sample_population(rng), [2, 7, 60, 900][seed % 4]
    theta = match_three_points(*population, CLAMP)
    member = solve_three_points(theta, CLAMP)
    *moments, fourth = compute_central_moments(*population)
    *member_moments, member_fourth = compute_central_moments(*member)
    assert member_moments == pytest.approx(moments)
    assert member_fourth >= fourth

    records = rng.choice(member[0], (COUNT, n), p=member[1])
    expected = rng.laplace(oracles.compute_moments(records, CLAMP), 0.1 / n)
    model = m.BoundedMeanVariance(n, CLAMP, noise.Laplace(0.1 / n))
    assert_same_distribution(build_simulator(model, COUNT)(theta), expected)


@pytest.mark.parametrize(
    ("theta", "points", "upper_probability"),
    [
        ([1, 3, 0], (-2, 4), 0.5),
        ([4, 2, 1], (3, 8), 0.2),
        ([0, 4, 0], (-2, 8), 0.2),
        ([0, 4, 0.3], (-2, 8), 0.2),
        ([0, 4, 1], (-2, 8), 0.2),
        ([3, 0, 0.5], (3, 3), 0.5),
        ([8, 0, 0], (8, 8), 0.5),
        ([0, 0.5], (-2, 8), 0.2),
        ([0, 0.25], (-2, 6), 0.25),
        ([0, 0.75], (-1.5, 8), 3 / 19),
        ([3, 1e-18], (3, 3), 0.5),
    ],
)
def test_the_boundary_members_have_two_points(theta, points, upper_probability):
    records = np.where(
        np.random.default_rng(0).random((COUNT, 30)) < upper_probability, *points[::-1]
    )
    model_type = m.BoundedMeanVariance if len(theta) == 3 else m.BoundedMean
    actual = build_simulator(model_type(30, CLAMP, noise.Laplace(0)), COUNT)(theta)
    assert_same_distribution(actual, oracles.compute_moments(records, CLAMP)[:, : len(theta) - 1])


def test_whole_valued_records_of_private_number():
    statistics = [m.Sum(CLAMP), m.SampleSize()]
    model = m.Release(m.Bounded(), statistics, None, noise.DiscreteLaplace((3, 1)))
    simulate, rng = build_simulator(model, COUNT), np.random.default_rng(0)
    sums = rng.choice([-2, 6], (COUNT, 40), p=[0.75, 0.25]).sum(axis=1)
    expected = [
        exact + oracles.sample_discrete_laplace(rng, scale, COUNT)
        for exact, scale in ((sums, 3), (40, 1))
    ]
    assert_same_distribution(simulate([0, 0.25, 40]), np.column_stack(expected))
    for n in (0, 17, 1e15):
        assert not np.any(simulate([0.123, 0.321, n]) % 1)
    with pytest.raises(ValueError, match="sum is an integer"):
        repro.pvalues(model, [10.5, 40], [[0, 0.25, 40]])


def test_a_sum_without_discrete_noise_may_be_fractional():
    model = m.Release(m.Bounded(), m.Sum(CLAMP), 40, noise.Laplace(0))
    assert model._read_release(10.5) == [10.5]


def test_a_seeds_mean_hardly_moves_with_the_shape():
    simulate = build_simulator(m.BoundedMeanVariance(10**5, CLAMP, noise.Laplace(0)), COUNT)
    means = np.array([simulate([1, 2, shape])[:, 0] for shape in np.linspace(0, 1, 6)])
    assert np.corrcoef(means).min() > 0.999


def test_derivatives_are_those_of_the_mean_release():
    model, theta = m.BoundedMeanVariance(200, CLAMP, LAPLACE), np.array([1.0, 2.0, 0.6])
    seeds, expected = build_simulator(model, COUNT).seeds, np.array([[1, 0, 0], [0, 4, 0]])
    with jax.enable_x64(True):
        assert np.array_equal(model.mean_jacobian(theta), expected)
        differentiate = jax.jit(jax.vmap(jax.jacfwd(model.generate), (None, 0)))
        jacobians = np.asarray(differentiate(theta, seeds))
        for corner in ([-2.0, 0, 0], [8.0, 5, 1], [3.0, 5, 0], [3.0, 0, 1]):
            assert np.isfinite(differentiate(np.array(corner), seeds)).all()
    error = 4 * jacobians.std(axis=0) / COUNT**0.5
    assert np.all(np.abs(jacobians.mean(axis=0) - expected) <= error + 1e-12)


def test_a_skewed_population_is_covered():
    """Acceptance of the matching member implies that the interval covers."""
    rng, count, n = np.random.default_rng(0), 400, 200
    points, weights = np.arange(-2.0, 9), stats.geom.pmf(np.arange(1, 12), 0.45)
    weights /= weights.sum()
    model, theta = (
        m.BoundedMeanVariance(n, CLAMP, noise.PureDP(10)),
        [match_three_points(points, weights, CLAMP)],
    )
    exact = oracles.compute_moments(rng.choice(points, (count, n), p=weights), CLAMP)
    pvalues = [
        repro.pvalues(model, release, theta, parameter="mean", n_seeds=199, key=key)[0]
        for key, release in enumerate(rng.laplace(exact, np.array([10, 100]) / n / 5))
    ]
    assert stats.binomtest(np.sum(np.array(pvalues) <= 0.05), count, 0.05).pvalue > 1e-4


@pytest.mark.slow
def test_a_large_release_gives_about_walds_intervals():
    n, scales = 10**6, np.array([1e-3, 1e-2])
    model = m.BoundedMeanVariance(n, CLAMP, noise.Gaussian(scales))
    mean, sd = (
        repro.confidence_interval(model, [1, 4], x, n_seeds=999, key=0) for x in ("mean", "sd")
    )
    assert mean.low < 1 < mean.high
    assert 0.9 < mean.width / (2 * 1.96 * np.sqrt(4 / n + scales[0] ** 2)) < 1.25
    # The largest fourth moment is that of the most skewed member.
    fourth = compute_central_moments(*solve_three_points([1, 2, 1], CLAMP))[3]
    assert sd.low < 2 < sd.high
    assert 0.9 < sd.width / (2 * 1.96 * np.sqrt((fourth - 16) / n + scales[1] ** 2) / 4) < 1.25


@pytest.mark.parametrize(
    ("statistics", "mechanism", "message"),
    [
        (m.Quantile(0.5, clamp=CLAMP), noise.PureDP(1), "Quantile: its law depends on the.*shape"),
        ([m.Mean(CLAMP), m.Count((0, 1))], LAPLACE, "Count.*use Bernoulli"),
        ([m.Mean(CLAMP), m.Variance((0, 1))], LAPLACE, "the same clamp"),
        (m.Sum((0, 1.5)), noise.DiscreteLaplace(1), "for integer statistics"),
    ],
)
def test_unsupported_releases_are_refused(statistics, mechanism, message):
    with pytest.raises(ValueError, match=message):
        m.Release(m.Bounded(), statistics, 50, mechanism)


def test_an_unattainable_sd_is_refused():
    with pytest.raises(ValueError, match=r"sd = 4\.5.*at most 4\."):
        m.BoundedMeanVariance(50, CLAMP, LAPLACE).simulate([0, 4.5, 0.5])


def test_a_model_keeps_its_precision_when_unpickled():
    model = m.BoundedMean(1000, (0.1, 30.1), noise.PureDP(0.7))
    restored = pickle.loads(pickle.dumps(model))
    assert restored.simulate([2.8, 0.5], key=0) == model.simulate([2.8, 0.5], key=0)
