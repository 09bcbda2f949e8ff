"""What a sweep's fits show about the number of basins of the misfit.

A release that takes similar values at distant parameters, as a periodic one does, has aliases.
Its confidence set has many components, and local derivatives say nothing of their spacing.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .least_squares import FitState
from .metric import Metric, is_near_limit
from .random_table import sample_uniform, to_logistic
from .task import SearchTask

# A fit this many standard deviations worse than the best cannot have a higher rank.
_MAX_COMPETITIVE_GAP = 4.0


def find_duplicates(metric: Metric, offsets: Array, max_squared_length: float) -> Array:
    """Whether each row of `offsets` is short, both in the release and in every parameter."""
    is_close = jax.vmap(metric.squared_length)(offsets) < max_squared_length
    return is_close & jnp.all(jnp.abs(offsets) < 10 * metric.step, axis=1)


def count_basins(task: SearchTask, fits: FitState) -> tuple[Array, Array]:
    """The number of distinct local minima, and whether the fits confirm that the best is alone.

    They do if many reached it, and no other is a minimum or nearly as good.
    """
    thetas, distances = fits.fit.theta, jnp.sqrt(fits.fit.misfit)
    is_same = jax.vmap(find_duplicates, (0, 0, None))(fits.metric, thetas - thetas[:, None], 4.0)
    is_best = is_same[jnp.argmin(distances)]
    is_rival = fits.is_stationary | (distances < jnp.min(distances) + _MAX_COMPETITIVE_GAP)
    is_alone = (jnp.mean(is_best) >= task.config.min_basin_fraction) & jnp.all(is_best | ~is_rival)
    # A fit that rests on its own boundary has found no minimum.
    is_limited = jax.vmap(is_near_limit)(fits.metric, thetas, fits.box)
    is_minimum = fits.is_stationary & ~jnp.any(is_limited & task.axis, axis=1)
    is_repeated = jnp.any(is_same & is_minimum & np.tri(len(thetas), k=-1, dtype=bool), axis=1)
    return jnp.sum(is_minimum & ~is_repeated), is_alone


def measure_alias_scale(task: SearchTask, fits: FitState) -> Array:
    """For each parameter, the largest change per standard deviation between two aliased fits.

    It is zero if no two fits are aliases.
    """
    thetas, metrics, separation = fits.fit.theta, fits.metric, task.config.min_alias_separation
    # By the triangle inequality, two releases differ by at most the sum of their residuals.
    residuals = jnp.where(fits.is_stationary, jnp.sqrt(fits.fit.misfit), jnp.inf)
    distances = jnp.maximum(residuals[:, None] + residuals, 1.0)
    moves = (thetas[:, None] - thetas) / distances[..., None]
    # Where the release saturates, at least one Jacobian predicts that it changes little.
    shifts = jnp.einsum("ijp,ipd->ijd", moves / metrics.step[:, None], metrics.slopes)
    predicted = jnp.sum(shifts[..., : shifts.shape[2] - task.domain.quantity_count] ** 2, axis=2)
    is_overestimated = jnp.minimum(predicted, predicted.T) > separation**2
    # Marginal deviations are large along a ridge, so its points are not aliases even if it curves.
    deviations = jax.vmap(Metric.compute_deviations, (0, 0, None))(metrics, thetas, task.box)
    scales = jnp.abs(moves) * ~task.domain.is_quantity
    is_separated = scales > separation * jnp.maximum(deviations[:, None], deviations)
    return jnp.max(jnp.where(is_separated & is_overestimated[..., None], scales, 0.0), axis=(0, 1))


def add_alias_starts(
    points: Array, centre: Array, misfit: Array, alias_scale: Array, stream_index: Array
) -> Array:
    """Move every second group of `points` to where aliases of the fit at `centre` are expected."""
    uniforms = sample_uniform(stream_index, 2, *points.shape)
    offsets = alias_scale * (1 + jnp.sqrt(misfit)) * to_logistic(uniforms[0])
    starts = centre + offsets * 10 ** -uniforms[1, :, :1, :1]
    is_replaced = jnp.any(alias_scale > 0) & (np.arange(len(points)) % 2 == 1)[:, None, None]
    return jnp.where(is_replaced & jnp.isfinite(starts), starts, points)
