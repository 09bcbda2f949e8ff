"""The length of a finite-difference step."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from .derivatives import floor_scale

type Steps = Float[Array, " parameters"]


def rescale_steps(steps: Steps, response: Steps, target: Array | float, max_growth: float) -> Steps:
    """Steps that would move a linear function by `target`, where `steps` move it by `response`."""
    return steps / jnp.maximum(response / target, 1 / max_growth)


def limit_steps(steps: Steps, point: Steps, widths: Steps, integer: tuple[bool, ...]) -> Steps:
    """`steps`, long enough to change `point`, and no longer than the `widths` of its ranges."""
    resolution = floor_scale(45 * jnp.finfo(point.dtype).eps * jnp.abs(point))
    longest = jnp.minimum(widths, 1e12 * (1 + jnp.abs(point)))
    return jnp.clip(steps, jnp.where(np.array(integer), 1.0, resolution), longest)


def ramp(value: Array, zero_at: float, one_at: float) -> Array:
    """0 up to `zero_at`, 1 from `one_at`, and linear between them, in either order."""
    return jnp.clip((value - zero_at) / (one_at - zero_at), 0, 1)
