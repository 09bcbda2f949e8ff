"""The logarithm and the normal quantile as polynomials, for turning uniforms into records.

In float64, XLA calls the C library for one logarithm at a time, and its normal quantile takes
two and computes three branches. These vectorise, and are within a relative 1e-13.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array, lax
from numpy.polynomial import chebyshev

# Bit patterns of floats.
_ONE, _ROOT_HALF, _TWO_TO_52 = (int(np.float64(x).view(np.int64)) for x in (1, 0.5**0.5, 2**52))
# The quantile is smoothest in `1 / sqrt(w + _SHIFT)`, where `w = -log(4 u (1 - u))`.
_SHIFT = 8.0
_MAX_W = 48.0  # a tail of 4e-22


@functools.cache
def _compute_coefficients(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int
) -> list[float]:
    series = chebyshev.Chebyshev.interpolate(function, degree, (low, high))
    return chebyshev.cheb2poly(series.coef).tolist()


def _evaluate_interpolant(
    function: Callable[[np.ndarray], np.ndarray], low: float, high: float, degree: int, x: Array
) -> Array:
    """`function(x)` by its Chebyshev interpolant. Estrin's pairing keeps the chain short."""
    power = (x - (low + high) / 2) * (2 / (high - low))
    terms: list[Any] = [*_compute_coefficients(function, low, high, degree)]
    while len(terms) > 1:
        pairs = itertools.zip_longest(terms[::2], terms[1::2])
        terms = [even if odd is None else even + odd * power for even, odd in pairs]
        power = power * power
    return terms[0]


def _compute_log1p_ratio(x: np.ndarray) -> np.ndarray:
    return np.log1p(x) / x


@jax.jit(inline=True)
def log_of_positive(x: Array) -> Array:
    """`log(x)` for positive, finite `x` that is not subnormal. It has no derivative."""
    if x.dtype != np.float64:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, jnp.int64) + (_ONE - _ROOT_HALF)
    # AVX2 cannot convert 64-bit integers, so the exponent is read as the last bits of a float.
    exponent = lax.bitcast_convert_type(lax.shift_right_logical(bits, 52) | _TWO_TO_52, x.dtype)
    excess = lax.bitcast_convert_type((bits & (2**52 - 1)) + _ROOT_HALF, x.dtype) - 1
    ratio = _evaluate_interpolant(_compute_log1p_ratio, 0.5**0.5 - 1, 2**0.5 - 1, 19, excess)
    return (exponent - (2.0**52 + 1023)) * math.log(2) + excess * ratio


def _compute_quantile_ratio(v: np.ndarray) -> np.ndarray:
    w = v**-2 - _SHIFT
    centred = np.sqrt(-np.expm1(-w))
    inner = 2**0.5 * scipy.special.erfinv(centred)
    outer = -scipy.special.ndtri(np.exp(-w) / (2 + 2 * centred))
    return np.where(centred < 0.5, inner, outer) / centred


@jax.custom_jvp
def _quantile(centred: Array, product: Array) -> Array:
    """The normal quantile of `u`, from `2 u - 1` and `4 u (1 - u)`."""
    min_product = math.exp(-_MAX_W)
    shifted = _SHIFT - log_of_positive(jnp.where(product < min_product, min_product, product))
    v = jnp.sqrt(shifted) / shifted  # `rsqrt` does not vectorise
    ratio = _evaluate_interpolant(
        _compute_quantile_ratio, (_MAX_W + _SHIFT) ** -0.5, _SHIFT**-0.5, 35, v
    )
    # XLA takes a polynomial to be cheap, and would compute it again for each use.
    return lax.optimization_barrier(centred * ratio)


@_quantile.defjvp
def _quantile_tangent(primals: Any, tangents: Any) -> tuple[Array, Array]:
    quantile = _quantile(*primals)
    return quantile, tangents[0] * math.sqrt(math.pi / 2) * jnp.exp(quantile**2 / 2)


@jax.jit(inline=True)
def normal_quantile(uniforms: Array) -> Array:
    """`ndtri`, which in float64 saturates at 9.6 standard deviations."""
    if uniforms.dtype != np.float64:
        return jax.scipy.special.ndtri(uniforms)
    return _quantile(2 * uniforms - 1, 4 * uniforms * (1 - uniforms))


def sample_normal(key: Array, count: int) -> Array:
    """`jax.random.normal`, to rounding."""
    uniforms = jax.random.uniform(key, (count,))
    return normal_quantile(uniforms + jnp.finfo(uniforms.dtype).epsneg / 4)
