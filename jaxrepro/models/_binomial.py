"""Binomial and multinomial counts by inversion, at a cost that does not grow with `n`."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from ._loops import apply_if

# Below this variance the mass is summed from zero, and _TERM_COUNT terms omit under 1e-16.
_SMALL_VARIANCE, _TERM_COUNT = 16, 64


def compute_binomial_quantile(
    n: Array, p: Array, q: Array, score: Array, *, n_varies: bool = False
) -> Array:
    """The quantile at `ndtr(score)`, with a distribution function accurate to 1e-6 (tested).

    `q` is `1 - p`, given separately so that it keeps its precision. `n_varies` says that seeds
    differ in `n`, and so cannot share one table.
    """
    is_flipped = p > q
    min_p, score = jnp.minimum(p, q), jnp.where(is_flipped, -score, score)
    invert_exactly = partial(_invert_by_summation if n_varies else _invert_by_table, n, min_p)
    series = _invert_by_series(n, min_p, score)
    count = apply_if(n * p * q < _SMALL_VARIANCE, invert_exactly, score, series)
    count = jnp.clip(count, 0, n)
    return jnp.where(is_flipped, n - count, count)


def _compute_zero_mass(n: Array, p: Array) -> Array:
    return jnp.exp(n * jnp.log1p(-p))


def _compute_mass_ratio(n: Array, p: Array, k: Array) -> Array:
    return jnp.maximum(n - k, 0) * (p / (1 - p)) * (1 / (k + 1.0))


def _invert_by_table(n: Array, p: Array, score: Array) -> Array:
    ratios = _compute_mass_ratio(n, p, jnp.arange(_TERM_COUNT - 1, dtype=float))
    masses = jnp.cumprod(jnp.append(_compute_zero_mass(n, p), ratios))
    thresholds = lax.optimization_barrier(ndtri(jnp.minimum(jnp.cumsum(masses), 1)))
    return jnp.sum(jnp.where(thresholds < score[..., None], 1.0, 0.0), axis=-1)


def _invert_by_summation(n: Array, p: Array, score: Array) -> Array:
    def subtract_mass(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The second entry is the remaining probability or, once it is not positive, -count.
        term, remainder = state
        remainder = jnp.where(
            remainder > term, remainder - term, jnp.where(remainder > 0, -k, remainder)
        )
        return term * _compute_mass_ratio(n, p, k), remainder

    _, remainder = lax.fori_loop(
        0, _TERM_COUNT, subtract_mass, (_compute_zero_mass(n, p), ndtr(score)), unroll=4
    )
    return jnp.where(remainder > 0, _TERM_COUNT, jnp.abs(remainder))


def _invert_by_series(n: Array, p: Array, w: Array) -> Array:
    """The Cornish-Fisher series of the count, with Sheppard's corrections to its cumulants."""
    v, skew, square = p * (1 - p), 1 - 2 * p, w * w
    deviation = jnp.sqrt(jnp.maximum(n * v, _SMALL_VARIANCE))
    tail = jnp.zeros_like(w)
    for order, (divisor, rows) in reversed(list(enumerate(_SERIES))):
        coefficients = [_evaluate_polynomial(np.divide(row, divisor), v) for row in rows]
        factor = w if order % 2 else skew
        tail = tail / deviation + factor * _evaluate_polynomial(coefficients, square)
    return jnp.floor(n * p + (deviation * w + tail + 0.5))


def _evaluate_polynomial(coefficients: list[Array] | np.ndarray, x: Array) -> Array:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


# For each power of 1 / deviation: a divisor, and the coefficients of w^(2 row) (p q)^column.
_SERIES = (
    (6, [[-1], [1]]),
    (72, [[-2, 14], [-1, -2]]),
    (1620, [[-32, -16], [14, 7], [6, 3]]),
    (155520, [[2684, -5416, -1732], [-548, 1612, 1024], [-207, 468, 36]]),
    (408240, [[-256, 2816, 1472], [-5189, 4348, -923], [675, -1188, -243], [228, -240, 12]]),
    (
        1175731200,
        [
            [2198936, -16811448, 21680520, -2317736],
            [10591636, -38345088, 12694980, -2316136],
            [-994674, 4510062, -3173400, 34824],
            [-303399, 1161702, -507060, 30024],
        ],
    ),
)


def compute_conditional_probabilities(probabilities: Array) -> tuple[Array, Array]:
    """For each cell but the last, the probabilities of it and of a later one, given no earlier."""
    tail_masses = jnp.cumsum(probabilities[::-1])[::-1]
    divisors = jnp.where(
        tail_masses[:-1] > float(jnp.finfo(tail_masses.dtype).tiny) ** 0.4, tail_masses[:-1], 1.0
    )
    return probabilities[:-1] / divisors, tail_masses[1:] / divisors


def compute_cumulative_counts(n: Array, probabilities: Array, scores: Array) -> Array:
    """A multinomial's cumulative counts, from 0 to `n`; it takes one score fewer than cells."""
    splits = *compute_conditional_probabilities(probabilities), scores

    def add_cell(total: Array, split: tuple[Array, ...]) -> tuple[Array, Array]:
        total = jnp.minimum(total + compute_binomial_quantile(n - total, *split, n_varies=True), n)
        return total, total

    zero = jnp.zeros_like(n)
    if len(scores) == 1:  # outside a loop, every seed shares the binomial's terms
        totals = compute_binomial_quantile(n, *(part[0] for part in splits))[None]
    else:
        totals = lax.scan(add_cell, zero, splits)[1]
    return jnp.concatenate([zero[None], totals, n[None]])
