"""The p-value with its step smoothed, which bounds the exact one from above."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._numerics.derivatives import floor_scale

from .kernel import Evaluation, Problem, compute_rank, compute_tie_threshold, score_pool
from .pool import compute_misfit
from .shapes import Scalar, Theta

SMOOTH_DEPTHS = ("targeted", "mahalanobis")


class Surrogate(NamedTuple):
    """Smooth approximations of the `exact` evaluation."""

    exact: Evaluation
    pvalue: Scalar
    log_pvalue: Scalar  # keeps falling beyond the last simulated release


def evaluate_surrogate(problem: Problem, theta: Theta, temperature: Scalar) -> Surrogate:
    """For scores of at least 1. `temperature` is in standard deviations of the release."""
    pool, scores = score_pool(problem, theta)
    shortfalls = jnp.sqrt(compute_tie_threshold(scores[0])) - jnp.sqrt(scores[1:])
    temperature = floor_scale(temperature)
    # Smoothing only the side that does not count counts ties in full, as the exact rank does.
    weights = jnp.exp(-((jnp.maximum(shortfalls, 0.0) / temperature) ** 2) / 2)
    pvalue = rank_to_pvalue(jnp.sum(weights), problem.n_seeds)

    # A pooled distance saturates at the root of the pool's size, and the stretch undoes that.
    stretch = jnp.sqrt(
        1 + compute_misfit(problem.observed, pool.releases[:, 1:]).misfit / pool.size
    )
    beyond = jnp.maximum(jnp.min(shortfalls), 0.0) * stretch
    tail = jnp.hypot(beyond, temperature) - temperature
    return Surrogate(compute_rank(problem, theta, pool, scores), pvalue, jnp.log(pvalue) - tail)
