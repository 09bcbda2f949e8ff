"""Error bounds of the quantile functions and of the logistic solver, against SciPy."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxrepro import models, noise
from jaxrepro.models._beta import compute_beta_cdf, compute_beta_quantile, split_by_response
from jaxrepro.models._binomial import compute_binomial_quantile
from jaxrepro.models._logistic import _simulate_records
from jaxrepro.models._records import compute_cumsum, get_padded_size
from jaxrepro.models._tabulated import compute_quantiles
from tests.support.model_oracles import fit_logistic
from tests.support.model_simulation import assert_same_distribution, build_simulator

SHAPES = [1e-30, 1e-8, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 7, 50, 1e3, 1e6]
BINOMIAL_QUANTILES = [
    jax.jit(partial(compute_binomial_quantile, n_varies=x)) for x in (False, True)
]
SCORES = np.linspace(-6, 6, 600)
simulate_records = jax.jit(jax.vmap(_simulate_records, (None, 0, None)))


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def test_beta_quantiles_and_cdf_are_within_their_bounds():
    quantile, cdf, levels = (
        jax.jit(compute_beta_quantile),
        jax.jit(compute_beta_cdf),
        special.ndtr(SCORES),
    )
    for a, b in itertools.product(SHAPES, SHAPES):
        x = np.asarray(quantile(np.array([a, b], float), SCORES))
        assert np.all(np.diff(x) >= 0)
        assert np.all(special.betainc(a, b, np.maximum(x - 1e-5, 0)) <= levels + 1e-6), (a, b)
        assert np.all(special.betainc(a, b, np.minimum(x + 1e-5, 1)) >= levels - 1e-6), (a, b)
        exact = special.betainc(a, b, x)
        np.testing.assert_allclose(cdf(np.array([a, b], float), x), exact, rtol=0, atol=1e-7)


@pytest.mark.parametrize("shapes", [(1e9, 3e9), (1e12, 1e12), (3e20, 1e20), (1e60, 2e60)])
def test_concentrated_beta_quantiles_are_normal(shapes):
    mean = shapes[0] / sum(shapes)
    deviation = np.sqrt(mean * (1 - mean) / sum(shapes))
    x = jax.jit(compute_beta_quantile)(np.array(shapes), SCORES)
    np.testing.assert_allclose(x, mean + deviation * SCORES, rtol=0, atol=1e-8 + deviation / 1000)


@pytest.mark.parametrize(
    ("n", "p"),
    [(1, 0.3), (20, 0.5), (63, 0.5), (64, 0.5), (99, 0.8), (100, 0.2), (1e3, 0.0163), (500, 0.9),
     (1e9, 1.59e-8), (1e9, 1.61e-8), (1e9, 0.3), (1e15, 1e-12), (30, 0.0), (30, 1.0)],
)  # fmt: skip
@pytest.mark.parametrize("quantile", BINOMIAL_QUANTILES, ids=["one n", "n varies"])
def test_binomial_quantiles_are_within_their_bound(n, p, quantile):
    scores = np.linspace(-6, 6, 200_001)
    counts = np.asarray(quantile(float(n), p, 1 - p, scores))
    assert np.all(np.diff(counts) >= 0)
    # At each jump, bisect for the exact score at which the count increases.
    values = np.resize(np.unique(counts[::200]), len(scores[::200]))
    low, high = np.full(len(values), -9.0), np.full(len(values), 9.0)
    for _ in range(35):
        middle = (low + high) / 2
        is_below = quantile(float(n), p, 1 - p, middle) <= values
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    np.testing.assert_allclose(special.ndtr(low), stats.binom.cdf(values, n, p), rtol=0, atol=1e-6)


def test_the_joint_distribution_of_a_predictor_and_its_response_is_within_its_bound():
    @jax.jit
    def split_quantiles(shapes, slope, intercept):
        grids, probabilities = split_by_response(shapes, slope, intercept)
        return compute_quantiles(grids, SCORES, np.array([[False], [True]])), probabilities

    logits, shapes = np.linspace(-25, 25, 4001), [1e-30, 1e-3, 0.5, 2, 1e6]
    lines = [(2, 0.5), (0, -3), (-8, 1), (30, -10), (1e3, 200), (-1e60, 3e59), (1e-30, 1e60)]
    for a, b in itertools.product(shapes, shapes):
        edges = np.r_[0, 1, special.expit(logits), special.betaincinv(a, b, special.expit(logits))]
        for slope, intercept in lines:
            steps = np.clip(((logits - intercept) / (slope or 1) + 1) / 2, 0, 1)
            cuts = np.unique(
                np.nan_to_num(np.r_[edges, steps, steps - 1e-12, steps + 1e-12].clip(0, 1))
            )
            masses = np.diff(special.betainc(a, b, cuts))
            log_odds = intercept + slope * (cuts[1:] + cuts[:-1] - 1)
            actual = jax.device_get(
                split_quantiles(np.array([a, b], float), float(slope), float(intercept))
            )
            for z, probability, sign in zip(*actual, (1, -1), strict=True):
                joint = np.r_[0, np.cumsum(masses * special.expit(sign * log_odds))]
                levels, case = probability * special.ndtr(SCORES), (a, b, slope, sign)
                assert np.all(np.interp(z - 1e-5, cuts, joint) <= levels + 1e-5), case
                assert np.all(np.interp(z + 1e-5, cuts, joint) >= levels - 1e-5), case


@pytest.mark.parametrize("theta", [(2, 0.5, 0.5, 0.5), (-12, -3, 2, 5), (0, 4, 1, 1)])
def test_records_drawn_by_group_match_records_drawn_one_by_one(theta):
    def summarise(z, y):
        sums = [np.sum(terms, axis=1) for terms in (y, y * z, z, z * z)]
        return np.column_stack([*sums, z.min(axis=1), z.max(axis=1)]).round(3)

    count, n, rng = 40_000, 6, np.random.default_rng(0)
    seeds = build_simulator(models.LogisticRegression(n, 1), count).seeds
    ours = [np.asarray(x)[:, :n] for x in simulate_records(np.array(theta, float), seeds, n)[:2]]
    z = rng.beta(*theta[2:], (count, n))
    y = rng.random(z.shape) < special.expit(theta[1] + theta[0] * (2 * z - 1))
    assert_same_distribution(summarise(*ours), summarise(z, y))


@pytest.mark.slow
def test_logistic_releases_and_their_derivatives_hold_in_float32():
    model = models.LogisticRegression(100, 3)
    seeds = build_simulator(model, 30).seeds

    @jax.jit
    def compute_means(generate, theta, seeds):
        def compute_mean(theta):
            return (jax.vmap(generate, (None, 0))(theta, seeds).mean(axis=0),) * 2

        return jax.jacfwd(compute_mean, has_aux=True)(theta)

    for theta in np.array([(2, 0.5, 0.5, 0.5), (-30, 10, 40, 20), (0, 0, 0.02, 3)]):
        expected = compute_means(model.generate, theta, seeds)
        with jax.enable_x64(False):
            actual = compute_means(*jax.device_get((model.generate, theta, seeds)))
        for single, double in zip(actual, expected, strict=True):
            np.testing.assert_allclose(single, double, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize("count", [1, 16, 17, 32, 1001])
def test_cumsum_matches_numpy(count):
    values = np.random.default_rng(0).normal(size=(2, count))
    np.testing.assert_allclose(jax.jit(compute_cumsum)(values), values.cumsum(axis=1), atol=1e-12)


@pytest.mark.parametrize("epsilon", [0.01, 1, 10, 100])
def test_the_logistic_fit_converges_everywhere(epsilon):
    model = models.LogisticRegression(50, epsilon)
    releases = build_simulator(model, 40)
    seeds = jax.device_get(releases.seeds)
    ridge, linear_scale = 0.5 / np.expm1(0.135 * epsilon), 2 / (0.765 * epsilon)
    coefficients = [(2, 0.5), (1e60, 0), (-30, 10), (0, -1e60), (1e-30, 0)]
    shapes = [(0.5, 0.5), (1e-30, 1e-30), (1e60, 1e60), (1e-30, 1e60), (1e3, 2e3), (5, 0.01)]
    for (slope, intercept), (a, b) in itertools.product(coefficients, shapes):
        fits = releases([slope, intercept, a, b])[:, :2]
        z, y, _ = jax.device_get(
            simulate_records(np.array([slope, intercept, a, b], float), seeds, 50)
        )
        x = 2 * z - 1
        assert np.isfinite(fits).all()
        for row in range(2):
            exact = fit_logistic(x[row], y[row], ridge, linear_scale * seeds.linear_term[row])
            np.testing.assert_allclose(fits[row], exact, rtol=1e-5, atol=1e-5)


def test_block_sums_give_the_moments_of_the_records_they_represent():
    # With two clamps that share an end, the three sums must add up for every seed.
    sums = [models.Sum(clamp) for clamp in [(-1, 0.3), (0.3, 50), (-1, 50)]]
    count_all = models.Count((-60, 60))
    model = models.Release(models.Normal(), [*sums, count_all], 10_240, noise.Laplace(1e-12))
    releases = build_simulator(model, 20)
    lower, upper, total, count = releases([0.2, 1]).T
    np.testing.assert_allclose(lower + upper - 0.3 * 10_240, total, rtol=1e-11)
    np.testing.assert_allclose(count, 10_240)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(releases.seeds)) < 20 * get_padded_size(
        10_240
    )
