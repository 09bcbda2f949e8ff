"""Functions of the parameters, which a search treats as further coordinates.

Before a point is evaluated, its parameters are moved until each function is within the requested
range, and the last coordinates are set to the functions' values.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.linalg import compute_whitening, matmul, matvec

from .region import MAX_MAGNITUDE, Box
from .task import SearchTask

_MAX_ITERATIONS = 30
_RELATIVE_TOLERANCE = 1e-10
_LENGTHS = np.array([1.0, 2.0, 0.5, 0.1, 0.01])


class ResolvedPoint(NamedTuple):
    """A point whose quantities are those of its parameters."""

    theta: Array  # a quantity is NaN where its function is
    gradients: Array  # one row for each quantity
    is_in_range: Array  # within the requested box
    is_feasible: Array  # within the task's box


def resolve_quantities(
    function: Callable[[Array], Array] | None, task: SearchTask, theta: Array, step: Array, box: Box
) -> ResolvedPoint:
    """Move `theta` as few of its `step`s as brings its quantities into `box`."""
    domain, count = task.domain, task.domain.parameter_count
    if function is None:
        return ResolvedPoint(theta, jnp.zeros((0, count)), jnp.asarray(True), jnp.asarray(True))
    lower, upper = (limit[:count] for limit in task.box)
    ranges, limits = (Box(*(limit[count:] for limit in each)) for each in (box, task.box))
    scale = jnp.where((lower < upper) & ~np.array(domain.integer[:count]), step[:count], 0.0)

    def linearize(point: Array) -> tuple[Array, Array, Array]:
        """The values, the gradients and the tolerance of each function."""
        gradients = jnp.nan_to_num(jax.jacfwd(function)(point), posinf=0.0, neginf=0.0)
        values = jnp.clip(function(point), -MAX_MAGNITUDE, MAX_MAGNITUDE)
        magnitude = jnp.abs(values) + jnp.linalg.norm(gradients * scale, axis=1)
        rounding = 1e-15 * matvec(jnp.abs(gradients), jnp.abs(point))
        return values, gradients, _RELATIVE_TOLERANCE * magnitude + rounding

    def is_within(values: Array, tolerance: Array, box: Box) -> Array:
        return ~jnp.any(jnp.abs(jnp.clip(values, *box) - values) > tolerance)

    def iterate(carry: tuple[Array, tuple, Array]) -> tuple[Array, tuple, Array]:
        point, (values, gradients, tolerance), iteration = carry
        targets = jnp.clip(values, *ranges)
        errors = targets - values
        slopes = gradients * scale * ((errors != 0) | (ranges.lower == ranges.upper))[:, None]
        # Newton steps on the reciprocal and on the logarithm reach a pole, and cross decades.
        ratios = targets / values
        nonlinear = jnp.nan_to_num(jnp.stack([errors / ratios, values * jnp.log(ratios)]))
        variants = jnp.concatenate([_LENGTHS[:, None] * errors, nonlinear])

        def solve(slopes: Array) -> Array:
            whitening = compute_whitening(matmul(slopes, slopes.T))
            return matmul(matmul(variants, whitening.T), matmul(whitening, slopes)) * scale

        move = solve(slopes)[0]
        is_blocked = (point <= lower) & (move < 0) | (point >= upper) & (move > 0)
        trials = jnp.clip(point + solve(slopes * ~is_blocked), lower, upper)
        trials = jnp.concatenate([point[None], trials])
        trial_values = jax.vmap(function)(trials)
        unit = jnp.maximum(tolerance / _RELATIVE_TOLERANCE, 1e-300)
        misses = jnp.arcsinh(jnp.clip(trial_values, *ranges) / unit) - jnp.arcsinh(
            trial_values / unit
        )
        best = jnp.argmin(jnp.nan_to_num(jnp.sum(misses**2, axis=1), nan=jnp.inf))
        return (
            trials[best],
            linearize(trials[best]),
            jnp.where(best > 0, iteration + 1, _MAX_ITERATIONS),
        )

    def continues(carry: tuple[Array, tuple, Array]) -> Array:
        _, (values, _, tolerance), iteration = carry
        return ~is_within(values, tolerance, ranges) & (iteration < _MAX_ITERATIONS)

    start = theta[:count], linearize(theta[:count]), jnp.asarray(0)
    point, (values, gradients, tolerance), _ = lax.while_loop(continues, iterate, start)
    is_in_range = is_within(values, tolerance, ranges)
    is_restricted = jnp.minimum(-limits.lower, limits.upper) < MAX_MAGNITUDE
    is_feasible = is_within(values, tolerance, limits) & ~jnp.any(is_restricted & jnp.isnan(values))

    # The search stays just off the model's bounds, where a function such as a logarithm diverges.
    snapped = point
    for limit, bound in zip(
        (lower, upper), (domain.lower[:count], domain.upper[:count]), strict=True
    ):
        is_inset = jnp.abs(limit - bound) <= jnp.maximum(2e-15 * jnp.abs(limit), 2e-30)
        snapped = jnp.where((point == limit) & is_inset, bound, snapped)
    values = jnp.where(jnp.isinf(extremes := function(snapped)), extremes, values)
    return ResolvedPoint(
        jnp.concatenate([point, jnp.clip(values, *limits)]),
        jnp.pad(gradients, ((0, 0), (0, domain.quantity_count))),
        is_in_range,
        is_feasible,
    )
