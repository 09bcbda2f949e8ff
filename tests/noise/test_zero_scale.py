"""A scale of 0 leaves a statistic exact, and does not change the noise on the others."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro.noise._calibration import calibrate
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._perturbation import Perturbation
from tests.support import model_oracles as oracles
from tests.support.model_simulation import assert_same_distribution

SHAPE, EXACT = (4000, 2), np.array([3.0, 5.0, 7.0])
# Each mechanism, with NumPy noise of scale 2 on two coordinates.
CASES = {
    noise.Gaussian: lambda rng: rng.normal(0, 2, SHAPE),
    noise.Laplace: lambda rng: rng.laplace(0, 2, SHAPE),
    noise.DiscreteGaussian: lambda rng: oracles.sample_discrete_gaussian(rng, 2, SHAPE),
    noise.DiscreteLaplace: lambda rng: oracles.sample_discrete_laplace(rng, 2, SHAPE),
    noise.Tulap: lambda rng: (
        oracles.sample_discrete_laplace(rng, 2, SHAPE) + rng.random(SHAPE) - 0.5
    ),
    noise.KNorm: lambda rng: 2 * oracles.sample_max_norm(rng, *SHAPE),
    functools.partial(noise.KNorm, norm=2): lambda rng: 2 * oracles.sample_l2_norm(rng, *SHAPE),
    functools.partial(noise.Laplace, within=(-99, 99)): lambda rng: rng.laplace(0, 2, SHAPE),
}


@pytest.mark.parametrize("build_mechanism", CASES)
def test_the_other_coordinates_get_the_noise_of_their_own_dimension(build_mechanism):
    specs = [StatisticSpec(name, 1.0, denominator=1) for name in "abc"]
    perturbation = Perturbation.from_calibration(calibrate(build_mechanism((2, 0, 2)), specs))

    def simulate(key):
        return jax.jvp(lambda x: perturbation.apply(x, perturbation.draw(key)), (EXACT,), (EXACT,))

    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), SHAPE[0])
        releases, tangents = jax.device_get(jax.jit(jax.vmap(simulate))(keys))
    assert np.all(releases[:, 1] == 5) and np.all(tangents[:, 1] == 5)
    assert np.isfinite(tangents).all()
    expected = CASES[build_mechanism](np.random.default_rng(0))
    assert_same_distribution((releases - EXACT)[:, ::2], expected)


@pytest.mark.slow
def test_an_exact_sample_size_gives_the_interval_of_a_public_n():
    statistics = [models.Count(), models.SampleSize()]
    model = models.Release(models.Bernoulli(), statistics, None, noise.DiscreteLaplace((2, 0)))
    interval = repro.confidence_interval(model, [700, 2345], "p", key=0)

    # The two-sided tail probability at each end is 0.05, within the error of 999 seeds.
    noise_values = np.arange(-80, 81)
    for end, sign in [(interval.low, 1), (interval.high, -1)]:
        counts = sign * (700 - noise_values)
        tail = (
            stats.binom.sf(counts - 1, 2345, end)
            if sign > 0
            else stats.binom.cdf(-counts, 2345, end)
        )
        pvalue = 2 * tail @ stats.dlaplace.pmf(noise_values, 1 / 2)
        assert pvalue == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 999))
    size = repro.confidence_interval(model, [700, 2345], "n", key=0)
    assert (size.low, size.high) == (2345, 2345)
