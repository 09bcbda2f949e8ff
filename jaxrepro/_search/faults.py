"""Distinguishing an invalid model from one that overflows at an extreme candidate.

A non-finite simulation never counts as a rejection where it could matter: at a moderate
`theta`, next to the set, or on the way to it. Elsewhere it is treated as overflow and skipped.
"""

import jax.numpy as jnp
from jax import Array

from jaxrepro._engine.kernel import Evaluation

from .region import Domain

MODERATE_MAGNITUDE = 20.0
# Releases this large are about to overflow, so the model cannot be followed any further.
OVERFLOW_THRESHOLD = 1e100


def update_fault(fault: Array, thetas: Array, is_invalid: Array) -> Array:
    """`fault` if there is one already, else the first invalid row of `thetas`, if any.

    A fault is recorded as its `theta`, and NaN means none.
    """
    return jnp.where(
        jnp.isnan(fault[0]) & jnp.any(is_invalid), thetas[jnp.argmax(is_invalid)], fault
    )


def _is_interior(domain: Domain, thetas: Array, clearance: Array) -> Array:
    """Whether each row keeps its distance from the model's bounds, which may be singular."""
    gap = jnp.minimum(thetas - domain.lower, domain.upper - thetas)
    return jnp.all(gap >= clearance, axis=-1)


def has_moderate_magnitude(domain: Domain, thetas: Array) -> Array:
    """Whether each row is of a size at which no correct model overflows."""
    clearance = 1e-2 * jnp.minimum(1.0, domain.upper - domain.lower)
    is_moderate = jnp.all((jnp.abs(thetas) <= MODERATE_MAGNITUDE) | domain.is_quantity, axis=-1)
    return is_moderate & _is_interior(domain, thetas, clearance)


def is_near_fit(
    domain: Domain, theta: Array, residual: Array, step: Array, misfit: Array, trials: Array
) -> Array:
    """Whether each trial is a short way on from a fit to which the model still responds."""
    responsive = step <= 0.05 * jnp.abs(theta)
    short = jnp.all(jnp.abs(trials - theta) <= 0.25 * responsive * jnp.abs(theta), axis=1)
    is_finite = jnp.isfinite(misfit) & jnp.all(jnp.abs(residual) < OVERFLOW_THRESHOLD)
    return short & is_finite & _is_interior(domain, trials, 1e-6 * step)


def find_adjacent_faults(domain: Domain, at: Evaluation, step: Array, batch: Evaluation) -> Array:
    """The non-finite evaluations so close to `at` that they could be hiding part of the set."""
    # A step can be enormous on a plateau, so it is used only for a small `theta`.
    size = jnp.maximum(jnp.abs(at.theta), jnp.minimum(step, 1.0))
    beside = jnp.abs(batch.theta - at.theta) <= 0.02 * size
    is_invalid = batch.is_feasible & ~batch.is_finite & jnp.all(beside, axis=1)
    is_invalid &= _is_interior(domain, batch.theta, 1e-6 * step)
    return is_invalid & jnp.all(jnp.abs(at.residual) < OVERFLOW_THRESHOLD)
