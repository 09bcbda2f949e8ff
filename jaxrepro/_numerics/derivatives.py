"""Surrogate derivatives for discontinuous values, and a floor that keeps derivatives finite."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach_derivative(relaxation: Callable[..., Array], value: Array, *arguments: Any) -> Array:
    """`value`, but differentiated as `relaxation(value, *arguments)` is in `arguments`.

    `relaxation` runs only under differentiation, and may not close over traced values.
    """
    return value


@attach_derivative.defjvp
def _relaxed_tangent(relaxation: Callable[..., Array], primals: Any, tangents: Any) -> Any:
    relaxed = functools.partial(relaxation, lax.stop_gradient(primals[0]))
    return attach_derivative(relaxation, *primals), jax.jvp(relaxed, primals[1:], tangents[1:])[1]


def straight_through(relaxed: Array, value: Array) -> Array:
    """`value`, with the derivatives of `relaxed`."""
    return attach_derivative(lambda _, relaxed: relaxed, lax.stop_gradient(value), relaxed)


def relax_by_moments(value: Array, mean: Array, variance: Array) -> Array:
    """A relaxation of any random `value`: it keeps its z-score as its mean and variance move."""
    deviation = jnp.sqrt(floor_scale(variance))
    return mean + deviation * lax.stop_gradient((value - mean) / deviation)


def floor_scale(scale: Array) -> Array:
    """A non-negative `scale`, raised just enough that its inverse square is finite."""
    return jnp.maximum(scale, float(jnp.finfo(scale.dtype).tiny) ** 0.3)
