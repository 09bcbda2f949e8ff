"""Densities, probabilities and quantiles of a logarithm, from its characteristic function.

Every pivot is handled on the log scale, where its density is smooth and its tails are light.
The midpoint rule for the Gil-Pelaez integral is then exact up to the mass outside `[low, high]`.
Errors are absolute, near 1e-15.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from jaxrepro._core.precision import run_in_float64
from jaxrepro._core.validation import validate_probability
from jaxrepro._numerics.roots import solve_increasing

from ._chi_square import Product, compute_product_log_moment

# Quantiles further into a tail than this would be decided by rounding error.
MIN_TAIL_PROBABILITY = 1e-10

_BLOCK_SIZE = 256
_DENSITY_RELATIVE_ERROR = 1e-14


def compute_frequencies(period: ArrayLike, count: int) -> jax.Array:
    """Where the characteristic function of a distribution that fits in `period` is sampled."""
    return (jnp.arange(count) + 0.5) * (2 * jnp.pi / period)


def compute_phase_factors(
    y: ArrayLike, period: ArrayLike, count: int
) -> tuple[jax.Array, jax.Array]:
    """Two short vectors whose flattened outer product is `exp(1j * y * compute_frequencies(...))`.

    Sines dominate the cost of every sum here, and this takes two for each binary digit of `count`.
    """
    digits = count.bit_length() - 1
    angles = jnp.asarray(y)[..., None] * (2.0 ** np.arange(-1, digits) * 2 * jnp.pi / period)
    # Without the barriers XLA recomputes the sines inside each product.
    rotations = jax.lax.optimization_barrier(jax.lax.complex(jnp.cos(angles), jnp.sin(angles)))

    def multiply_rotations(first: int, last: int) -> jax.Array:
        index = np.arange(2 ** (last - first)) << first
        selected = (
            jnp.where(index >> digit & 1, rotations[..., digit + 1, None], 1)
            for digit in range(first, last)
        )
        return functools.reduce(jnp.multiply, selected)

    middle = (digits + 1) // 2
    factors = multiply_rotations(middle, digits), rotations[..., :1] * multiply_rotations(0, middle)
    return jax.lax.optimization_barrier(factors)


def choose_grid_size(required_size: float, minimum: int, maximum: int) -> int:
    """The first doubling of `minimum` that reaches `required_size`.

    `minimum` suffices for ordinary designs, so a new `n` reuses the compiled code.
    """
    size = minimum * 2 ** max(0, math.ceil(math.log2(required_size / minimum)))
    if size > maximum:
        raise ValueError(
            f"The pivot's tails are too heavy to compute accurately: it needs {required_size:,.0f} "
            f"nodes and the limit is {maximum:,}. The usual cause is n + prior_exponent barely "
            "above its lower limit or, for a shortest interval, barely more than 2 above it."
        )
    return size


def choose_frequency_count(product: Product, period: float) -> int:
    """A number of frequencies beyond which the spectrum of `log(product)` is negligible."""
    count = 512
    while not product.is_spectrum_negligible(2 * math.pi * count / period):
        count = choose_grid_size(2 * count, minimum=count, maximum=2**18)
    return count


@functools.partial(jax.jit, static_argnames="count")
def compute_product_spectrum(factors: np.ndarray, period: float, count: int) -> jax.Array:
    """The characteristic function of the logarithm of a product of chi-square powers."""
    return jnp.exp(compute_product_log_moment(factors, 1j * compute_frequencies(period, count)))


class SpectralDistribution(NamedTuple):
    """The distribution of `shift + Y`, where `Y` lies in `[low, high]`.

    `spectrum` is the characteristic function of `Y` at `compute_frequencies(high - low, ...)`.
    """

    spectrum: np.ndarray
    low: float
    high: float
    shift: float = 0.0

    def cdf(self, y: npt.ArrayLike) -> np.ndarray:
        """The distribution function."""
        return _apply_in_blocks(_compute_cdf, self, y)

    def pdf(self, y: npt.ArrayLike) -> np.ndarray:
        """The density, or zero where it is lost in rounding."""
        return _apply_in_blocks(_compute_pdf, self, y)

    def ppf(self, q: npt.ArrayLike) -> np.ndarray:
        """Quantiles at probabilities strictly between 0 and 1."""
        return _apply_in_blocks(_compute_ppf, self, q)


def validate_level(confidence_level: float) -> float:
    """A confidence level whose cut-offs can be computed."""
    level = validate_probability("confidence_level", confidence_level)
    if min(level, 1 - level) < 2 * MIN_TAIL_PROBABILITY:
        raise ValueError(
            f"confidence_level must be at least {2 * MIN_TAIL_PROBABILITY:g} away from 0 and 1, "
            f"got {level!r}."
        )
    return level


@run_in_float64
def _apply_in_blocks(
    kernel: Callable[..., jax.Array], spectral: SpectralDistribution, points: npt.ArrayLike
) -> np.ndarray:
    """Apply a kernel in blocks of two fixed sizes, so that new shapes do not recompile."""
    points = np.asarray(points, dtype=float)
    size = 1 if points.size <= 16 else _BLOCK_SIZE
    blocks = np.resize(points, (math.ceil(points.size / size), size))
    values = np.array([kernel(spectral, block) for block in blocks])
    return values.ravel()[: points.size].reshape(points.shape)


def _evaluate_series(
    spectral: SpectralDistribution, y: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The distribution function and its first two derivatives at one point."""
    period, count = spectral.high - spectral.low, len(spectral.spectrum)
    omega = compute_frequencies(period, count)
    y = y - spectral.shift
    coarse, fine = compute_phase_factors(-jnp.clip(y, spectral.low, spectral.high), period, count)
    series = jnp.stack(
        [spectral.spectrum * (1 / omega), spectral.spectrum, spectral.spectrum * omega]
    )
    sums = series.reshape(3, len(coarse), len(fine)) @ fine @ coarse * (2 / period)
    outside = (y <= spectral.low) | (y >= spectral.high)
    return (
        jnp.where(outside, y >= spectral.high, jnp.clip(0.5 - sums[0].imag, 0, 1)),
        jnp.where(outside, 0, sums[1].real),
        jnp.where(outside, 0, sums[2].imag),
    )


