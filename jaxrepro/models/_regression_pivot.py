"""A depth for one coefficient under normal errors: each release's own Wald statistic.

With few records, the release is too far from linear in `sigma` for the targeted depth's expansion.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import chdtri

from jaxrepro._engine.pool import build_pool

from ._products import get_matrix_indices
from ._regression_generator import RegressionGenerator

# The statistic ignores the nuisance parameters, so the Mahalanobis distance counts too, beyond this
# tail of its chi-square law. The statistic saturates, so that it never outweighs a poor fit.
_MISFIT_TAIL, _MISFIT_WEIGHT, _MAX_SQUARED_STATISTIC = 0.002, 4.0, 50.0
# A slight penalty on every distance gives the search one optimum, for about 8% of the width.
_MEAN_PENALTY = 0.8


def compute_pivot_depth(
    generator: RegressionGenerator, contrast: np.ndarray, pool: Array, theta: Array
) -> Array:
    """The depth of each row of `pool`, for the sum of the coefficients weighted by `contrast`."""
    size, offsets, n, releases = len(contrast), generator.offsets, generator.n, pool.T
    indices = get_matrix_indices(size + 1)
    swept = _sweep(jnp.vstack([jnp.full(len(pool), n), releases])[indices], size)
    beta, sigma_squared = swept[:-1, -1], jnp.maximum(swept[-1, -1], 0) / (n - size)
    weights = contrast - contrast[0] * np.append(0, offsets[:-1])  # for the summed variables
    error = weights @ beta + contrast[0] * offsets[-1] - contrast @ theta[:size]

    # The delta method: a change `N` in the matrix moves the estimate by `slopes' N residual`.
    slopes = jnp.sum(-swept[:, :-1] * weights[:, None], axis=1).at[-1].set(0.0)
    residual = jnp.vstack([-beta, jnp.ones(len(pool))])
    rows, columns = (index[1:] for index in np.triu_indices(size + 1))
    effects = slopes[rows] * residual[columns]
    effects += slopes[columns] * residual[rows] * (rows != columns)[:, None]
    # The first sum varies by its noise alone, which gives the mechanism's variance at scale 1.
    scales = generator.perturbation.scale
    noise_variance = jnp.var(releases[0]) * ((scales / scales[0]) ** 2 @ effects**2)
    variance = noise_variance + sigma_squared * jnp.abs(weights @ slopes[:-1])

    statistic = jnp.nan_to_num(error**2 / (variance + error**2 / _MAX_SQUARED_STATISTIC))
    distances = build_pool(releases).squared_distances
    excess = jnp.maximum(distances - chdtri(len(releases), _MISFIT_TAIL), 0)
    return -(1 + statistic + _MEAN_PENALTY / len(releases) * distances + _MISFIT_WEIGHT * excess)


def _sweep(matrices: Array, count: int) -> Array:
    """The sweep operator on the first `count` pivots of each symmetric `matrices[:, :, i]`.

    It turns `Z'Z` into `-inv(X'X)`, bordered by the coefficients and the residual sum of squares.
    """

    def sweep_pivot(index: Array, table: Array) -> Array:
        is_pivot = (jnp.arange(len(table)) == index)[:, None]
        row, inverse = jnp.where(is_pivot, -1.0, table[index]), 1 / table[index, index]
        return jnp.where(is_pivot | is_pivot[:, None], 0.0, table) - row * row[:, None] * inverse

    return lax.fori_loop(0, count, sweep_pivot, matrices)
