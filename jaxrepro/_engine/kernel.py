"""The exact rank of the observed release, which alone decides membership of a confidence set."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from jaxrepro._core.status import Status
from jaxrepro._numerics.trees import batched_vmap, get_batch_length

from .depth import Scorer
from .pool import Pool, build_pool
from .shapes import Flag, Release, Scalar, Scores, Seeds, Theta
from .simulator import Simulator
from .ties import restore_ties

# XLA may round two copies of one value differently. Counting near-ties as ties is conservative.
TIE_TOLERANCE = 1e-11


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Problem:
    """Everything that determines `p(theta)`.

    `rounding_error` bounds the error in `observed`. It is None if the model has corrected that.
    """

    simulator: Simulator
    depth: Scorer
    observed: Release
    seeds: Seeds
    rounding_error: Release | None

    @property
    def n_seeds(self) -> int:
        return get_batch_length(self.seeds)


class Evaluation(NamedTuple):
    """The kernel's output at `theta`. Where `is_valid` is false, the numbers are undefined."""

    theta: Theta
    rank: Int[Array, ""]  # how many simulated releases are at least as unusual as the observed one
    fraction: Scalar  # in [0, 1]: `rank + fraction` is continuous wherever the model is
    outlyingness: Scalar  # the observed release's score
    checksum: Scalar  # it changes about as much as one simulated release's standardised score
    residual: Release  # the observed release minus the pool's mean
    is_feasible: Flag  # theta meets the model's constraint
    is_finite: Flag  # every simulated release is finite and no score is NaN

    @property
    def is_valid(self) -> Flag:
        return self.is_feasible & self.is_finite

    @property
    def status(self) -> Int[Array, ""]:
        status = jnp.where(self.is_finite, Status.OK.value, Status.SIMULATION_NOT_FINITE.value)
        return jnp.where(self.is_feasible, status, Status.INFEASIBLE.value)


def estimate_evaluation_work(
    simulator: Simulator, depth: Scorer, n_seeds: int, dimension: int
) -> int:
    """About how many array elements the evaluation of one candidate accesses."""
    pool_size = n_seeds + 1
    return pool_size * (simulator.work + 8 * dimension) + depth.estimate_work(simulator, pool_size)


def evaluate(problem: Problem, thetas: Float[Array, "candidates parameters"]) -> Evaluation:
    """Evaluate each row of `thetas`, in working memory that does not grow with their number."""
    dimension = len(problem.observed)
    work = estimate_evaluation_work(problem.simulator, problem.depth, problem.n_seeds, dimension)
    return batched_vmap(lambda theta: evaluate_point(problem, theta), thetas, work)


def evaluate_point(problem: Problem, theta: Theta) -> Evaluation:
    return compute_rank(problem, theta, *score_pool(problem, theta))


def score_pool(problem: Problem, theta: Theta) -> tuple[Pool, Scores]:
    """The pool at `theta`, with the observed release first, and each member's outlyingness."""
    simulator, observed = problem.simulator, problem.observed
    simulated = simulator.simulate(theta, problem.seeds)
    if problem.rounding_error is not None:
        # `jnp.mean` of Booleans, for one, is float32, so the simulated values may be rounded too.
        error = problem.rounding_error + simulator.relative_error * jnp.abs(observed)
        observed = restore_ties(observed, error, simulated)
    pool = build_pool(jnp.concatenate([observed[:, None], simulated], axis=1))
    scores = problem.depth.compute_outlyingness(simulator, theta, pool)
    return pool, lax.optimization_barrier(scores)


def compute_tie_threshold(score: Scalar) -> Scalar:
    """The smallest score that counts as being as unusual as `score`."""
    return score - max(TIE_TOLERANCE, 100 * float(jnp.finfo(score.dtype).eps)) * jnp.abs(score)


def compute_rank(problem: Problem, theta: Theta, pool: Pool, scores: Scores) -> Evaluation:
    """The evaluation of a scored pool."""
    # Infinite scores are a legitimate order, but would make the interpolation below NaN.
    max_score = float(jnp.finfo(scores.dtype).max) / 1e8
    scores = jnp.clip(scores, -max_score, max_score)
    observed_score, simulated_scores = scores[0], scores[1:]

    threshold = compute_tie_threshold(observed_score)
    is_counted = simulated_scores >= threshold
    rank = jnp.sum(is_counted, dtype=jnp.int32)
    # As sums, these vectorise; a `where` on the scores themselves would not.
    above = jnp.min(simulated_scores + jnp.where(is_counted, 0.0, jnp.inf))
    below = jnp.max(simulated_scores - jnp.where(is_counted, jnp.inf, 0.0))
    mean_score = jnp.mean(simulated_scores)
    deviations, count = simulated_scores - mean_score, len(simulated_scores)
    checksum = jnp.sum(np.resize([1.0, -1.0], count) * deviations) * count**0.5

    # Between neighbours, interpolate. Past either extreme, use the distance to the mean score.
    numerator = jnp.where(rank == 0, below - mean_score, above - threshold)
    span = jnp.where(rank == 0, threshold - mean_score, above - jnp.maximum(below, -max_score))
    return Evaluation(
        theta,
        rank,
        jnp.clip(numerator / jnp.maximum(span, 1 / max_score), 0.0, 1.0),
        observed_score,
        checksum / jnp.maximum(jnp.sum(jnp.abs(deviations)), 1 / max_score),
        problem.observed - pool.mean,
        problem.simulator.is_feasible(theta),
        jnp.all(jnp.isfinite(pool.mean)) & ~jnp.isnan(observed_score + mean_score),
    )
