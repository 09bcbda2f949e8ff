"""A bracketed root search that can be traced."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

_MAX_STEPS = 200
_BRACKET_TOLERANCE = 1e-13

_State = tuple[jax.Array, ...]


def solve_increasing(
    evaluate_with_derivative: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    low: ArrayLike,
    high: ArrayLike,
    start: ArrayLike,
) -> jax.Array:
    """The root of an increasing function in `[low, high]`: safeguarded Newton iteration."""
    low, high = jnp.asarray(low, float), jnp.asarray(high, float)
    width = high - low

    def cond_fn(state: _State) -> jax.Array:
        *_, step, _, count = state
        return (step > _BRACKET_TOLERANCE * width) & (count < _MAX_STEPS)

    def body_fn(state: _State) -> _State:
        x, low, high, step, previous_step, count = state
        value, slope = evaluate_with_derivative(x)
        low, high = jnp.where(value < 0, x, low), jnp.where(value < 0, high, x)
        newton = x - value / slope
        accept_newton = (
            (low <= newton) & (newton <= high) & (2 * jnp.abs(newton - x) <= previous_step)
        )
        next_x = jnp.where(accept_newton, newton, (low + high) / 2)
        return next_x, low, high, jnp.abs(next_x - x), step, count + 1

    initial: _State = (jnp.clip(start, low, high), low, high, width, width, jnp.asarray(0))
    return jax.lax.while_loop(cond_fn, body_fn, initial)[0]
