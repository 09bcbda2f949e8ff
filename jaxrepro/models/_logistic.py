"""Logistic regression released by objective perturbation."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.validation import (
    as_floats,
    is_traced,
    validate_integer,
    validate_positive_setting,
)
from jaxrepro._numerics.derivatives import attach_derivative, relax_by_moments
from jaxrepro._numerics.sorting import gather_rows
from jaxrepro._numerics.special import sample_normal
from jaxrepro.noise._distributions import sample_erlang, sample_max_norm
from jaxrepro.noise._settings import format_setting

from ._beta import build_beta_quadrature, split_by_response
from ._binomial import compute_binomial_quantile
from ._built_in import BuiltInModel
from ._logistic_fit import compute_loss_derivatives, fit_records, minimise_loss, solve_hessian
from ._population import POSITIVE, REAL
from ._records import compute_cumsum, get_padded_size, mask_records
from ._statistic import MAX_RECORDS
from ._tabulated import compute_quantiles

_FIT_SHARE = 0.9  # of epsilon; the rest goes to the predictor's moments
_LINEAR_SHARE = 0.85  # of the fit's epsilon; the rest sets the ridge
MAX_EPSILON = 100


class _Seed(NamedTuple):
    scores: Array  # standard normals, which become the predictors
    score_sums: Array  # cumulative, from 0
    summaries: Array  # standard normals: for the number of ones, and for each group's mean score
    linear_term: Array
    moment_noise: Array


def _sample_hull_point(key: Array) -> Array:
    """A uniform point of the convex hull of one record's changes to `(sum z, sum z^2)`."""

    def compute_upper_edge(s: Array) -> Array:
        return jnp.where(s < -0.5, -(s**2), jnp.where(s < 0.5, s + 0.25, 1 - (s - 1) ** 2))

    def propose_point(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, own_key = jax.random.split(state[0])
        s, offset = jax.random.uniform(own_key, (2,), minval=-1.0)
        return key, jnp.stack([s, s + offset / 4])

    def is_outside(state: tuple[Array, Array]) -> Array:
        s, t = state[1]
        return (t > compute_upper_edge(s)) | (t < -compute_upper_edge(-s))

    return lax.while_loop(is_outside, propose_point, (key, jnp.array([0.0, 1.0])))[1]


def _simulate_records(theta: Array, seed: _Seed, n: Any) -> tuple[Array, Array, Array]:
    """The predictors `z`, which of them have a response of 1, and how many of the first `n` do.

    The count is drawn first, and then each group's predictors. The distribution is that of
    drawing a response for each predictor, but at a fixed count none changes with `theta`. So
    the rank is nearly smooth, the search is shorter and the intervals are narrower.
    """
    grids, probabilities = split_by_response(theta[2:], theta[0], theta[1])
    p, q = lax.stop_gradient(probabilities)
    ones = compute_binomial_quantile(jnp.asarray(n, float), p, q, seed.summaries[0])
    is_one = jnp.arange(len(seed.scores), dtype=float) < ones
    # A normal sample's mean is independent of its residuals, so each group's can be replaced by
    # one that stays fixed as records change group.
    sizes = jnp.maximum(jnp.stack([ones, n - ones]), 1)
    ones_sum = gather_rows(seed.score_sums, ones.astype(jnp.int32))
    sums = jnp.stack([ones_sum, seed.score_sums[n] - ones_sum])
    shifts = (seed.summaries[1:] * jnp.sqrt(sizes) - sums) / sizes
    z = compute_quantiles(grids, seed.scores + jnp.where(is_one, shifts[0], shifts[1]), ~is_one)
    mean, variance = n * probabilities[0], n * jnp.prod(probabilities)
    return z, is_one, attach_derivative(relax_by_moments, ones, mean, variance)


def _relax_weights(mask: Array, is_one: Array, ones: Array) -> Array:
    """Weights for the records, by which their groups grow and shrink with the count."""
    sizes = jnp.stack([ones, jnp.sum(mask) - ones])
    ratios = sizes / lax.stop_gradient(jnp.maximum(sizes, 1))
    return mask * jnp.where(is_one, ratios[0], ratios[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Generator:
    ridge: Any
    linear_scale: Any
    moment_scale: Any
    n: Any
    size: int = field(metadata={"static": True})  # n, with padding

    def draw(self, key: Array) -> _Seed:
        keys = jax.random.split(key, 5)
        scores = sample_normal(keys[0], self.size)
        return _Seed(
            scores,
            compute_cumsum(jnp.pad(scores, (1, 0))),
            jax.random.normal(keys[1], (3,)),
            sample_max_norm(keys[2], jnp.ones(2)),
            sample_erlang(keys[3], 3) * _sample_hull_point(keys[4]),
        )

    def generate(self, theta: Array, seed: _Seed) -> Array:
        z, is_one, ones = _simulate_records(theta, seed, self.n)
        mask = mask_records(self.size, self.n)
        x = (2 * z - 1) * mask
        weights = attach_derivative(_relax_weights, mask, is_one, ones)
        target = jnp.stack([ones, jnp.sum(jnp.where(is_one, weights * x, 0.0))])
        target -= self.linear_scale * seed.linear_term
        moments = jnp.stack([jnp.sum(weights * z), jnp.sum(weights * z * z)]) / self.n
        w, converged = fit_records(x, weights, target, self.ridge)
        # NaN makes the engine raise an error, where an unconverged fit would go unnoticed.
        w = jnp.where(converged, w, jnp.nan)
        return jnp.concatenate([w, moments + self.moment_scale * seed.moment_noise])

    def mean_jacobian(self, theta: Array) -> Array:
        """That of the noiseless fit to the whole population, by implicit differentiation."""
        ridge = self.ridge / self.n
        z, weights = build_beta_quadrature(theta[2:])
        x = 2 * z - 1
        features = jnp.stack([jnp.ones_like(x), x])
        response = jax.nn.sigmoid(theta[1] + theta[0] * x)
        w, _ = minimise_loss(jnp.zeros(2), x, weights, features @ (weights * response), ridge, 3e-2)

        def compute_score_bias(shapes: Array) -> Array:
            z, weights = build_beta_quadrature(shapes)
            x = 2 * z - 1
            difference = jax.nn.sigmoid(theta[1] + theta[0] * x) - jax.nn.sigmoid(w[0] + w[1] * x)
            return jnp.stack([jnp.sum(weights * difference), jnp.sum(weights * difference * x)])

        def compute_beta_moments(theta: Array) -> Array:
            a, total = theta[2], theta[2] + theta[3]
            return a / total * jnp.stack([1.0, (a + 1) / (total + 1)])

        coefficient_jacobian = (features * weights * response * (1 - response)) @ features[::-1].T
        score_jacobian = jnp.column_stack(
            [coefficient_jacobian, jax.jacfwd(compute_score_bias)(theta[2:])]
        )
        fit_jacobian = solve_hessian(
            compute_loss_derivatives(w, x, weights, ridge)[1], score_jacobian, ridge
        )
        return jnp.concatenate([fit_jacobian, jax.jacfwd(compute_beta_moments)(theta)])


class LogisticRegression(BuiltInModel):
    """An `epsilon`-DP logistic fit to `n` records, with two noisy moments of the predictor.

    `z` is `Beta(a, b)`, `x = 2z - 1`, and `y` is 1 with probability `expit(intercept + slope x)`.
    The release is the intercept and the slope that minimise the log loss plus a ridge and a
    random linear term, and then the means of `z` and `z^2`. Both noises are K-norm mechanisms,
    as in Awan and Wang's experiment.

    Args:
        n: The number of records.
        epsilon: The budget of the whole release.

    Examples:
        >>> list(models.LogisticRegression(500, 1).parameters)
        ['slope', 'intercept', 'a', 'b']
    """

    def __init__(self, n: int, epsilon: float) -> None:
        self.n = validate_integer("n", n, maximum=MAX_RECORDS)
        self.epsilon = validate_positive_setting("epsilon", epsilon)
        if not is_traced(epsilon) and self.epsilon > MAX_EPSILON:
            raise ValueError(
                f"epsilon is {self.epsilon:g}, and the limit is {MAX_EPSILON}: beyond it the "
                "ridge is too small to keep the fit of separated data stable."
            )
        fit_epsilon, moment_epsilon = _FIT_SHARE * self.epsilon, (1 - _FIT_SHARE) * self.epsilon
        ridge = 0.5 / (jnp if is_traced(epsilon) else math).expm1((1 - _LINEAR_SHARE) * fit_epsilon)
        linear_scale = 2 / (_LINEAR_SHARE * fit_epsilon)
        moment_scale = 1 / (moment_epsilon * self.n)
        summary = [
            f"n = {self.n}",
            f"noise on the fit: ridge {format_setting(ridge)}, "
            f"K-norm linear term of scale {format_setting(linear_scale)}",
            f"noise on the moments: K-norm of scale {format_setting(moment_scale)}",
            f"from epsilon = {format_setting(self.epsilon)}: {format_setting(fit_epsilon)} "
            f"for the fit ({_LINEAR_SHARE:.0%} of it for the linear term), "
            f"{format_setting(moment_epsilon)} for the moments",
        ]
        scales = as_floats(ridge), as_floats(linear_scale), as_floats(moment_scale)
        size = get_padded_size(self.n)
        self._assemble(
            _Generator(*scales, np.int32(self.n), size),
            {"slope": REAL, "intercept": REAL, "a": POSITIVE, "b": POSITIVE},
            ("fitted_intercept", "fitted_slope", "z", "z_squared"),
            work=size + 64,
            summary=summary,
            assumption="independent records with z from Beta(a, b), and log odds of "
            "intercept + slope (2 z - 1)",
        )
