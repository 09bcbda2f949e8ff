"""How the targets' statistics change, to second order, with the nuisance parameters.

Lengths are in standard deviations: of a statistic, and of the release along each nuisance
direction. The expansion uses `theta`, the directions and auxiliary seeds, so it is the same for
every member of the pool. An error in it costs width, and never coverage.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import floor_scale, straight_through
from jaxrepro._numerics.linalg import compute_whitening, matmul, sum_rows

from .directions import Directions, Targets
from .shapes import Seeds, Theta, Whitening
from .simulator import Simulator

# A move covers at most this much of the way to a bound, so that the sum of two stays inside.
_MAX_GAP_FRACTION = 0.45
# A slope of the mean is ignored up to this many standard errors, as it should be zero.
_SLOPE_ERRORS = 2.5
# Without a limit on the offset that lowers the predicted variance, an arbitrarily noisy theta would
# accept any statistic. The limit is the 0.995 quantile of the normal law, squared.
_MIN_VARIANCE, _MAX_SQUARED_OFFSET, _NEGLIGIBLE_SCALE_SLOPE = 0.3, 6.6, 0.03


class Expansion(NamedTuple):
    """For each target, derivatives of its statistic's law along the nuisance directions."""

    slopes: Array  # of the mean; zero unless the Jacobian is wrong
    curvatures: Array  # of the mean
    scale_slopes: Array  # of the log standard deviation
    roughness: Array  # the part of one seed's change that is its own
    errors: Array  # the standard error of each direction's derivatives

    @property
    def sizes(self) -> Array:
        """The norm of each direction's derivatives, over all the targets."""
        squares = self.slopes**2 + jnp.sum(self.curvatures**2, axis=2) + self.scale_slopes**2
        return jnp.sqrt(floor_scale(jnp.sum(squares, axis=0)))

    def correct(self, statistics: Array, offsets: Array) -> tuple[Array, Array]:
        """Each column of `statistics`, standardised at its own nuisance `offsets`.

        Also returns how far each is beyond the range in which its variance can be predicted.
        """

        def correct_target(statistic: Array, terms: Expansion) -> tuple[Array, Array]:
            slopes = terms.slopes[:, None] + matmul(terms.curvatures, offsets) / 2
            mean = sum_rows(slopes * offsets) - jnp.trace(terms.curvatures) / 2
            # A variance that is linear in the release gives Student's statistic from moments.
            change = sum_rows(terms.scale_slopes[:, None] * offsets)
            variance = jnp.maximum(1 + 2 * change, _MIN_VARIANCE)
            squared_slope = jnp.sum(terms.scale_slopes**2) + _NEGLIGIBLE_SCALE_SLOPE**2
            excess = jnp.minimum(change, 0.0) ** 2 / squared_slope - _MAX_SQUARED_OFFSET
            return (statistic - mean) * lax.rsqrt(variance), jnp.maximum(excess, 0.0)

        corrected, excess = jax.vmap(correct_target)(statistics, self)
        return corrected, sum_rows(excess) / len(excess)


def count_expansion_points(simulator: Simulator, nuisance_count: int) -> int:
    """At how many values of theta an expansion simulates."""
    pair_count = nuisance_count * (nuisance_count + 1) // 2
    return 1 + nuisance_count + pair_count * (simulator.mean_jacobian is None)


def estimate_expansion(
    simulator: Simulator,
    targets: Targets,
    theta: Theta,
    whitening: Whitening,
    directions: Directions,
    seeds: Seeds,
    is_differentiated: bool,
) -> Expansion:
    """The expansion at `theta`. It is not finite where the model is not, or is infeasible."""
    moves, count = directions.moves[: -targets.size], len(directions.moves) - targets.size
    contrasts = matmul(directions.basis[count:], whitening)
    lengths = _limit_lengths(simulator, theta, moves)
    steps = lengths[:, None] * moves
    first, second = np.triu_indices(count if simulator.mean_jacobian is None else 0)
    points = theta + jnp.vstack([jnp.zeros_like(theta), steps, steps[first] + steps[second]])
    if any(simulator.integer):
        rounded = jnp.where(np.array(simulator.integer), jnp.round(points), points)
        points = straight_through(points, rounded)
    is_feasible = jnp.all(jax.vmap(simulator.is_feasible)(points))
    if is_differentiated:  # a NaN that is discarded later would still reach the gradient
        is_feasible &= _is_model_finite(*lax.stop_gradient((simulator, points, seeds)))
    points = lax.optimization_barrier(jnp.where(is_feasible, points, theta))
    releases = jax.vmap(simulator.simulate, (0, None))(points, seeds)
    values = jax.vmap(matmul, (None, 0), 1)(contrasts, releases - releases[:1, :, :1])

    if simulator.mean_jacobian is None:
        curvatures, variances = jax.vmap(_estimate_curvatures, (0, None))(values, lengths)
    else:
        # At theta itself, the contrasts are orthogonal to the nuisance directions.
        jacobians = jax.vmap(simulator.mean_jacobian)(points[1:])
        gradients = jax.vmap(matmul, (None, 0), 1)(contrasts, jacobians) / lengths[:, None]
        curvatures = jax.vmap(matmul, (0, None))(gradients, moves.T)
        curvatures, variances = (curvatures + curvatures.mT) / 2, jnp.zeros((targets.size, count))
    inputs = values[:, : 1 + count], curvatures, variances, lengths
    expansion = jax.vmap(_expand_target, (0, 0, 0, None))(*inputs)
    if targets.quantities is not None:
        curvatures -= _compute_surface_curvatures(targets, theta, directions)
    return expansion._replace(curvatures=jnp.where(is_feasible, curvatures, jnp.nan))


