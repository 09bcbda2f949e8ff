"""Detection of a caller's `jax.jit`, `jax.grad` or `jax.vmap`."""

import functools
from collections.abc import Callable

import jax
from jax.extend import core

from jaxrepro._core.precision import run_in_float64

with jax.core.eval_context():
    _EAGER_STATE = core.get_opaque_trace_state()


def is_under_transformation() -> bool:
    """Whether this call is inside `jax.jit`, `jax.grad`, `jax.vmap` or another transformation."""
    return bool(core.get_opaque_trace_state() != _EAGER_STATE)


def run_eagerly[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`run_in_float64`, for a function whose model could close over a caller's tracers."""
    in_float64 = run_in_float64(function)

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        if is_under_transformation():
            raise TypeError(
                f"{function.__name__} sets its own precision and returns NumPy values, so it "
                "cannot run under jax.jit, jax.grad or jax.vmap. Call it outside them; "
                "surrogate_pvalue works inside."
            )
        return in_float64(*args, **kwargs)

    return wrapper
