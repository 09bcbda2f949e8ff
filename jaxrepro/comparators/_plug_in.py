"""Estimates that read a release as if it had no clamping and no noise."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrepro.models import ClampedNormal, LinearRegression, LogisticRegression, Proportion
from jaxrepro.models._model import Model

# Noisy moments can be infeasible for a Beta distribution, and are clipped with this margin.
_BETA_MARGIN = 1e-3


def get_plug_in_estimator(model: Model) -> Callable[[Array], Array]:
    """A pytree function from a release to `theta`."""
    if isinstance(model, ClampedNormal):
        return Partial(_estimate_normal)
    if isinstance(model, Proportion) and len(model.parameters) == 1:
        return Partial(jnp.multiply, np.float64(1 / model.n))
    if isinstance(model, LinearRegression):
        return Partial(_estimate_least_squares, np.float64(model.n))
    if isinstance(model, LogisticRegression):
        return Partial(_estimate_logistic)
    raise ValueError(
        f"The bootstrap has no plug-in estimate for this {type(model).__name__}. Give one with "
        'Bootstrap(estimator=...), or use "debiased", which needs none.'
    )


def get_zero_slope_estimator(model: LinearRegression) -> Callable[[Array], Array]:
    """The estimator of a linear regression whose slope is known to be zero."""
    return Partial(_estimate_zero_slope, np.float64(model.n))


def compute_slope_statistic(release: Array) -> Array:
    """The F statistic for a zero slope, over `n - 2`; NaN unless every variance is positive."""
    x_variance, y_variance, covariance = _compute_central_moments(release)
    explained = covariance**2 / x_variance
    is_defined = (x_variance > 0) & (y_variance > explained)
    return jnp.where(is_defined, explained / (y_variance - explained), jnp.nan)


def _compute_deviation(variance: Array) -> Array:
    return jnp.sqrt(jnp.maximum(variance, 0))


def _estimate_normal(release: Array) -> Array:
    return jnp.stack([release[0], _compute_deviation(release[1])])


def _compute_central_moments(release: Array) -> tuple[Array, Array, Array]:
    x, y, xx, yy, xy = release
    return xx - x**2, yy - y**2, xy - x * y


def _estimate_least_squares(n: Array, release: Array) -> Array:
    x_variance, y_variance, covariance = _compute_central_moments(release)
    slope = jnp.where(x_variance > 0, covariance / x_variance, jnp.nan)
    sigma = _compute_deviation((y_variance - slope * covariance) * n / (n - 2))
    x_sd = _compute_deviation(x_variance * n / (n - 1))
    return jnp.stack([slope, release[1] - slope * release[0], release[0], x_sd, sigma])


def _estimate_zero_slope(n: Array, release: Array) -> Array:
    x_sd, sigma = _compute_deviation(jnp.stack(_compute_central_moments(release)[:2]) * n / (n - 1))
    return jnp.stack([0.0, release[1], release[0], x_sd, sigma])


def _estimate_logistic(release: Array) -> Array:
    intercept, slope, mean, square = release
    mean = jnp.clip(mean, _BETA_MARGIN, 1 - _BETA_MARGIN)
    variance_ratio = jnp.clip(
        (square - mean**2) / (mean * (1 - mean)), _BETA_MARGIN, 1 - _BETA_MARGIN
    )
    concentration = 1 / variance_ratio - 1
    return jnp.stack([slope, intercept, mean * concentration, (1 - mean) * concentration])
