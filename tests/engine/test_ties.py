"""A rounded release of a discrete model has the p-value of the exact one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxrepro as repro

OPTIONS = {"n_seeds": 1999, "key": 0}


def generate_proportion(n, theta, u):
    geometrics = jnp.floor(-0.5 * jnp.log(u[:2]))
    successes = jnp.sum((u[2:] < theta[0]) & (jnp.arange(30) < n))
    return (successes + geometrics[0] - geometrics[1]) / n


def create_proportion(n):
    """A binomial count with discrete Laplace noise, over `n`."""
    generate = Partial(generate_proportion, float(n))
    return repro.Model(generate, lambda key: jax.random.uniform(key, (32,)), {"p": (0, 1)})


def compute_expected_pvalue(n, count, p):
    """In whole numbers, so that ties are exact."""
    u = create_proportion(n).draw_seeds(**OPTIONS)
    noise = -np.diff(np.floor(-0.5 * np.log(u[:, :2])))[:, 0]
    pool = np.r_[count, np.sum(u[:, 2 : 2 + n] < p, axis=1) + noise]
    distances = np.abs(len(pool) * pool - pool.sum())
    return np.mean(distances >= distances[0])


@pytest.mark.parametrize(
    "convert",
    [
        float,
        np.float32,
        np.float16,
        jnp.float32,
        lambda x: float(np.float32(x)),
        lambda x: round(x, 3),
    ],
)
@pytest.mark.parametrize("n", [10, 30])
def test_ties_are_kept_after_rounding(n, convert):
    for count in range(-1, n // 3 + 2):
        pvalue = repro.hypothesis_test(
            create_proportion(n), convert(count / n), {"p": 0.1}, **OPTIONS
        )
        assert pvalue.pvalue == compute_expected_pvalue(n, count, 0.1), count


def test_the_surrogate_keeps_ties_too():
    model = create_proportion(10)
    with jax.enable_x64(True):
        smooth = repro.surrogate_pvalue(model, np.float32(0.3), [0.1], model.draw_seeds(**OPTIONS))
    assert float(smooth) >= compute_expected_pvalue(10, 3, 0.1)


def test_a_short_decimal_of_a_continuous_model_is_not_moved():
    model = repro.Model(lambda t, u: t[0] + 0.01 * u, jax.random.normal, {"a": (-9, 9)})
    pool, thetas = 0.01 * model.draw_seeds(**OPTIONS), np.linspace(0.25, 0.35, 64)
    distances = [np.abs((x := np.r_[0.3, theta + pool]) - x.mean()) for theta in thetas]
    expected = [np.mean(each >= each[0]) for each in distances]
    np.testing.assert_allclose(
        repro.pvalues(model, 0.3, thetas, **OPTIONS), expected, atol=1 / 1999
    )


def test_ties_survive_rounding_to_nearly_the_spacing():
    model = repro.Model(
        lambda theta, u: jnp.sum(u < theta[0]) / 70,
        lambda key: jax.random.uniform(key, (70,)),
        {"p": (0, 1)},
    )
    for count in range(1, 15):
        rounded, exact = (
            repro.pvalues(model, value, [0.11], **OPTIONS)
            for value in (round(count / 70, 2), count / 70)
        )
        assert rounded == exact, count


def test_ties_survive_a_simulation_in_float32():
    model = repro.Model(
        lambda theta, u: jnp.mean(u < theta[0], dtype=jnp.float32),
        lambda key: jax.random.uniform(key, (30,)),
        {"p": (0, 1)},
    )
    counts = np.sum(model.draw_seeds(**OPTIONS) < 0.3, axis=1)
    for count in range(3, 8):
        pvalue = repro.pvalues(model, count / 30, [0.3], depth=lambda x, _: x[:, 0], **OPTIONS)
        assert pvalue == (1 + np.sum(counts <= count)) / (1 + len(counts))


@pytest.mark.parametrize("convert", [np.float32, lambda x: round(x, 4)])
def test_an_exact_mean_with_a_fractional_clamp_keeps_its_ties(convert):
    models = repro.models
    model = models.Release(models.Poisson(), models.Mean((0, 2.5)), 7, repro.noise.Laplace(0))
    for total in (1, 2, 3):
        rounded, exact = (
            repro.pvalues(model, value, [0.05, 0.1], **OPTIONS)
            for value in (convert(total / 7), total / 7)
        )
        np.testing.assert_array_equal(rounded, exact)
