"""The Beta distribution at any shapes, by integrating the density of its logit on a grid.

JAX has no Beta quantile, and its `betainc` is slow, has no gradient in the shapes and loses
accuracy at large ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.sorting import sort_floats

from ._records import clip_to_open_unit
from ._tabulated import Grid, build_hermite_cubic, compute_quantiles, evaluate_cubic

# The grid omits exp(-_TAIL_EXPONENT) of the mass, or else a tail that is a power function to a
# relative error of exp(-_EDGE_EXPONENT).
_TAIL_EXPONENT, _EDGE_EXPONENT = 23.0, 20.0
_QUANTILE_CELLS, _CDF_CELLS, _QUADRATURE_CELLS = 192, 1024, 32
# With a larger slope, the extra grid points would round to one value.
_MAX_SLOPE = 1e12


class _LogitRange(NamedTuple):
    """The logits that a grid must cover, as offsets from their mode."""

    shapes: Array
    mode: Array
    ends: Array
    has_tails: Array

    def subdivide(self, cell_count: int) -> Array:
        low, high = self.ends
        return low + (high - low) * (np.arange(cell_count + 1) / cell_count)


def _compute_logit_range(shapes: Array) -> _LogitRange:
    shapes = floor_scale(shapes)
    # Past this concentration, the log density is rounding error, and the spread is under 1e-8.
    shapes = shapes / jnp.maximum(1.0, jnp.min(shapes) / 1e17)
    mode, signs = jnp.log(shapes[0] / shapes[1]), np.array([-1.0, 1.0])
    # The logit is a difference of two log gammas, whose tails have closed-form bounds.
    spread = _TAIL_EXPONENT / shapes + jnp.sqrt(2 * _TAIL_EXPONENT / shapes)
    max_offset = spread + jnp.log1p(spread[::-1])
    edge_offset = _EDGE_EXPONENT + jnp.log1p(shapes[::-1]) - signs * mode
    return _LogitRange(
        shapes, mode, jnp.minimum(max_offset, edge_offset) * signs, edge_offset < max_offset
    )


def _append_midpoints(offsets: Array) -> Array:
    return jnp.concatenate([offsets, (offsets[:-1] + offsets[1:]) / 2])


def _compute_density(span: _LogitRange, offsets: Array) -> Array:
    """The density, relative to its greatest value."""
    total = jnp.sum(span.shapes)
    p, q = span.shapes / total
    mixture = q * jnp.expm1(-p * offsets) + p * jnp.expm1(q * offsets)
    return jnp.exp(-total * jnp.log1p(mixture))


def _integrate_density(span: _LogitRange, offsets: Array, values: Array) -> tuple[Grid, Array]:
    """The grid and the integral of a density that is given at `offsets` and their midpoints."""
    density, midpoint_density = values[: len(offsets)], values[len(offsets) :]
    simpson = (density[:-1] + 4 * midpoint_density + density[1:]) * (jnp.diff(offsets) / 6)
    tails = jnp.where(span.has_tails, jnp.stack([density[0], density[-1]]) / span.shapes, 0.0)
    masses = jnp.concatenate([tails[:1], simpson, tails[1:]])
    total = jnp.sum(masses)
    return Grid(span.mode + offsets, density / total, masses / total), total


def _build_uniform_grid(span: _LogitRange, cell_count: int) -> Grid:
    offsets = span.subdivide(cell_count)
    density = _compute_density(span, _append_midpoints(offsets))
    return _integrate_density(span, offsets, density)[0]


def compute_beta_quantile(shapes: Array, scores: Array) -> Array:
    """The quantiles at `ndtr(scores)`, accurate to 1e-5 at a level accurate to 1e-6 (tested)."""
    grid = _build_uniform_grid(_compute_logit_range(shapes), _QUANTILE_CELLS)
    return compute_quantiles(jax.tree.map(lambda leaf: leaf[None], grid), scores, jnp.array(False))


def split_by_response(shapes: Array, slope: Array, intercept: Array) -> tuple[Grid, Array]:
    """The distributions of a Beta `z` given a response of 1 and of 0, and their probabilities.

    The response has the log odds `intercept + slope (2 z - 1)`.
    """
    span = _compute_logit_range(shapes)
    shrinkage = jnp.maximum(1.0, jnp.abs(slope) / _MAX_SLOPE)
    slope, intercept = slope / shrinkage, intercept / shrinkage
    # The grid gets more points where the response's probability changes fastest.
    log_odds = 3 * np.sinh(np.linspace(-2.6, 2.6, 63))
    z = clip_to_open_unit(
        (jnp.divide(log_odds - intercept, jnp.where(slope == 0, 1.0, slope)) + 1) / 2
    )
    extra = jnp.clip(jnp.log(z / (1 - z)) - span.mode, *span.ends)
    offsets = sort_floats(
        lax.stop_gradient(jnp.concatenate([span.subdivide(_QUANTILE_CELLS), extra]))
    )
    points = _append_midpoints(offsets)
    x = 2 / (1 + jnp.exp(-span.mode - points)) - 1
    odds = jnp.exp(jnp.clip(intercept + slope * x, -40, 40))
    zero_density = _compute_density(span, points) / (1 + odds)
    grids, totals = jax.vmap(_integrate_density, (None, None, 0))(
        span, offsets, jnp.stack([odds * zero_density, zero_density])
    )
    return grids, totals / jnp.sum(totals)


def compute_beta_cdf(shapes: Array, x: Array) -> Array:
    """The distribution function, to within 1e-7 (tested)."""
    span = _compute_logit_range(shapes)
    grid = _build_uniform_grid(span, _CDF_CELLS)
    spacing = (span.ends[1] - span.ends[0]) / _CDF_CELLS
    inside = clip_to_open_unit(x)
    logit = jnp.log(inside) - jnp.log1p(-inside)
    position = jnp.clip((logit - grid.logits[0]) / spacing, 0, _CDF_CELLS)
    cell = jnp.minimum(position.astype(jnp.int32), _CDF_CELLS - 1)
    cumulative, derivatives = jnp.cumsum(grid.masses), grid.density * spacing
    cubic = build_hermite_cubic(
        (cumulative[cell], cumulative[cell + 1]), (derivatives[cell], derivatives[cell + 1])
    )
    body = evaluate_cubic(cubic, position - cell)
    below = grid.masses[0] * jnp.expm1(span.shapes[0] * jnp.minimum(logit - grid.logits[0], 0))
    above = grid.masses[-1] * jnp.expm1(span.shapes[1] * jnp.minimum(grid.logits[-1] - logit, 0))
    return jnp.where(x <= 0, 0.0, jnp.where(x >= 1, 1.0, jnp.clip(body + below - above, 0, 1)))


def build_beta_quadrature(shapes: Array) -> tuple[Array, Array]:
    """Nodes and weights for approximate expectations, differentiable in the shapes."""
    cell_count, span = _QUADRATURE_CELLS, _compute_logit_range(shapes)
    grid = _build_uniform_grid(span, cell_count)
    weights = grid.density * (span.ends[1] - span.ends[0]) / cell_count
    weights = (
        weights.at[::cell_count].multiply(0.5).at[::cell_count].add(grid.masses[:: cell_count + 1])
    )
    return jax.nn.sigmoid(grid.logits), weights / jnp.sum(weights)
