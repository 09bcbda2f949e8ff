"""Small models. Their settings are `Partial` leaves, so variants share one compiled search."""

from math import inf

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

import jaxrepro as repro

REAL, POSITIVE = (-inf, inf), (0, inf)
TRUTH = {"mu": 1, "sigma": 1}


def create_normal_model(n=100, clamp=(0, 3), scale=(0.03, 0.09), noise=repro.noise.Gaussian):
    return repro.models.ClampedNormal(n, clamp, noise(scale=scale))


def _draw_normals(key):
    return jax.random.normal(key, (102,))


def _generate_clamped_moments(unit, offset, theta, u):
    x = jnp.clip(theta[0] + theta[1] * u[2:], offset, offset + 3 * unit)
    return jnp.array([x.mean() + 0.03 * unit * u[0], x.var(ddof=1) + 0.09 * unit**2 * u[1]])


def create_written_model(unit=1.0, offset=0.0, extend=None):
    generate = Partial(_generate_clamped_moments, float(unit), float(offset))
    if extend is not None:
        generate_moments = generate

        def generate(theta, u):
            return extend(generate_moments(theta, u))

    return repro.Model(generate, _draw_normals, {"mu": REAL, "sigma": POSITIVE})


def _generate_count(scale, theta, u):
    geometrics = jnp.floor(-scale * jnp.log(u[:2]))
    return jnp.sum(u[2:] < theta[0]) + geometrics[0] - geometrics[1]


def create_count_model(scale):
    """Twenty trials, with discrete Laplace noise."""
    return repro.Model(
        Partial(_generate_count, float(scale)),
        lambda key: jax.random.uniform(key, (22,)),
        {"p": (0, 1)},
    )


def _generate_polynomial(weights, scale, undefined_above, theta, u):
    mean = weights[0] * theta[0] + weights[1] * theta[0] ** 2
    return jnp.where(theta[0] > undefined_above, jnp.nan, mean + scale * u)


def create_polynomial_model(linear=1.0, square=0.0, scale=1.0, undefined_above=inf):
    """One noisy number that depends on `a` and not on `ignored`."""
    generate = Partial(
        _generate_polynomial, (float(linear), float(square)), float(scale), float(undefined_above)
    )
    return repro.Model(generate, jax.random.normal, {"a": REAL, "ignored": (-2, inf)})
