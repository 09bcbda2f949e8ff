"""The built-in continuous populations."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.special import normal_quantile

from ._beta import compute_beta_cdf, compute_beta_quantile
from ._population import POSITIVE, REAL, UNIT, Population


class _Continuous(Population):
    _may_have_atoms = False

    def _standardise(self, uniforms: Array) -> Array:
        return normal_quantile(uniforms)


class LocationScale(_Continuous):
    """A population whose clamped moments follow from prefix sums of its standard values."""

    def _get_location_scale(self, theta: Array) -> tuple[Any, Array]:
        raise NotImplementedError

    def _compute_values(self, theta: Array, standard: Array) -> Array:
        location, scale = self._get_location_scale(theta)
        return location + scale * standard

    def _standardise_cuts(self, theta: Array, cuts: Array) -> Array:
        location, scale = self._get_location_scale(theta)
        return (cuts - location) / scale


class Normal(LocationScale):
    """Normal records, with parameters `mu` and `sigma`.

    Examples:
        >>> list(models.Normal().parameters)
        ['mu', 'sigma']
    """

    parameters = frozendict(mu=REAL, sigma=POSITIVE)
    _meaning = "mean mu and standard deviation sigma"
    _is_mean_first = True

    def _get_location_scale(self, theta: Array) -> tuple[Any, Array]:
        return theta[0], theta[1]

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        scores = (cuts - theta[0]) / floor_scale(theta[1])
        return ndtr(scores), ndtr(-scores)

    def _compute_moment_jacobian(self, theta: Array, clamp: Array) -> tuple[Array, Array]:
        return compute_clamped_normal_jacobian(theta[0], theta[1], clamp)


def compute_clamped_normal_jacobian(mu: Array, sigma: Array, clamp: Array) -> tuple[Array, Array]:
    """A clamped normal's mean, and the Jacobian of its mean and variance in `(mu, sigma)`."""
    centre = jnp.clip(mu, *clamp)
    (low, high), shift = clamp - centre, mu - centre
    cuts = jnp.clip((clamp - mu) / floor_scale(sigma), -1e15, 1e15)
    (a, b), (tail_a, tail_b) = cuts, ndtr(-jnp.abs(cuts))
    density_a, density_b = jnp.exp(-(cuts**2) / 2) / math.sqrt(2 * math.pi)
    mass = jnp.where(a * b > 0, jnp.abs(tail_a - tail_b), 1 - tail_a - tail_b)
    below, above = jnp.where(a < 0, tail_a, 1 - tail_a), jnp.where(b > 0, tail_b, 1 - tail_b)
    first = density_a - density_b
    second = mass + a * density_a - b * density_b
    mean = below * low + above * high + shift * mass + sigma * first
    mean_gradient = jnp.stack([mass, first])
    variance_gradient = 2 * ((shift - mean) * mean_gradient + sigma * jnp.stack([first, second]))
    # With the clamp this narrow in standard units, the differences are rounding error.
    jacobian = jnp.where(b - a > 1e-4, jnp.stack([mean_gradient, variance_gradient]), 0.0)
    return jnp.clip(centre + mean, *clamp), jacobian


class Exponential(LocationScale):
    """Exponential records, with parameter `mean`.

    Examples:
        >>> list(models.Exponential().parameters)
        ['mean']
    """

    parameters = frozendict(mean=POSITIVE)
    _meaning = "the given mean"
    _is_mean_first = True
    _value_range = POSITIVE

    def _get_location_scale(self, theta: Array) -> tuple[Any, Array]:
        return 0.0, theta[0]

    def _standardise(self, uniforms: Array) -> Array:
        return -jnp.log1p(-uniforms)

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        hazard = jnp.maximum(cuts, 0.0) / floor_scale(theta[0])
        return -jnp.expm1(-hazard), jnp.exp(-hazard)


class LogNormal(_Continuous):
    """Records whose logarithm is normal, with parameters `mu` and `sigma`.

    Examples:
        >>> list(models.LogNormal().parameters)
        ['mu', 'sigma']
    """

    parameters = Normal.parameters
    _meaning = "logarithms of mean mu and standard deviation sigma"
    _value_range = POSITIVE

    def _compute_values(self, theta: Array, standard: Array) -> Array:
        max_log = math.log(jnp.finfo(theta.dtype).max) - 9
        return jnp.exp(jnp.minimum(Normal()._compute_values(theta, standard), max_log))

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        log_zero = -(float(jnp.finfo(theta.dtype).max) ** 0.3)
        logs = jnp.where(cuts > 0, jnp.log(jnp.where(cuts > 0, cuts, 1.0)), log_zero)
        return Normal()._compute_tails(theta, logs)


class Beta(_Continuous):
    """Beta records on [0, 1], with shapes `a` and `b`.

    Examples:
        >>> list(models.Beta().parameters)
        ['a', 'b']
    """

    parameters = frozendict(a=POSITIVE, b=POSITIVE)
    _meaning = "shapes a and b, and so the mean a / (a + b),"
    _value_range = UNIT

    def _compute_values(self, theta: Array, standard: Array) -> Array:
        return compute_beta_quantile(theta, standard)

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        below = compute_beta_cdf(theta, cuts)
        return below, 1 - below
