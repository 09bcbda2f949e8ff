"""A user's population, statistic and mechanism, against NumPy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support import model_oracles as oracles
from tests.support.model_simulation import assert_same_distribution, build_simulator

COUNT, N = 4000, 12


class ZeroInflatedWeibull(models.Population):
    parameters = frozendict(scale=(0.01, 100))

    def __init__(self, zero_probability=0.25):
        self.zero = zero_probability

    def compute_quantile(self, theta, levels):
        return theta[0] * jnp.sqrt(jnp.maximum(-jnp.log((1 - levels) / (1 - self.zero)), 0))

    def compute_cdf(self, theta, values):
        return jnp.where(values < 0, 0, 1 - (1 - self.zero) * jnp.exp(-((values / theta[0]) ** 2)))


class Geometric(models.Population):
    parameters = frozendict(p=(0.01, 0.99))
    is_integer = True

    def compute_quantile(self, theta, levels):
        return jnp.ceil(jnp.log1p(-levels) / jnp.log1p(-theta[0]))

    def compute_cdf(self, theta, values):
        return 1 - (1 - theta[0]) ** jnp.maximum(values, 0)


class MeanRoot(models.Statistic):
    def compute_value(self, records):
        return jnp.mean(jnp.sqrt(jnp.minimum(records, 9)))

    def compute_sensitivity(self, n):
        return 3 / n


class Extremes(models.Statistic):
    is_integer = True

    def compute_value(self, records):
        return [records[0], records[-1]]


class Logistic(noise.Mechanism):
    def sample_noise(self, key, scale):
        return scale * jax.random.logistic(key, scale.shape)

    def compute_scale(self, sensitivity, epsilon):
        return sensitivity / epsilon


@dataclasses.dataclass(frozen=True)
class Skellam(noise.Mechanism):
    factor: float = 1.0

    is_integer = True

    def sample_noise(self, key, scale):
        first, second = jax.random.poisson(key, self.factor * scale, (2, *scale.shape))
        return first - second


def assert_matches(model, theta, expected):
    assert_same_distribution(build_simulator(model, COUNT)(theta), expected)


@pytest.mark.parametrize("has_mean", [False, True])
def test_a_population_with_an_atom(has_mean):
    rng = np.random.default_rng(0)
    records = 2 * rng.weibull(2, (COUNT, N)) * (rng.random((COUNT, N)) > 0.25)
    expected = [(records == 0).sum(1), oracles.compute_histograms(records, [0, 1, 2])]
    expected += [records.clip(0, 3).mean(1)] * has_mean
    statistics = [models.Count((0, 0)), models.Histogram([0, 1, 2])] + [
        models.Mean((0, 3))
    ] * has_mean
    model = models.Release(ZeroInflatedWeibull(), statistics, N, noise.Laplace(0))
    assert_matches(model, [2], np.column_stack(expected))


def test_an_integer_population():
    rng, candidates = np.random.default_rng(0), np.arange(1.0, 7)
    records = rng.geometric(0.3, (COUNT, N))
    total = records.clip(0, 5).sum(1) + oracles.sample_discrete_laplace(rng, 1, COUNT)
    median = oracles.select_candidate(records, 0.5, candidates, 1, rng.gumbel(size=(COUNT, 6)))
    statistics = [models.Sum((0, 5)), models.Quantile(0.5, candidates=candidates)]
    model = models.Release(Geometric(), statistics, N, [noise.DiscreteLaplace(1), noise.PureDP(2)])
    assert_matches(model, [0.3], np.column_stack([total, median]))


def test_scalar_and_vector_statistics_share_one_sample():
    rng = np.random.default_rng(0)
    records = rng.poisson(30, (COUNT, N))
    extremes = np.column_stack([records.min(1), records.max(1)])
    model = models.Release(
        models.Poisson(),
        [Extremes(), models.Mean((0, 50))],
        N,
        [noise.DiscreteLaplace(1), noise.Laplace(0)],
    )
    assert model.release_names == ("extremes_0", "extremes_1", "mean")
    assert model.parameters == {"mean": (0, 60_000)}
    noisy = extremes + oracles.sample_discrete_laplace(rng, 1, extremes.shape)
    assert_matches(model, [30], np.column_stack([noisy, records.clip(0, 50).mean(1)]))


def test_a_budget_calibrates_a_statistic_and_a_mechanism():
    rng = np.random.default_rng(0)
    exact = np.sqrt(rng.exponential(4, (COUNT, N)).clip(0, 9)).mean(1)
    mechanism = Logistic(budget=noise.PureDP(0.5), clip=(0, 3))
    model = models.Release(models.Exponential(), MeanRoot(), N, mechanism)
    assert_matches(model, [4], rng.logistic(exact, 3 / N / 0.5).clip(0, 3))


def test_an_integer_mechanism_with_its_own_field():
    rng = np.random.default_rng(0)
    model = models.Proportion(N, Skellam(2, factor=3))
    expected = rng.binomial(N, 0.3, COUNT) + stats.skellam.rvs(6, 6, size=COUNT, random_state=rng)
    assert_matches(model, [0.3], expected)
    with pytest.raises(ValueError, match="Skellam noise, count is an integer"):
        repro.pvalues(model, 2.5, [0.3])


def test_parts_that_differ_in_an_attribute_do_not_share_a_program():
    def count_zeros(model):
        return model.simulate([1], key=0).item() / 10**8

    population = ZeroInflatedWeibull(0.25)
    first, second = (
        models.Release(part, models.Count((0, 0)), 10**8, noise.Laplace(0))
        for part in (population, ZeroInflatedWeibull(0.5))
    )
    assert [count_zeros(first), count_zeros(second)] == pytest.approx([0.25, 0.5], abs=1e-3)
    population.zero = 0.75
    assert count_zeros(first) == pytest.approx(0.75, abs=1e-3)


class UserGaussian(noise.Mechanism):
    def sample_noise(self, key, scale):
        return scale * jax.random.normal(key, scale.shape)


@pytest.mark.parametrize(
    ("build_model", "theta"),
    [
        (lambda mechanism: models.TwoProportions((20, 30), mechanism), [0.1, 0.3]),
        (lambda mechanism: models.MannWhitney(20, mechanism), [0.5, 6]),
        (lambda mechanism: models.LinearRegression(20, 2, mechanism), [1, 0, 0, 1, 1]),
    ],
)
def test_a_copy_of_a_built_in_mechanism_gives_the_same_release(build_model, theta):
    actual, expected = (
        build_model(kind(0.5)).simulate(theta, key=0) for kind in (UserGaussian, noise.Gaussian)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.slow
def test_an_interval_and_a_study_with_all_three_parts():
    model = models.Release(ZeroInflatedWeibull(), MeanRoot(), 50, Logistic(budget=noise.PureDP(1)))
    interval = repro.confidence_interval(model, 1.0, "scale", key=0)
    rng, count = np.random.default_rng(0), 20_000
    for scale in (interval.low, interval.high):
        records = scale * rng.weibull(2, (count, 50)) * (rng.random((count, 50)) > 0.25)
        releases = rng.logistic(np.sqrt(records.clip(0, 9)).mean(1), 3 / 50)
        pvalue = np.mean(np.abs(releases - releases.mean()) >= abs(1 - releases.mean()))
        assert pvalue == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 999))
    point = {"scale": 2}
    study = repro.power_study(model, point, point, alpha=0.5, replications=200, n_seeds=19, key=0)
    assert study.rejection_rate == pytest.approx(0.5, abs=4 * np.sqrt(0.25 / 200))


class Inconsistent(Geometric):
    def compute_cdf(self, theta, values):
        return super().compute_cdf(theta, values + 1)


class UndefinedBelowZero(ZeroInflatedWeibull):
    def compute_cdf(self, theta, values):
        return jnp.where(values < -1, jnp.nan, super().compute_cdf(theta, values))


class ScalarNoise(noise.Mechanism):
    def sample_noise(self, key, scale):
        return jax.random.normal(key)


def build_release(population, statistics, mechanism=None, n=N):
    return models.Release(population, statistics, n, mechanism or noise.PureDP(1))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: build_release(Inconsistent(), models.Mean((0, 1))), "not the inverse"),
        (
            lambda: build_release(
                UndefinedBelowZero(), [models.Count((-2, 1)), MeanRoot()]
            ).simulate([1]),
            "NaN",
        ),
        (lambda: build_release(models.Poisson(), Extremes()), "Give the mechanism a scale"),
        (lambda: build_release(models.Poisson(), MeanRoot(), n=None), "public n"),
        (lambda: build_release(models.Bernoulli(), MeanRoot()), "numeric records"),
        (lambda: models.ClampedNormal(N, (0, 1), ScalarNoise(1)), r"shape \(2,\)"),
        (lambda: models.ClampedNormal(N, (0, 1), Skellam(1)), "for integer statistics"),
        (lambda: type("Shifted", (models.Normal,), {"__module__": "user"}), "cannot be subclassed"),
    ],
)
def test_invalid_parts_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
