"""Where a search may go, and how it steps."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The finite substitute for an infinite bound: beyond any threshold, and safe to square.
MAX_MAGNITUDE = 1e60
# One step closes at most this much of the gap to a model's bound, which may be singular.
_MIN_GAP_FRACTION = 1e-4


class Box(NamedTuple):
    """Closed limits for each parameter; equal ones pin it."""

    lower: Any
    upper: Any

    def beyond(self, axis: Array, side: Array, boundary: Array) -> Box:
        """The part past `boundary`, on the upper (1) or lower (-1) side of a one-hot `axis`."""
        boundary = jnp.clip(boundary, self.lower, self.upper)
        return Box(
            jnp.where(axis & (side > 0), boundary, self.lower),
            jnp.where(axis & (side < 0), boundary, self.upper),
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Domain:
    """The model's own bounds. The last `quantity_count` coordinates are functions of the others."""

    lower: Any
    upper: Any
    integer: tuple[bool, ...] = field(metadata={"static": True})
    quantity_count: int = field(default=0, metadata={"static": True})

    @property
    def size(self) -> int:
        return len(self.integer)

    @property
    def parameter_count(self) -> int:
        return self.size - self.quantity_count

    @property
    def is_quantity(self) -> np.ndarray:
        return np.arange(self.size) >= self.parameter_count


def get_working_box(domain: Domain, box: Box) -> Box:
    """A NumPy `box` made finite, and moved just off the model's own bounds unless it pins them."""
    lower, upper = np.clip(box, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    is_open = (lower < upper) & ~np.array(domain.integer)

    def compute_inset(bound: np.ndarray, model_bound: np.ndarray) -> np.ndarray:
        gap = np.minimum(np.maximum(1e-15 * np.abs(bound), 1e-30), (upper - lower) / 4)
        return np.where(is_open & (bound == model_bound), gap, 0.0)

    return Box(
        lower + compute_inset(lower, domain.lower), upper - compute_inset(upper, domain.upper)
    )


def project_to_bounds(
    domain: Domain, box: Box, origin: Array, point: Array, rounds: bool = True
) -> Array:
    """The point of `box` that a step from `origin` towards `point` may reach."""
    integer = np.array(domain.integer)
    lower, upper = (
        jnp.maximum(domain.lower, -MAX_MAGNITUDE),
        jnp.minimum(domain.upper, MAX_MAGNITUDE),
    )
    point = jnp.where(jnp.isnan(point), origin, point)
    limited = jnp.clip(
        point,
        lower + _MIN_GAP_FRACTION * (origin - lower),
        upper - _MIN_GAP_FRACTION * (upper - origin),
    )
    inside = jnp.clip(limited, box.lower, box.upper)
    if not (rounds and integer.any()):
        return inside
    whole = jnp.clip(jnp.round(point), jnp.ceil(box.lower), jnp.floor(box.upper))
    return jnp.where(integer, whole, inside)


def apply_step(domain: Domain, theta: Array, step: Array, move: Array, geometric: Array) -> Array:
    """`theta + move`, or where `geometric` is set, the same move taken on a log scale.

    The two agree for short moves. Long geometric ones follow power laws and cross decades.
    Logs are taken from zero or the nearest bound, unless that is well within one `step`.
    """
    gap = theta
    for bound in (domain.lower, domain.upper):
        gap = jnp.where(jnp.abs(theta - bound) < jnp.abs(gap), theta - bound, gap)
    curved = geometric & (jnp.abs(gap) > 0.01 * step)
    growth = jnp.expm1(jnp.clip(move / jnp.where(curved, gap, 1.0), -20, 20))
    return theta + jnp.where(curved, gap * growth, move)
