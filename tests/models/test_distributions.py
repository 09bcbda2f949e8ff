"""Every model against an independent simulation of its data and its mechanism."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from scipy import special

from jaxrepro import models as m
from jaxrepro import noise
from tests.support import model_oracles as oracles
from tests.support.model_simulation import assert_same_distribution, build_simulator

N = 4000
CANDIDATES = np.arange(0.0, 9.0)


class Case(NamedTuple):
    build_model: Callable[[], Any]
    theta: list[float]
    oracle: Callable[[np.random.Generator], Any]
    # How far to move each parameter to check the Jacobian; None where it is only a direction.
    steps: list[float] | None = None


def simulate_normal_mixture(rng):
    x = rng.normal(1, 2, (N, 25))
    parts = [
        oracles.compute_moments(x, (0, 3))[:, :1],
        oracles.compute_moments(x, (-1, 1), 0)[:, 1:],
        (x >= 2).sum(1)[:, None],
    ]
    return rng.normal(np.hstack(parts), [0.01, 0.02, 0.3])


def simulate_large_normal(rng):
    x = np.array(
        [oracles.compute_moments(rng.normal(1, 1, (100, 10_016)), (0, 3)) for _ in range(5)]
    )
    return rng.laplace(x.reshape(-1, 2), 1e-3)


def simulate_lognormal_summary(rng):
    x = rng.lognormal(0.5, 0.8, (N, 30))
    median = oracles.select_in_range(rng, x, 0.5, (0.5, 4), 2 / 1.5)
    return np.column_stack([rng.laplace(x.clip(0, 5).mean(1), 5 / 30 / 1.5), median])


def simulate_beta_summary(rng):
    x = rng.beta(0.6, 2, (N, 20))
    exact = np.hstack(
        [oracles.compute_moments(x, (0.1, 0.7)), oracles.compute_histograms(x, [0, 0.2, 1])[:, :1]]
    )
    return exact + np.array([0.005, 0.002, 0.3]) * oracles.sample_max_norm(rng, N, 3)


def simulate_private_size(rng):
    x = rng.exponential(2, (N, 17))
    exact = np.column_stack([x.clip(1, 4).sum(1), np.full(N, 17)])
    quartile = oracles.select_in_range(rng, x, 0.25, (0, 6), 2 * 0.75 / 2)
    return np.column_stack([rng.laplace(exact, [4 / 2, 1 / 2]), quartile])


def simulate_poisson_summary(rng):
    x = rng.poisson(3.5, (N, 15))
    total = x.clip(1, 5).sum(1) + oracles.sample_discrete_laplace(rng, 2, N)
    quantile = oracles.select_candidate(
        x, 0.7, CANDIDATES, 1.5, rng.exponential(size=(N, len(CANDIDATES)))
    )
    return np.column_stack([total, quantile])


def simulate_poisson_histogram(rng):
    counts = oracles.compute_histograms(rng.poisson(3, (N, 30)), [1, 2, 4.5, 6])
    counts = np.column_stack([counts, 30 - counts.sum(1)])
    return np.maximum(counts + oracles.sample_discrete_gaussian(rng, 2, counts.shape), 0)


def simulate_right_closed_histogram(rng):
    counts = oracles.count_categories(np.digitize(rng.poisson(3, (N, 30)), [1, 2, 4.5, 6], True), 5)
    return np.column_stack([counts[:, 1:4], counts[:, 0] + counts[:, 4]])


def simulate_randomized(rng):
    categories = rng.choice(3, (N, 200), p=[0.7, 0.2, 0.1])
    is_misreported = rng.random(categories.shape) > np.e / (np.e + 2)
    return oracles.count_categories(
        (categories + is_misreported * rng.integers(1, 3, categories.shape)) % 3, 3
    )


def simulate_conditioned_variance(rng):
    variance = oracles.compute_moments(rng.exponential(0.4, (N, 10)), (0, 1), 0)[:, 1]
    return oracles.sample_by_rejection(
        lambda: rng.laplace(variance, 0.1), lambda v: (v >= 0) & (v <= 0.25)
    )


def simulate_two_normal_groups(rng):
    groups = [rng.normal(1, 1, (N, 10)), rng.normal(1.5, 2, (N, 20))]
    exact = np.hstack([oracles.compute_moments(x, (-2, 4)) for x in groups])
    return rng.normal(exact, np.array([6 / 10, 36 / 10, 6 / 20, 36 / 20]) * np.sqrt(2) / 10)


def simulate_table(rng):
    logs = np.array([[0.5 + 0.3 - 0.2, -1 + 0.3 + 0.4, 0.3], [-0.2, 0.4, 0]])
    counts = rng.multinomial(300, special.softmax(logs.ravel()), N)
    return counts + np.sqrt(2) / 0.5 * oracles.sample_l2_norm(rng, *counts.shape)


def simulate_two_counts(rng):
    counts = rng.binomial([40, 10**9], [0.2, 0.7], (N, 2))
    return counts + oracles.sample_discrete_laplace(rng, np.float64(2), (N, 2))


CASES = {
    "clamped normal": Case(
        lambda: m.ClampedNormal(100, (0, 3), noise.GDP(2**0.5)),
        [1, 1],
        lambda rng: rng.normal(
            oracles.compute_moments(rng.normal(1, 1, (N, 100)), (0, 3)), [0.03, 0.09]
        ),
        [0.1, 0.1],
    ),
    "several clamps and a count": Case(
        lambda: m.Release(
            m.Normal(),
            [m.Mean((0, 3)), m.Variance((-1, 1), ddof=0), m.Count((2, np.inf))],
            25,
            noise.Gaussian((0.01, 0.02, 0.3)),
        ),
        [1, 2],
        simulate_normal_mixture,
    ),
    "large normal": Case(
        lambda: m.ClampedNormal(10_016, (0, 3), noise.Laplace(1e-3)), [1, 1], simulate_large_normal
    ),
    "clamped exponential": Case(
        lambda: m.ClampedExponential(100, (0, 20), noise.PureDP(1)),
        [10],
        lambda rng: rng.laplace(rng.exponential(10, (N, 100)).clip(0, 20).mean(1), 0.2),
        [0.5],
    ),
    "clamped Poisson": Case(
        lambda: m.ClampedPoisson(100, (0, 14), noise.GDP(1)),
        [10],
        lambda rng: rng.normal(rng.poisson(10, (N, 100)).clip(0, 14).mean(1), 0.14),
        [0.5],
    ),
    "log-normal mean and median": Case(
        lambda: m.Release(
            m.LogNormal(), [m.Mean((0, 5)), m.Quantile(0.5, clamp=(0.5, 4))], 30, noise.PureDP(3)
        ),
        [0.5, 0.8],
        simulate_lognormal_summary,
    ),
    "beta with K-norm noise": Case(
        lambda: m.Release(
            m.Beta(),
            [m.Mean((0.1, 0.7)), m.Variance((0.1, 0.7)), m.Count((0, 0.2))],
            20,
            noise.KNorm((0.005, 0.002, 0.3)),
        ),
        [0.6, 2],
        simulate_beta_summary,
    ),
    "private size": Case(
        lambda: m.Release(
            m.Exponential(),
            [m.Sum((1, 4)), m.SampleSize(), m.Quantile(0.25, clamp=(0, 6))],
            None,
            noise.PureDP(6),
            max_n=40,
        ),
        [2, 17],
        simulate_private_size,
        [0.2, 2],
    ),
    "Poisson sum and tied quantile": Case(
        lambda: m.Release(
            m.Poisson(),
            [m.Sum((1, 5)), m.Quantile(0.7, candidates=CANDIDATES)],
            15,
            [noise.DiscreteLaplace(budget=noise.PureDP(2)), noise.PermuteAndFlip(1.5)],
        ),
        [3.5],
        simulate_poisson_summary,
    ),
    "Poisson histogram": Case(
        lambda: m.Release(
            m.Poisson(),
            m.Histogram([1, 2, 4.5, 6], other=True),
            30,
            noise.DiscreteGaussian(budget=noise.ZCDP(0.25), clip=(0, np.inf)),
        ),
        [3],
        simulate_poisson_histogram,
    ),
    "exact histogram, closed on the right": Case(
        lambda: m.Release(
            m.Poisson(), m.Histogram([1, 2, 4.5, 6], closed="right", other=True), 30, noise.Tulap(0)
        ),
        [3],
        simulate_right_closed_histogram,
    ),
    "randomized response": Case(
        lambda: m.GoodnessOfFit(
            200, [0.7, 0.2, 0.1], noise.RandomizedResponse(budget=noise.PureDP(1))
        ),
        [0.7, 0.2],
        simulate_randomized,
        [0.05, 0.05],
    ),
    "conditioned variance": Case(
        lambda: m.Release(
            m.Exponential(), m.Variance((0, 1), ddof=0), 10, noise.Laplace(0.1, within=(0, 0.25))
        ),
        [0.4],
        simulate_conditioned_variance,
    ),
    "two normal groups": Case(
        lambda: m.Release(
            m.TwoGroups(m.Normal()), [m.Mean((-2, 4)), m.Variance((-2, 4))], (10, 20), noise.GDP(10)
        ),
        [0.5, 1, 1, 2],
        simulate_two_normal_groups,
        [0.1] * 4,
    ),
    "proportion": Case(
        lambda: m.Proportion(100, noise.Tulap(1)),
        [0.2],
        lambda rng: (
            rng.binomial(100, 0.2, N)
            + oracles.sample_discrete_laplace(rng, 1, N)
            + rng.uniform(-0.5, 0.5, N)
        ),
    ),
    "proportion of unknown n": Case(
        lambda: m.Proportion(None, noise.GDP(1)),
        [0.2, 50],
        lambda rng: rng.normal(rng.multinomial(50, [0.2, 0.8], N), 1),
        [0.05, 5],
    ),
    "Bernoulli moments": Case(
        lambda: m.Release(
            m.Bernoulli(), [m.Mean((0, 1)), m.Variance((0, 1))], 12, noise.Laplace(0.01)
        ),
        [0.3],
        lambda rng: rng.laplace(
            oracles.compute_moments(rng.binomial(1, 0.3, (N, 12)), (0, 1)), 0.01
        ),
    ),
    "two proportions": Case(
        lambda: m.TwoProportions((40, 10**9), noise.DiscreteLaplace(2)),
        [0.5, 0.2],
        simulate_two_counts,
    ),
    "table": Case(
        lambda: m.Independence(300, 2, 3, noise.KNorm(budget=noise.PureDP(0.5), norm=2)),
        [0.5, -1, 0.3, -0.2, 0.4],
        simulate_table,
        [0.2] * 5,
    ),
    "linear": Case(
        lambda: m.LinearRegression(100, 2, noise.GDP(1)),
        [0.8, -0.5, 0.5, 1.2, 0.7],
        lambda rng: oracles.simulate_linear(rng, N, 100, 2, [0.8, -0.5, 0.5, 1.2, 0.7]),
        [0.05] * 5,
    ),
    "logistic": Case(
        lambda: m.LogisticRegression(100, 3),
        [2, 0.5, 0.5, 0.8],
        lambda rng: oracles.simulate_logistic(rng, 1000, 100, 3, [2, 0.5, 0.5, 0.8]),
        [0.2, 0.2, 0.05, 0.05],
    ),
    "Mann-Whitney": Case(
        lambda: m.MannWhitney(40, noise.PureDP(10, weights=(3, 7))),
        [0.6, 12],
        lambda rng: oracles.simulate_mann_whitney(
            rng, rng.normal(size=(N, 12)), rng.normal(0.6, 1, (N, 28)), [1 / 3, 40 / 7]
        ),
    ),
}
# One case for each class of model.
OPTIMISED_CASES = {
    "clamped normal", "clamped exponential", "clamped Poisson", "proportion", "two proportions",
    "randomized response", "table", "linear", "logistic", "Mann-Whitney", "private size",
}  # fmt: skip


def sample_extreme_points(model, count=8):
    """Corners of the region that the search visits."""
    choices = []
    for name, (low, high) in model.parameters.items():
        ordinary = (
            [low, min(high, 1e60)] if name in ("n", "size") else [low + 1e-30, 1e-8, 0.5, high]
        )
        values = np.clip([*ordinary, 1e8, 1e60] if high > 1e8 else ordinary, -1e60, 1e60)
        choices.append([value for value in values if low <= value <= high])
    points = np.array(list(itertools.product(*choices)))
    return np.random.default_rng(0).permutation(points)[:count]


def mark_case(name):
    return pytest.param(name, marks=[pytest.mark.optimised] * (name in OPTIMISED_CASES))


@pytest.mark.parametrize("name", [*map(mark_case, CASES)])
def test_releases_match_numpy_and_have_the_stated_jacobians(name):
    case = CASES[name]
    model, expected = case.build_model(), case.oracle(np.random.default_rng(1))
    simulate = build_simulator(model, len(expected))
    assert_same_distribution(simulate(case.theta), expected)
    for theta in sample_extreme_points(model):
        assert np.isfinite(simulate(theta)).all(), theta
    if case.steps:
        theta, steps = np.array(case.theta, float), np.diag(case.steps)
        assert_jacobians_match_secants(model, simulate, theta, steps)


@jax.jit
def compute_surrogate_jacobians(generate, theta, seeds):
    return jax.vmap(jax.jacfwd(generate), (None, 0))(theta, seeds)


def assert_jacobians_match_secants(model, simulate, theta, steps):
    spread = simulate(theta).std(axis=0)
    secants = np.array([simulate(theta + step) - simulate(theta - step) for step in steps]) / 2
    with jax.enable_x64(True):
        mean_jacobian = jax.jit(model.mean_jacobian)(theta)[None]
        surrogates = compute_surrogate_jacobians(model.generate, theta, simulate.seeds)

    def compute_norm(changes):
        return np.linalg.norm(changes / spread, axis=1)

    for jacobians in (mean_jacobian, surrogates):
        changes = np.moveaxis(np.asarray(jacobians) @ steps, -1, 0)
        standard_error = compute_norm(np.hypot(secants.std(axis=1), changes.std(axis=1)))
        standard_error /= secants.shape[1] ** 0.5
        # An approximation is enough, so the tolerance is 15% beyond the Monte Carlo error.
        size = compute_norm(secants.mean(axis=1))
        tolerance = 0.15 * size + 4 * standard_error
        assert np.all(tolerance < size), "a Jacobian of zero would pass"
        assert np.all(compute_norm(secants.mean(axis=1) - changes.mean(axis=1)) < tolerance)
