"""The local shape of the problem, from secants of the whitened residual."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrepro._numerics.linalg import compute_whitening, matmul, matvec

from .region import Box


class Metric(NamedTuple):
    """Moving each parameter by its `step` moves the whitened mean release by a row of `slopes`."""

    step: Array
    slopes: Array
    whitening: Array

    @property
    def curvature(self) -> Array:
        """The Gauss-Newton Hessian, in steps."""
        return matmul(self.slopes, self.slopes.T)

    def squared_length(self, move: Array) -> Array:
        """The squared standard deviations by which `move` shifts the release."""
        return jnp.sum(matvec(self.slopes.T, move / self.step) ** 2)

    def descent(self, residual: Array) -> Array:
        """The direction, in steps, in which an unwhitened residual falls fastest."""
        return matvec(self.slopes, matvec(self.whitening, residual))

    def flatness(self, theta: Array, box: Box) -> Array:
        """Curvature to add, so that a flat direction is no longer than the parameter's own size."""
        width = jnp.where(box.upper > box.lower, box.upper - box.lower, jnp.inf)
        size = jnp.minimum(width, jnp.maximum(jnp.abs(theta), 10 * self.step))
        return jnp.maximum((self.step / size) ** 2, 1e-11)

    def compute_deviations(self, theta: Array, box: Box) -> Array:
        """Each parameter's standard deviation, with the others free to keep the fit."""
        curvature = self.curvature + jnp.diag(self.flatness(theta, box))
        return self.step * jnp.sqrt(jnp.sum(compute_whitening(curvature, 1e-14) ** 2, axis=0))


def compute_conjugate_directions(curvature: Array, damping: Array | float, free: Array) -> Array:
    """Rows of unit length in the damped curvature, orthogonal in it, that move only `free`.

    With `W` the result, `W.T @ W` is the inverse of the free block.
    """
    damped = curvature + damping * jnp.eye(len(curvature))
    return compute_whitening(damped * free * free[:, None], 1e-14)


def solve(directions: Array, force: Array) -> Array:
    """The move, in steps, that balances `force` along conjugate `directions`."""
    return matvec(directions.T, matvec(directions, force))


def compute_profile_tangent(metric: Metric, theta: Array, box: Box, axis: Array) -> Array:
    """One standard deviation up the one-hot `axis`, with the other parameters keeping the fit."""
    free = ~axis & ~is_near_limit(metric, theta, box)
    curvature = metric.curvature
    directions = compute_conjugate_directions(curvature, 1e-11, free)
    tangent = axis - solve(directions, matvec(curvature, axis))
    squared_length = metric.squared_length(tangent * metric.step)
    squared_length += jnp.sum(axis * metric.flatness(theta, box))
    return tangent * metric.step / jnp.sqrt(squared_length + 1e-300)


def is_near_limit(metric: Metric, theta: Array, box: Box) -> Array:
    """The parameters that sit at a limit of `box`."""
    gap = jnp.minimum(theta - box.lower, box.upper - theta)
    return gap <= 0.01 * jnp.minimum(metric.step, box.upper - box.lower)
