"""Float64 evaluation of public functions."""

import functools
from collections.abc import Callable

import jax


def run_in_float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Evaluate `function` eagerly in float64, without changing the caller's JAX settings."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.core.eval_context(), jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapper
