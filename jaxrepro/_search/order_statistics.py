"""Maximising an order statistic of many separable quadratic functions.

The statistic is smoothed by a sigmoid whose temperature falls, and several starts follow its
gradient at once. The result is only a proposal, so float32 is precise enough.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.linalg import matmul, matvec

from .region import Box

START_COUNT = 8
_ITERATIONS = 10
# Each start begins at a temperature of its own. The lowest keep to the nearest local maximum.
_FIRST_TEMPERATURES, _LAST_TEMPERATURE = np.geomspace(0.1, 0.02, START_COUNT), 0.006
_MOMENTUM, _DAMPING, _MIN_CURVATURE = 0.5, 3.0, 0.002
# The longest step is this times the root of the temperature.
_STEP_LIMIT = 1.4
_MAX_LEVEL_STEP = 0.7  # in temperatures
_MIN_AXIS_CURVATURE = 0.005

type _Carry = tuple[Array, Array, Array]


class Quadratics(NamedTuple):
    """Function `i` at `z` is `values[i] + concatenate([z, z**2]) @ coefficients[:, i]`."""

    values: Array
    coefficients: Array

    def evaluate(self, points: Array) -> Array:
        """Every function at each row of `points`."""
        return self.values + matmul(_compute_features(points), self.coefficients)


def maximize_order_statistic(
    functions: Quadratics, order: Array, level: Array, starts: Array, box: Box, axis: Array
) -> tuple[Array, Array]:
    """A point of `box` where the `order`-th largest function is highest, and its gain.

    `level` is that function's value at zero. With a one-hot `axis`, the result is instead the point
    furthest along it where that function is zero, and the gain is that distance.
    """
    values, coefficients, level, starts, lower, upper = (
        each.astype(jnp.float32) for each in (*functions, level, starts, *box)
    )
    functions, size = Quadratics(values, coefficients), len(axis)
    weights = (1 + ((values - level) / float(_FIRST_TEMPERATURES[0])) ** 2) ** -2
    weights /= jnp.sum(weights)
    mean = matvec(coefficients, weights)
    variances = matvec((coefficients[:size] - mean[:size, None]) ** 2, weights)

    def iterate(carry: _Carry, temperatures: Array) -> tuple[_Carry, Array]:
        points, levels, velocities = carry
        scaled = (functions.evaluate(points) - levels[:, None]) / temperatures[:, None]
        roots = lax.rsqrt(1 + scaled**2)
        weights = roots**3
        mass = jnp.sum(weights, axis=1)
        excess = jnp.sum(scaled * roots, axis=1) + (len(values) + 1 - 2 * order)
        means = matvec(coefficients, weights[:, None]) / mass[:, None]
        levels += temperatures * jnp.clip(excess / mass, -_MAX_LEVEL_STEP, _MAX_LEVEL_STEP)

        curvatures = means[:, size:]
        slopes = means[:, :size] + 2 * curvatures * points
        damping = _DAMPING * variances / temperatures[:, None] + _MIN_CURVATURE
        steps = _MOMENTUM * velocities + slopes / (3 * jnp.maximum(-curvatures, 0) + damping)
        limit = _STEP_LIMIT * jnp.sqrt(temperatures)[:, None]
        steps = jnp.where(
            axis,
            _find_outer_root(levels[:, None], slopes, curvatures),
            jnp.clip(steps, -limit, limit),
        )
        steps = jnp.clip(points + steps, lower, upper) - points
        levels += jnp.sum(steps * (slopes + curvatures * steps), axis=1)
        return (points + steps, levels, steps), slopes + 2 * curvatures * steps

    starts = jnp.clip(starts, lower, upper)
    first = starts, level + matvec(_compute_features(starts), mean), jnp.zeros_like(starts)
    schedule = np.geomspace(_FIRST_TEMPERATURES, _LAST_TEMPERATURE, _ITERATIONS, dtype=np.float32)
    (points, levels, _), slopes = lax.scan(iterate, first, jnp.asarray(schedule))

    levels = _find_order_statistics(functions.evaluate(points), order, levels)
    corrections = levels[:, None] / jnp.maximum(-slopes[-1], 0.1)
    points = jnp.clip(points + axis * corrections, lower, upper)
    gains = jnp.where(jnp.any(axis), matvec(points, axis), levels - level)
    best = jnp.argmax(gains)
    return points[best].astype(float), gains[best].astype(float)


def _compute_features(points: Array) -> Array:
    return jnp.concatenate([points, points**2], axis=1)


def _find_outer_root(value: Array, slope: Array, curvature: Array) -> Array:
    """The larger root of a quadratic that is made concave, or its vertex if it has none."""
    curvature = jnp.minimum(curvature, -_MIN_AXIS_CURVATURE)
    return (slope + jnp.sqrt(jnp.maximum(slope**2 - 4 * curvature * value, 0))) / (-2 * curvature)


def _find_order_statistics(rows: Array, order: Array, estimates: Array) -> Array:
    """In each row, the neighbour of its estimate on the side of the `order`-th largest value."""
    offsets = rows - estimates[:, None]
    signs = jnp.where(jnp.sum(offsets >= 0, axis=1) >= order, 1, -1).astype(rows.dtype)
    distances = signs[:, None] * offsets
    return estimates + signs * jnp.min(distances + jnp.where(distances >= 0, 0, jnp.inf), axis=1)
