"""Recovery of the exact value of a discrete release that was rounded or stored in float32."""

import jax.numpy as jnp
from jax import lax

from .shapes import Release, Releases

# The largest correction, as a fraction of the distance to the next distinct simulated value:
# towards a value that is simulated repeatedly, and towards one that is simulated once.
_MAX_FRACTION_IF_REPEATED, _MAX_FRACTION_IF_UNIQUE = 0.49, 2e-3
_FLOAT32_RELATIVE_ERROR = 3e-7


def restore_ties(observed: Release, rounding_error: Release, simulated: Releases) -> Release:
    """`observed`, with each coordinate that is a rounded copy of a simulated value set to it.

    A correction is at most `rounding_error`, and small beside the spacing of the simulated values.
    So a release that lies on the model's lattice stays there, and a continuous one barely moves.
    """

    def compute_correction(observed: Release, simulated: Releases) -> Release:
        offsets = simulated - observed[:, None]
        nearest = jnp.argmin(jnp.abs(offsets), axis=1, keepdims=True)
        correction = jnp.take_along_axis(offsets, nearest, axis=1)[:, 0]
        distances, magnitude = jnp.abs(offsets - correction[:, None]), jnp.abs(observed)
        is_equal = distances <= 100 * jnp.finfo(observed.dtype).eps * magnitude[:, None]
        spacing = jnp.min(jnp.where(is_equal, jnp.inf, distances), axis=1)
        is_repeated = jnp.sum(is_equal, axis=1) > 1
        limit = spacing * jnp.where(is_repeated, _MAX_FRACTION_IF_REPEATED, _MAX_FRACTION_IF_UNIQUE)
        limit = jnp.where(jnp.isinf(spacing), _FLOAT32_RELATIVE_ERROR * magnitude, limit)
        return jnp.where(jnp.abs(correction) <= jnp.minimum(limit, rounding_error), correction, 0.0)

    return observed + lax.cond(
        jnp.any(rounding_error > 0),
        compute_correction,
        lambda observed, _: jnp.zeros_like(observed),
        *lax.stop_gradient((observed, simulated)),
    )
