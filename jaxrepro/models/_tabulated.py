"""Quantiles of a distribution on (0, 1) whose logit's density is known on a grid.

A table depends on the parameters alone, so one serves every simulated record.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxrepro._numerics.derivatives import attach_derivative, floor_scale
from jaxrepro._numerics.sorting import count_below, gather_rows

from ._loops import materialise
from ._records import clamp_values, clip_to_open_unit, compute_cumsum

_MAX_SCORE, _NEWTON_STEPS = 6.3, 3
_CELL_COUNT, _SUBDIVISIONS = 256, 16
_PIECE_COUNT = _CELL_COUNT * _SUBDIVISIONS  # a power of two


class Grid(NamedTuple):
    """Increasing logits, with their density, and the mass between and beyond them."""

    logits: Array
    density: Array
    masses: Array  # one more than the logits: both tails are included


def compute_quantiles(grids: Grid, scores: Array, is_second: Array) -> Array:
    """The quantiles at `ndtr(scores)`, of the first stacked grid or, if `is_second`, the last."""
    *offset_and_scale, table = jax.vmap(_tabulate_quantiles)(lax.stop_gradient(grids))
    low, scale = (
        jnp.where(is_second, array[-1], array[0]) for array in materialise(offset_and_scale)
    )
    table = materialise(table)
    increments = jnp.pad(jnp.diff(table), ((0, 0), (0, 1))).ravel()
    lines = materialise(
        jnp.stack([table.ravel() - np.arange(table.size) * increments, increments], axis=1)
    )

    position = clamp_values((lax.stop_gradient(scores) - low) * scale, 0.0, _PIECE_COUNT - 1.0)
    position = lax.optimization_barrier(position + jnp.where(is_second, float(_PIECE_COUNT), 0.0))
    line = gather_rows(lines, _floor_to_int(position) & (table.size - 1))  # no bounds check
    values = materialise(line[..., 0] + position * line[..., 1])
    return attach_derivative(_relax_quantiles, values, grids, is_second)


def build_hermite_cubic(
    values: tuple[Array, Array], derivatives: tuple[Array, Array]
) -> tuple[Array, ...]:
    """The coefficients, on [0, 1], of an increasing cubic with these ends."""
    increment = values[1] - values[0]
    start, end = (jnp.minimum(derivative, 3 * increment) for derivative in derivatives)
    return values[0], start, 3 * increment - 2 * start - end, start + end - 2 * increment


def evaluate_cubic(coefficients: Any, t: Any) -> Array:
    constant, linear, square, cube = coefficients
    return constant + t * (linear + t * (square + t * cube))


def _floor_to_int(position: Array) -> Array:
    """Adding a large number leaves it in the low bits, which is faster than a conversion."""
    shifted = jnp.floor(position) + 1.5 / float(jnp.finfo(position.dtype).eps)
    return lax.bitcast_convert_type(shifted, f"int{8 * position.dtype.itemsize}")


def _tabulate_quantiles(grid: Grid) -> tuple[Array, Array, Array]:
    """Quantiles at evenly spaced normal scores, after the first score and the inverse spacing."""
    levels = compute_cumsum(grid.masses[:-1])
    low, high = jnp.clip(
        ndtri(clip_to_open_unit(levels[:: len(levels) - 1])), -_MAX_SCORE, _MAX_SCORE
    )
    step = jnp.maximum(high - low, 1e-13) / _CELL_COUNT
    scores = low + step * np.arange(_CELL_COUNT + 1)
    logits, density = _invert_cdf(grid, levels, lax.erfc(-scores / math.sqrt(2)) / 2)
    # The end values must be exact even if the CDF goes from 0 to 1 within rounding error.
    logits = logits.at[0].set(jnp.where(low > -_MAX_SCORE, grid.logits[0], logits[0]))
    logits = logits.at[-1].set(jnp.where(high < _MAX_SCORE, grid.logits[-1], logits[-1]))
    values = 1 / (1 + jnp.exp(-logits))
    rates = jnp.exp(-(scores**2) / 2) / (math.sqrt(2 * math.pi) * floor_scale(density))
    derivatives = values * (1 - values) * rates * step

    # Subdivide until linear interpolation is accurate, because it needs half the look-ups.
    cubics = materialise(
        build_hermite_cubic((values[:-1], values[1:]), (derivatives[:-1], derivatives[1:]))
    )
    fractions = np.arange(_SUBDIVISIONS) / _SUBDIVISIONS
    table = evaluate_cubic([array[:, None] for array in cubics], fractions).ravel()
    table = jnp.where(np.arange(_PIECE_COUNT) < _PIECE_COUNT - 1, table, values[-1])
    return low, _SUBDIVISIONS / step, table


def _invert_cdf(grid: Grid, levels: Array, targets: Array) -> tuple[Array, Array]:
    """The logits at which the distribution function is `targets`, and the density there."""
    cell = jnp.clip(count_below(levels, targets) - 1, 0, len(levels) - 2)
    table = jnp.stack([levels, grid.logits, grid.density], axis=1)
    left, right = gather_rows(table, cell).T, gather_rows(table, cell + 1).T
    width = right[1] - left[1]
    cubic = build_hermite_cubic(
        (left[0] - targets, right[0] - targets), (left[2] * width, right[2] * width)
    )

    def compute_derivative(t: Array) -> Array:
        return floor_scale(cubic[1] + t * (2 * cubic[2] + 3 * t * cubic[3]))

    def apply_newton_step(_: Array, t: Array) -> Array:
        return jnp.clip(t - evaluate_cubic(cubic, t) / compute_derivative(t), 0, 1)

    chord = jnp.clip(-cubic[0] / floor_scale(right[0] - left[0]), 0, 1)
    t = lax.fori_loop(0, _NEWTON_STEPS, apply_newton_step, chord)
    return left[1] + t * width, compute_derivative(t) / floor_scale(width)


def _relax_quantiles(values: Array, grids: Grid, is_second: Array) -> Array:
    """One Newton step on the distribution function, whose derivative is that of the quantiles."""
    value_logits = jnp.log(clip_to_open_unit(values)) - jnp.log1p(-clip_to_open_unit(values))

    def update_logits(grid: Grid) -> Array:
        fixed = lax.stop_gradient(grid)
        updated = grid.logits - jnp.cumsum(grid.masses[:-1]) / jnp.maximum(fixed.density, 1e-9)
        return jnp.interp(value_logits, fixed.logits, updated)

    both = jax.vmap(update_logits)(grids)
    return values * (1 - values) * jnp.where(is_second, both[-1], both[0])
