"""The observed and simulated releases together, and their symmetric summaries."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrepro._numerics.linalg import (
    compute_whitening,
    compute_whitening_rank,
    matmul,
    matvec,
    sum_rows,
)

from .shapes import Release, Releases, Scalar, Scores, Whitening


class Pool(NamedTuple):
    """Releases in columns. Everything but `releases` and `whitened` ignores their order."""

    releases: Releases
    mean: Release
    whitening: Whitening
    whitened: Releases

    @property
    def size(self) -> int:
        return self.releases.shape[1]

    @property
    def rank(self) -> Array:
        """The dimension of the pool, without its constant and dependent coordinates."""
        return compute_whitening_rank(self.whitening)

    @property
    def squared_distances(self) -> Scores:
        """Each release's squared Mahalanobis distance from the mean."""
        return sum_rows(self.whitened**2)


def build_pool(releases: Releases) -> Pool:
    """Centre and whiten the columns of `releases`, at any offset and in any units."""
    shifted = releases - releases[:, -1:]
    shift_mean = jnp.mean(shifted, axis=1)
    mean = releases[:, -1] + shift_mean
    centred = shifted - shift_mean[:, None]
    max_deviation = lax.stop_gradient(jnp.max(jnp.abs(centred), axis=1))
    # A coordinate that varies only in its last bits is a constant computed with rounding.
    is_variable = max_deviation > 4 * jnp.finfo(releases.dtype).eps * jnp.abs(mean)
    inverse_scale = jnp.where(is_variable, 1 / jnp.where(is_variable, max_deviation, 1.0), 0.0)
    scaled = centred * inverse_scale[:, None]
    whitening = compute_whitening(matmul(scaled, scaled.T) / (releases.shape[1] - 1))
    return Pool(releases, mean, whitening * inverse_scale, matmul(whitening, scaled))


class Misfit(NamedTuple):
    """The observed release against simulated ones alone, which does not saturate far away."""

    residual: Release
    whitening: Whitening
    misfit: Scalar  # the squared whitened residual; not finite if any release is not


def compute_misfit(observed: Release, releases: Releases) -> Misfit:
    mean = jnp.mean(releases, axis=1)
    residual, centred = observed - mean, releases - mean[:, None]
    covariance = matmul(centred, centred.T) / releases.shape[1]
    # A coordinate with no spread must still show on which side the observed release lies.
    rounding = (45 * jnp.finfo(mean.dtype).eps * mean) ** 2
    is_constant = jnp.diagonal(covariance) <= rounding
    variance_floor = lax.stop_gradient(
        jnp.where(is_constant, 1e-6 * residual**2 + 1e6 * rounding, 0.0)
    )
    whitening = compute_whitening(covariance + jnp.diag(variance_floor))
    misfit = jnp.sum(matvec(whitening, residual) ** 2)
    finite = jnp.isfinite(jnp.trace(covariance) + jnp.sum(variance_floor))
    return Misfit(residual, whitening, jnp.where(finite, misfit, jnp.inf))
