"""A regression's sums of products, simulated given those of its predictors."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.linalg import matmul, matvec
from jaxrepro._numerics.special import sample_normal
from jaxrepro.noise._perturbation import Perturbation

from ._products import pack_matrix
from ._records import reject_other_sizes

# This floor on a Cholesky pivot keeps the leverage of collinear predictors finite.
_MIN_PIVOT = 1e-9
# A sample may lack rare, large errors, so the bound adds this many of the largest possible.
_UNSEEN_ERRORS = 2


class _Fit(NamedTuple):
    """The parts of `theta`, where `X` has the columns 1 and the predictors, as they are summed."""

    cholesky: Array  # of `X'X / n`, had each predictor been scaled to [-1, 1]
    factor: Array  # the Cholesky factor of `X'X`
    scaled_beta: Array  # the coefficients, had every variable been scaled to [-1, 1]
    projection: Array  # `factor' beta`, for the coefficients of the summed variables
    sigma: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RegressionGenerator:
    """With residuals `e`, `X'y = X'X beta + X'e` and `y'y = beta'X'X beta + 2 beta'X'e + e'e`.

    `X'e` is normal with a multiple of `X'X` as its covariance, and `e'e` is a scaled chi-square.
    `midpoints`, `half_widths` and `offsets` have an entry for each predictor and the response.

    Without a `contrast`, the errors have equal variances. With one, the multiple is the largest
    that any errors allow: for that combination of the coefficients, or for all if it is zero.
    """

    midpoints: Any
    half_widths: Any
    offsets: Any  # subtracted from the variables before they are multiplied
    n: Any
    perturbation: Perturbation
    is_normal: bool = field(metadata={"static": True})
    contrast: Any = None

    def draw(self, key: Array) -> tuple[Array, ...]:
        score_key, residual_key, noise_key = jax.random.split(key, 3)
        scores = sample_normal(score_key, len(self.midpoints))
        chi_square = jnp.sum(scores**2) + jax.random.chisquare(residual_key, self.n - len(scores))
        return scores, chi_square - self.n, self.perturbation.draw(noise_key), jnp.asarray(self.n)

    def generate(self, theta: Array, seed: tuple[Array, ...]) -> Array:
        (*draws, noise, seed_n), fit = seed, self._unpack_theta(theta)
        score_sd = fit.sigma if self.contrast is None else self._bound_score_sd(fit)
        size = len(fit.factor)
        rows, columns = (index[1:] for index in np.triu_indices(size + 1))
        loadings = jnp.vstack([fit.factor, 2 * fit.projection])[rows].T * (columns == size)
        # The barrier keeps the work that depends on theta alone out of the loop over seeds.
        sums, loadings, square_loading = lax.optimization_barrier(
            (self._compute_mean(fit), score_sd * loadings, fit.sigma**2 * (rows == size))
        )
        sums += square_loading * reject_other_sizes(draws[1], seed_n, self.n)
        sums = sum((loadings[index] * draws[0][index] for index in range(size)), sums)
        return self.perturbation.apply(sums, noise)

    def mean_jacobian(self, theta: Array) -> Array:
        return jax.jacfwd(lambda point: self._compute_mean(self._unpack_theta(point)))(theta)

    def _bound_score_sd(self, fit: _Fit) -> Array:
        """The `s` for which `s^2 X'X` bounds the covariance of `X'e`, whatever the errors."""
        half_width, size = self.half_widths[-1], len(fit.cholesky)
        slopes = self.contrast[1:] - self.contrast[0] * self.midpoints[:-1]
        scaled_contrast = jnp.append(self.contrast[0], slopes / self.half_widths[:-1])
        corners = np.array([*itertools.product([1.0], *[(-1.0, 1.0)] * (size - 1))]).T
        solved = _solve_triangular(fit.cholesky, jnp.column_stack([scaled_contrast, corners]))
        direction, solved = solved[:, 0], solved[:, 1:]
        # A record's weight in the estimate's variance, over the mean weight, peaks at a corner.
        weights = jnp.where(
            jnp.any(self.contrast != 0),
            matvec(solved.T, direction) ** 2 / floor_scale(jnp.sum(direction**2)),
            jnp.sum(solved**2, axis=0),
        )
        max_error = half_width * (1 + jnp.sum(jnp.abs(fit.scaled_beta)))
        variance = (
            fit.sigma**2 + _UNSEEN_ERRORS * jnp.maximum(max_error, 2 * half_width) ** 2 / self.n
        )
        return jnp.minimum(jnp.sqrt(variance * jnp.max(weights)), max_error)

    def _unpack_theta(self, theta: Array) -> _Fit:
        size = len(self.midpoints)
        indices = np.zeros((size, size), int)
        indices[np.tril_indices(size)] = np.arange(size, len(theta))
        cholesky = (theta[indices] * np.tri(size)).at[0, 0].set(1.0)
        scales = jnp.append(1.0, self.half_widths[:-1])
        shifts = jnp.append(0.0, (self.midpoints - self.offsets)[:-1])
        is_first = np.arange(size) == 0
        factor = jnp.sqrt(self.n) * (scales[:, None] * cholesky + shifts[:, None] * is_first)
        intercept_shift = jnp.sum(theta[1:size] * self.offsets[:-1]) - self.offsets[-1]
        projection = matvec(factor.T, theta[:size] + intercept_shift * is_first)
        sigma = theta[size] * (1.0 if self.is_normal else self.half_widths[-1])
        level = theta[0] + jnp.sum(theta[1:size] * self.midpoints[:-1]) - self.midpoints[-1]
        scaled_beta = jnp.append(level, theta[1:size] * self.half_widths[:-1])
        return _Fit(cholesky, factor, scaled_beta / self.half_widths[-1], projection, sigma)

    def _compute_mean(self, fit: _Fit) -> Array:
        factor = jnp.vstack([fit.factor, fit.projection])
        sums = pack_matrix(matmul(factor, factor.T))
        return sums + self.n * fit.sigma**2 * (np.arange(len(sums)) == len(sums) - 1)


def _solve_triangular(cholesky: Array, columns: Array) -> Array:
    """`inv(cholesky) @ columns`, in a form that fuses."""
    solved: list[Array] = []
    for row, values in enumerate(columns):
        residual = values - sum(cholesky[row, index] * x for index, x in enumerate(solved))
        solved.append(residual / jnp.maximum(cholesky[row, row], _MIN_PIVOT))
    return jnp.stack(solved)