def _is_model_finite(simulator: Simulator, points: Array, seeds: Seeds) -> Array:
    is_finite = jnp.all(jnp.isfinite(jax.vmap(simulator.simulate, (0, None))(points, seeds)))
    if simulator.mean_jacobian is None:
        return is_finite
    return is_finite & jnp.all(jnp.isfinite(jax.vmap(simulator.mean_jacobian)(points)))


def _expand_target(values: Array, curvatures: Array, variances: Array, lengths: Array) -> Expansion:
    """Regress each move's changes in `values`, seed by seed, on the values at theta."""
    base, changes = values[0] - jnp.mean(values[0]), values[1:] - values[0]
    dof, variance = len(base) - 2, floor_scale(jnp.mean(base**2))
    shifts, gains = jnp.mean(changes, axis=1), jnp.mean(changes * base, axis=1) / variance
    spreads = jnp.mean((changes - shifts[:, None] - gains[:, None] * base) ** 2, axis=1)
    scale_slopes = jnp.log(floor_scale((1 + gains) ** 2 + spreads / variance)) / (2 * lengths)
    roughness = jnp.sqrt(floor_scale(spreads)) / jnp.abs(lengths)
    slopes = shifts / lengths - jnp.diagonal(curvatures) * lengths / 2
    limits = _SLOPE_ERRORS * jnp.sqrt(floor_scale((spreads + gains**2) / dof)) / jnp.abs(lengths)
    errors = jnp.sqrt(floor_scale(roughness**2 / dof + variances))
    slopes -= jnp.clip(slopes, -limits, limits)
    return Expansion(slopes, curvatures, scale_slopes, roughness, errors)


def _estimate_curvatures(values: Array, lengths: Array) -> tuple[Array, Array]:
    """Second differences of one target's `values`, and the variance that each direction's add."""
    count = len(lengths)
    (first, second), singles = np.triu_indices(count), values[1 : 1 + count]
    differences = values[1 + count :] - singles[first] - singles[second] + values[0]
    differences /= (lengths[first] * lengths[second])[:, None]
    indices = np.zeros((count, count), int)
    indices[first, second] = indices[second, first] = np.arange(len(first))
    variances = jnp.var(differences, axis=1) / (4 * values.shape[1])
    return jnp.mean(differences, axis=1)[indices], jnp.sum(variances[indices], axis=1)


def _limit_lengths(simulator: Simulator, theta: Theta, moves: Array) -> Array:
    """A signed multiple of each move: 1, or the longest that the bounds allow."""
    gaps = jnp.stack([simulator.upper - theta, theta - simulator.lower])
    inverses = 1 / (_MAX_GAP_FRACTION * floor_scale(gaps))
    upwards, downwards = moves * inverses[0], moves * inverses[1]
    forward = jnp.max(jnp.maximum(upwards, -downwards), axis=1, initial=1.0)
    backward = jnp.max(jnp.maximum(-upwards, downwards), axis=1, initial=1.0)
    return 1 / jnp.where(forward <= backward, forward, -backward)


def _compute_surface_curvatures(targets: Targets, theta: Theta, directions: Directions) -> Array:
    """How far a nuisance move leaves the surface on which the targets are constant."""
    nuisance, own = jnp.split(directions.moves, [-targets.size])
    hessians = jax.jacfwd(jax.jacfwd(lambda x: targets.evaluate(theta + x @ nuisance)))(
        jnp.zeros(len(nuisance))
    )
    gains = matmul(jax.jacfwd(targets.evaluate)(theta), own.T)
    whitening = compute_whitening(matmul(gains, gains.T))
    inverse = matmul(matmul(whitening, gains).T, whitening)
    return jnp.tensordot(inverse, hessians, 1, precision="highest")
