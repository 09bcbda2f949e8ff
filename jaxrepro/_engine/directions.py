"""The directions in which the nuisance parameters and the targets move the whitened release."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.linalg import compute_whitening, matmul
from jaxrepro._numerics.steps import ramp

from .secants import estimate_secant_jacobians
from .shapes import Scalar, Seeds, Theta, Whitening
from .simulator import Simulator

# The reliability of estimated directions rises from 0 to 1 over these ranges: of the cosine
# between two estimates, and of the estimates' relative standard error.
_RELIABLE_COSINES, _RELIABLE_ERRORS = (0.7, 0.9), (0.125, 0.09)


class Targets(NamedTuple):
    """The last `size` of `order`, which indexes the parameters and then their `quantities`."""

    order: Array | np.ndarray
    size: int
    side: Array | np.float64
    quantities: Callable[[Theta], Array] | None

    def evaluate(self, theta: Theta) -> Array:
        values = theta if self.quantities is None else jnp.append(theta, self.quantities(theta))
        return values[self.order[-self.size :]]


class Directions(NamedTuple):
    """Orthonormal rows of `basis`, the targets' last. A row is zero if it adds no direction."""

    basis: Array
    moves: Array  # the change in theta that moves the whitened mean release by each row
    reliability: Scalar  # of the targets' rows, from 0 to 1


def compute_directions(
    simulator: Simulator,
    targets: Targets,
    theta: Theta,
    whitening: Whitening,
    seeds: Seeds,
    is_differentiated: bool,
) -> Directions:
    """The directions at `theta`, from `mean_jacobian` or else from secants on `seeds`."""
    if simulator.mean_jacobian is not None:
        jacobian = matmul(whitening, simulator.mean_jacobian(theta))
        basis, moves = _orthonormalize(targets, theta, jacobian, jnp.ones_like(theta), 1e-10)
        return Directions(basis, moves, jnp.ones((), theta.dtype))

    # Two estimates, from opposite sides and separate seeds, disagree wherever noise,
    # curvature or collinearity makes the directions arbitrary.
    halves, steps, error = estimate_secant_jacobians(
        simulator, theta, whitening, seeds, is_differentiated
    )
    estimates = jnp.concatenate([halves, jnp.mean(halves, axis=0, keepdims=True)])
    bases, moves = jax.vmap(lambda x: _orthonormalize(targets, theta, x, steps, 1e-4))(estimates)
    one, other = bases[:2, -targets.size :]
    cosine = jnp.sqrt(floor_scale(jnp.sum(matmul(one, other.T) ** 2) / targets.size))
    cosine = jnp.where(targets.side == 0, cosine, jnp.sum(one * other))
    reliability = ramp(cosine, *_RELIABLE_COSINES) * ramp(error, *_RELIABLE_ERRORS)
    return Directions(bases[2], moves[2], reliability)


def _orthonormalize(
    targets: Targets, theta: Theta, jacobian: Array, steps: Theta, tolerance: float
) -> tuple[Array, Array]:
    """Gram-Schmidt on the columns of `jacobian`, which are the changes over `steps`."""
    dimension = len(jacobian)
    # Each row holds a change in the release, and then the move that causes it.
    rows = jnp.concatenate([jacobian.T, jnp.diag(steps)], axis=1)
    if targets.quantities is None:
        rows = rows[targets.order]
    else:
        free = targets.order[: -targets.size]
        gradients = (jax.jacfwd(targets.evaluate)(theta) * steps)[:, free]
        rows = _change_variables(rows[free], gradients, dimension)
    magnitudes = jnp.max(jnp.abs(rows[:, :dimension]), axis=1, keepdims=True)
    usable = (magnitudes > 0) & jnp.all(jnp.isfinite(rows), axis=1, keepdims=True)
    rows = jnp.where(usable, rows, 0.0) / lax.stop_gradient(jnp.where(usable, magnitudes, 1.0))
    gram = matmul(rows[:, :dimension], rows[:, :dimension].T)
    rows = matmul(compute_whitening(gram, tolerance), rows)
    return rows[:, :dimension], rows[:, dimension:]


def _change_variables(rows: Array, gradients: Array, dimension: int) -> Array:
    """`rows` with one parameter eliminated for each row of `gradients`, then those rows' own."""
    rows, gradients = (jnp.where(jnp.isfinite(x), x, 0.0) for x in (rows, gradients))
    sizes = lax.stop_gradient(jnp.max(jnp.abs(rows[:, :dimension]), axis=1))

    def eliminate(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Any]:
        rows, gradients = carry
        gradient = gradients[index]
        pivot = jnp.argmax(jnp.abs(gradient) / jnp.maximum(sizes, 1e-150))
        ratios = gradient / jnp.where(gradient[pivot] == 0, jnp.inf, gradient[pivot])
        remaining = rows - ratios[:, None] * rows[pivot]
        carry = remaining, gradients - gradients[:, pivot, None] * ratios
        return carry, (jnp.sign(gradient[pivot]) * rows[pivot], pivot)

    count = len(gradients)
    (nuisance, _), (own, pivots) = lax.scan(eliminate, (rows, gradients), jnp.arange(count))
    is_cancelled = jnp.max(jnp.abs(nuisance[:, :dimension]), axis=1) < 1e-9 * sizes
    nuisance = jnp.where(is_cancelled[:, None], 0.0, nuisance)
    is_eliminated = jnp.any(np.arange(len(rows)) == pivots[:, None], axis=0)
    return jnp.concatenate([nuisance[jnp.argsort(is_eliminated, stable=True)[:-count]], own])