def _estimate_density_error(spectral: SpectralDistribution) -> jax.Array:
    return (
        _DENSITY_RELATIVE_ERROR
        * 2
        * jnp.abs(spectral.spectrum).sum()
        / (spectral.high - spectral.low)
    )


def _approximate_quantile(spectral: SpectralDistribution, q: ArrayLike) -> jax.Array:
    """The quantile of the normal distribution that agrees with this one at the lowest frequency."""
    omega, middle = (
        jnp.pi / (spectral.high - spectral.low),
        (spectral.low + spectral.high) / 2,
    )
    exponent = jnp.log(spectral.spectrum[0] * jnp.exp(-1j * omega * middle))
    return (
        spectral.shift + middle + (exponent.imag + jnp.sqrt(-2 * exponent.real) * ndtri(q)) / omega
    )


def _solve_quantile(spectral: SpectralDistribution, q: ArrayLike) -> jax.Array:
    def compute_residual(y: jax.Array) -> tuple[jax.Array, jax.Array]:
        mass, density, _ = _evaluate_series(spectral, y)
        return mass - q, density

    return solve_increasing(
        compute_residual,
        spectral.shift + spectral.low,
        spectral.shift + spectral.high,
        _approximate_quantile(spectral, q),
    )


@jax.jit
def _compute_cdf(spectral: SpectralDistribution, points: jax.Array) -> jax.Array:
    return jax.vmap(_evaluate_series, (None, 0))(spectral, points)[0]


@jax.jit
def _compute_pdf(spectral: SpectralDistribution, points: jax.Array) -> jax.Array:
    density = jax.vmap(_evaluate_series, (None, 0))(spectral, points)[1]
    return jnp.where(density < _estimate_density_error(spectral), 0, density)


@jax.jit
def _compute_ppf(spectral: SpectralDistribution, probabilities: jax.Array) -> jax.Array:
    return jax.lax.map(lambda q: _solve_quantile(spectral, q), probabilities)


@jax.jit
def solve_shortest_cutoffs(
    spectral: SpectralDistribution, size_biased: SpectralDistribution, level: float
) -> jax.Array:
    """`log c` and `log d` that minimise `1/c - 1/d` subject to `P(c <= V <= d) = level`.

    The optimum has `c**2 f(c) = d**2 f(d)`. That quantity is the density of the size-biased
    logarithm, which is concave on the log scale and stays accurate where `f(d)` underflows.
    """
    error_floor = _estimate_density_error(size_biased)
    # Below `min_d` the density is under its error floor, and the mode lies above `min_d`.
    min_d = _solve_quantile(size_biased, 1e-7)
    initial_d = _approximate_quantile(size_biased, (1 + level) / 2)

    def evaluate_log_density(y: jax.Array, floor: jax.Array) -> tuple[jax.Array, jax.Array]:
        _, density, slope = _evaluate_series(size_biased, y)
        return jnp.log(jnp.maximum(density, floor)), jnp.where(density > floor, slope / density, 0)

    def solve_upper_cutoff(c: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The `d` with the same density as `c`, and its derivative in `c`."""
        target, target_slope = evaluate_log_density(c, 10 * error_floor)

        def compute_secant_descent(d: jax.Array) -> tuple[jax.Array, jax.Array]:
            log_density, slope = evaluate_log_density(d, error_floor)
            descent = (target - log_density) / (d - c)
            return descent, -(slope + descent) / (d - c)

        low, high = jnp.maximum(c, min_d), size_biased.shift + size_biased.high
        start = jnp.where(initial_d > low, initial_d, (low + high) / 2)
        d = solve_increasing(compute_secant_descent, low, high, start)
        return d, target_slope / evaluate_log_density(d, error_floor)[1]

    def compute_coverage_error(c: jax.Array) -> tuple[jax.Array, jax.Array]:
        d, d_slope = solve_upper_cutoff(c)
        mass, density, _ = jax.vmap(_evaluate_series, (None, 0))(spectral, jnp.stack([c, d]))
        return level - (mass[1] - mass[0]), density[0] - density[1] * d_slope

    start = _approximate_quantile(spectral, (1 - level) / 2)
    c = solve_increasing(
        compute_coverage_error,
        spectral.shift + spectral.low,
        spectral.shift + spectral.high,
        start,
    )
    return jnp.stack([c, solve_upper_cutoff(c)[0]])
