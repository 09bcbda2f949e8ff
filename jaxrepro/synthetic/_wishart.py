"""Statistics of a cross-product matrix, and their simulated distributions under plug-in sampling.

Each statistic is a logarithm, computed from a lower-triangular `root` of the matrix, so that no
determinant overflows and no condition number is squared. The first `n_predictors` variables are the
block that the others are regressed on.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from ._design import Design

Statistic = Callable[[jax.Array, int], jax.Array]

_BLOCK_VALUES = 2**15


def _compute_log_det(triangle: jax.Array) -> jax.Array:
    return 2 * jnp.log(jnp.abs(jnp.diagonal(triangle))).sum()


def _compute_log_gram_det(rows: jax.Array) -> jax.Array:
    return _compute_log_det(jnp.linalg.qr(rows.T, mode="r"))


def compute_log_sphericity(root: jax.Array, n_predictors: int) -> jax.Array:
    """The geometric over the arithmetic mean of the eigenvalues. There are no blocks."""
    return _compute_log_det(root) / len(root) - jnp.log(jnp.square(root).sum() / len(root))


def compute_log_wilks(root: jax.Array, n_predictors: int) -> jax.Array:
    """The determinant of the residual over that of the total cross-products."""
    return _compute_log_det(root[n_predictors:, n_predictors:]) - _compute_log_gram_det(
        root[n_predictors:]
    )


def compute_log_determinant_ratio(root: jax.Array, n_predictors: int) -> jax.Array:
    """The determinant of the explained over that of the residual cross-products."""
    return _compute_log_gram_det(root[n_predictors:, :n_predictors]) - _compute_log_det(
        root[n_predictors:, n_predictors:]
    )


@functools.partial(jax.jit, static_argnames=("statistic", "n_predictors"))
def evaluate_statistic(statistic: Statistic, n_predictors: int, root: jax.Array) -> jax.Array:
    """The statistic of the released data, in any units."""
    return statistic(root / jnp.abs(root).max(), n_predictors)


@functools.partial(jax.jit, static_argnames=("statistic", "n_predictors"))
def _evaluate_bartlett_draws(
    statistic: Statistic, n_predictors: int, chi_squares: jax.Array, normals: jax.Array
) -> jax.Array:
    def evaluate_draw(chi_squares: jax.Array, normals: jax.Array) -> jax.Array:
        # The two triangles of one normal matrix are independent, so it supplies both factors.
        confidential = jnp.tril(normals, -1) + jnp.diag(jnp.sqrt(chi_squares[0]))
        released = jnp.tril(normals.T, -1) + jnp.diag(jnp.sqrt(chi_squares[1]))
        return statistic(confidential @ released, n_predictors)

    return jax.vmap(evaluate_draw)(chi_squares, normals)


def get_bartlett_dofs(design: Design, n_variables: int) -> np.ndarray:
    """Degrees of freedom on the diagonals of the confidential and the released Bartlett factor."""
    return np.array([[design.confidential_dof], [design.released_dof]]) - np.arange(n_variables)


def simulate_null_statistics(
    statistic: Statistic,
    n_predictors: int,
    dofs: np.ndarray,
    n_draws: int,
    generator: np.random.Generator,
) -> np.ndarray:
    """Draws of the statistic when the population's covariance is the identity."""
    p = dofs.shape[1]
    size = math.ceil(_BLOCK_VALUES / p**2)
    blocks = [
        np.asarray(
            _evaluate_bartlett_draws(
                statistic,
                n_predictors,
                generator.chisquare(dofs, (size, 2, p)),
                generator.standard_normal((size, p, p)),
            )
        )
        for _ in range(math.ceil(n_draws / size))
    ]
    return np.concatenate(blocks)[:n_draws]
