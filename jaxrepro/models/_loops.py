"""Loops that control how XLA evaluates an expression. Neither has a gradient."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def apply_if(
    condition: Array, function: Callable[[Array], Array], x: Array, default: Array
) -> Array:
    """`function(x)` or `default`. Unlike `cond`, even `vmap` skips it if no item needs it."""
    initial = condition, jnp.where(condition, x, default)
    return lax.while_loop(
        lambda state: state[0], lambda state: (jnp.asarray(False), function(state[1])), initial
    )[1]


def materialise(arrays: Any) -> Any:
    """Finite `arrays`, through a loop that never runs.

    XLA does not fuse across a loop. Without it, a table is recomputed at every look-up, and the
    look-ups at every use of their result; under a plain `jit`, a barrier does not prevent that.
    """
    return lax.while_loop(
        lambda arrays: jax.tree.leaves(arrays)[0].ravel()[0] == -jnp.inf,
        lambda arrays: jax.tree.map(jnp.abs, arrays),
        arrays,
    )
